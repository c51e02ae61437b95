"""The generator and the broker against their peers: `scripts/race`."""

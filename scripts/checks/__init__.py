"""Tests of results, pages, metrics and manifests with other people's tools: `pytest scripts/checks`."""

"""The tests, measurements and races that need other programs. Run a module from the repository's root."""

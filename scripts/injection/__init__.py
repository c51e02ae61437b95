"""Injects faults that the benchmark is not told of, and scores its diagnosis."""

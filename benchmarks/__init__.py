"""Benchmarks of stanreg against its peers. Run them with `python -m benchmarks`."""

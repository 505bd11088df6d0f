"""Timings of ehrflow beside its peers. Run them with `python -m benchmarks`."""

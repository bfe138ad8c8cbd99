"""Platt and Calhoun's experiments on in-line compression: `python -m benchmarks.paper`."""

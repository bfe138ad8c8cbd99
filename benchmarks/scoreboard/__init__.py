"""Whole programs and single jobs, beside NumPy and the best peer, written into the docs."""

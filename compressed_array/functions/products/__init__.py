"""Sums of products: NumPy's names for them, and the tuned kernel calls."""

"""`numpy.linalg` and `polyfit`, for matrices too large to hand to NumPy."""

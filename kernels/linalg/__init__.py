"""Factorizations of matrices that needn't fit in memory, with LAPACK on their tiles."""

"""Matmul and stencil kernels for any sliceable array."""

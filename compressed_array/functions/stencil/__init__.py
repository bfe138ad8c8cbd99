"""`stencil` and `tune_stencil`: the kernel on each kind of array."""

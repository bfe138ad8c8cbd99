"""Arrays that stay compressed in RAM, or live on flash, behind NumPy's interface."""

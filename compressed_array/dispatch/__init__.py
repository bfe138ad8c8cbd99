"""NumPy's ufunc (NEP 13) and function (NEP 18) protocols."""

"""Notebooks, plots and progress bars."""

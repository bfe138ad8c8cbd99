"""Devices, and the file format on them."""

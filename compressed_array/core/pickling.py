"""Pickles of arrays in RAM name these."""

from ..array.pickling import restore_v1, restore_v2

__all__ = ["restore_v1", "restore_v2"]

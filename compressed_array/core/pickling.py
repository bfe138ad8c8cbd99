"""Pickles of arrays in RAM name this."""

from ..array.pickling import restore_v1

__all__ = ["restore_v1"]

"""Pickles of read-only arrays on flash name this."""

from ..array.flash import reopen_v1

__all__ = ["reopen_v1"]

"""Choosing a codec, block shape and layout by trying them on samples of the data."""

from .advice import Advice, Recommendation
from .ranking import advise

__all__ = ["Advice", "Recommendation", "advise"]

"""Ordinary NumPy programs with one line changed, beside NumPy in time and peak memory."""

from . import images, learning, particles, records, solvers, stencils, vectors  # noqa: F401
from .catalogue import PROGRAMS
from .scoring import run

__all__ = ["PROGRAMS", "run"]

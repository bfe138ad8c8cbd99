"""Deferred expressions and the threaded, fused executor."""

"""Stencils, blocked in space and time from storage to DRAM and from DRAM to cache.

`rule` and `tracing` turn weights or functions into instructions, `system` gives their values
buffers, and `codegen` compiles them. `run` takes the blocks that `schedule` lays out through a
`window` in DRAM, where `sweep` shares each among a `team` and `tiles` cuts it for the cache and
visits its `points`. `transfer` does the reading and writing, and `faces` keeps what a skewed block
leaves for its neighbour.
"""

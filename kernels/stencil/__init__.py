"""Stencils, blocked in space and time from storage to DRAM and from DRAM to cache.

`rule` and `tracing` turn weights or a function into instructions, which `codegen` compiles.
`run` takes the blocks that `schedule` lays out through a `window` in DRAM, where `sweep` shares
each among threads and `tiles` cuts it for the cache. `transfer` does the reading and writing.
"""

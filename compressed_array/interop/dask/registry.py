"""Telling Dask about the array class, as soon as both are imported, in either order.

Dask's one entry point would import this package into every process that uses Dask.
"""

import importlib
import sys
from typing import Any

import numpy as np

from ...array.array import CompressedArray
from ...array.hooks import HOOKS
from ...functions.stencil.running import advance
from ..importing import after_import
from .chunks import concatenate
from .gather import DaskSource, gather
from .matmul import dask_matmul
from .stencil import advance_dask
from .tasks import held_bytes
from .token import token


def _register_size(module: Any) -> None:
    module.sizeof.register(CompressedArray, held_bytes)


def _register_chunks(da: Any) -> None:
    da.register_chunk_type(CompressedArray)
    dispatch = importlib.import_module("dask.array.dispatch")
    dispatch.concatenate_lookup.register(CompressedArray, concatenate)
    dispatch.to_numpy_dispatch.register(CompressedArray, np.array)
    dispatch.percentile_lookup.register(CompressedArray, _percentile)
    advance.register(da.Array, advance_dask)


def _percentile(chunk: CompressedArray, *args: Any, **kwargs: Any) -> Any:
    lookup = sys.modules["dask.array.dispatch"].percentile_lookup
    return lookup(np.asarray(chunk), *args, **kwargs)


def _register_shards(shuffle: Any) -> None:
    """Let a peer-to-peer rechunk send compressed pieces; it has no hook for their size."""
    if (of_buffers := getattr(shuffle, "_mean_shard_size", None)) is None:
        return

    def mean_shard_size(shards: Any) -> Any:
        pieces = shuffle.flatten(shards, container=(tuple, list))
        # Small ones go in one pickle, which suits ours: they have no buffer to send apart.
        return 0 if any(isinstance(p, CompressedArray) for p in pieces) else of_buffers(shards)

    shuffle._mean_shard_size = mean_shard_size


HOOKS.update(
    __dask_tokenize__=token, dask_gather=gather, dask_matmul=dask_matmul, dask_source=DaskSource
)
after_import("dask.sizeof", _register_size)
after_import("dask.array", _register_chunks)
after_import("distributed.shuffle._core", _register_shards)

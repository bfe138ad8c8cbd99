"""Measuring codecs on the sampled blocks of one layout."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...codecs import Tag, as_codec
from ...codecs.base import Array
from ...engine.store import RamStore

_MOST_SAMPLES = 8192
_TABLE_SAMPLE = 2048


@dataclasses.dataclass
class Trial:
    """What one codec did with the first blocks of a sample."""

    codec: Any
    dense_bytes: int = 0
    seconds: float = 0
    is_constant: bool = True
    sizes: list[int] = dataclasses.field(default_factory=list)
    encodes: list[float] = dataclasses.field(default_factory=list)
    decodes: list[float] = dataclasses.field(default_factory=list)

    def add(self, block: Array, out: Array) -> None:
        codec = as_codec(self.codec)
        began = time.perf_counter()
        encoded = codec.encode_blocks([block])
        encoded_at = time.perf_counter()
        codec.decode_blocks(encoded, [out])
        finished = time.perf_counter()
        self.dense_bytes += block.nbytes
        self.is_constant &= encoded[0][0] == Tag.CONSTANT
        self.sizes.append(len(encoded[0][1]))
        self.encodes.append(encoded_at - began)
        self.decodes.append(finished - encoded_at)
        self.seconds += finished - began

    def stream_fraction(self, quick: "Trial") -> float:
        """Return stream bytes for each dense byte, corrected by a codec that saw more blocks.

        If the blocks seen here were easier than the others for that codec, they were for this too.
        """
        if len(quick.sizes) <= len(self.sizes):
            return sum(self.sizes) / self.dense_bytes
        relative = sum(self.sizes) / sum(quick.sizes[: len(self.sizes)])
        return relative * sum(quick.sizes) / quick.dense_bytes

    def speed(self, times: list[float]) -> float:
        """Return dense bytes a second, discounting the slowest twentieth: warm-up and pauses."""
        usual = sorted(times)[: max(len(times) * 19 // 20, 1)]
        return self.dense_bytes / len(times) / statistics.fmean(usual)


def run_trials(codecs: list[Any], blocks: Iterable[Array], seconds: float) -> list[Trial]:
    """Give each codec the blocks in turn, until it has had its share of `seconds`."""
    trials = [Trial(codec) for codec in codecs]
    for block in itertools.islice(blocks, _MOST_SAMPLES):
        active = [trial for trial in trials if trial.seconds <= seconds / (len(trials) + 1)]
        if not active:
            break
        out = np.empty(block.shape, block.dtype)
        for trial in active:
            trial.add(block, out)
    return trials


def table_bytes(block_count: int) -> float:
    """Return what a store holds for that many blocks besides their streams."""
    store, count, stream = RamStore(), min(block_count, _TABLE_SAMPLE), b"ab"
    store.put(range(count), [(Tag.RAW, stream)] * count)
    return (store.nbytes / count - len(stream)) * block_count

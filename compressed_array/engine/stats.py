"""An array's counters."""

import dataclasses
from typing import Any

from ._engine import Hits


@dataclasses.dataclass
class Stats(Hits):
    """What an array, its views and the results deferred on it have cost since `reset`.

    Attributes
    ----------
    encodes, decodes : int
        Blocks that went through the codec.
    hits, misses, evictions : int
        The cache's traffic. A whole block that bypasses the cache is none of these.
    encode_seconds, decode_seconds : float
        Time in the codec, summed over threads.
    bytes_read, bytes_written : int
        Encoded bytes that left and entered the store.
    peak_decoded_bytes : int
        The most that the cache has held.

    Examples
    --------
    >>> ca.CompressedArray(np.arange(100.0), block_shape=(10,)).stats.encodes
    10
    """

    encodes: int = 0
    decodes: int = 0
    hits: int = 0
    misses: int = 0
    evictions: int = 0
    encode_seconds: float = 0.0
    decode_seconds: float = 0.0
    bytes_read: int = 0
    bytes_written: int = 0
    peak_decoded_bytes: int = 0

    @property
    def codec_seconds(self) -> float:
        """Encoding and decoding time together.

        Examples
        --------
        >>> ca.CompressedArray(np.arange(100.0)).stats.codec_seconds > 0
        True
        """
        return self.encode_seconds + self.decode_seconds

    def reset(self) -> None:
        """Set every counter to zero.

        Examples
        --------
        >>> a = ca.CompressedArray(np.arange(100.0))
        >>> a.stats.reset()
        >>> a.stats.encodes
        0
        """
        for field in dataclasses.fields(self):
            setattr(self, field.name, field.default)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stats, dataclasses.astuple(self)


del Stats.hits  # the default would hide the native counter

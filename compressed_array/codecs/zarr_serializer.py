"""`Quantize` and `Multilevel` for Zarr format 3. Only zarr imports this, through an entry point."""

import asyncio
import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from .frames import Framed
from .multilevel import Multilevel
from .quantize import Quantize


@dataclasses.dataclass(frozen=True)
class QuantizeSerializer(ArrayBytesCodec):
    """``serializer={"name": "compressed_array.quantize", "configuration": {"tolerance": ...}}``"""

    codec: Framed
    kind: ClassVar[type[Framed]] = Quantize
    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        codec = cls.kind.from_config(data.get("configuration", {}))
        codec.resolve(None)  # a chunk doesn't know the array's range
        return cls(codec)

    def to_dict(self) -> dict[str, Any]:
        settings = self.codec.get_config()
        return {"name": settings.pop("id"), "configuration": settings}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("the size depends on the values")

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        fill = np.asarray(chunk_spec.fill_value)
        codec = self.codec.keeping([float(fill)] if fill.dtype.kind == "f" else [])
        # An edited chunk is recognised only in the order that it was stored in.
        values = np.asarray(chunk_data.as_numpy_array(), order="C" if codec.needs_previous else "K")
        frame = await asyncio.to_thread(codec.encode, values)
        return chunk_spec.prototype.buffer.from_bytes(frame)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        values = await asyncio.to_thread(self.codec.decode, chunk_data.as_numpy_array())
        if values.shape != chunk_spec.shape:
            raise ValueError(
                f"malformed chunk: its shape is {values.shape}, not {chunk_spec.shape}"
            )
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)


class MultilevelSerializer(QuantizeSerializer):
    """The same, with the name ``compressed_array.multilevel``."""

    kind = Multilevel

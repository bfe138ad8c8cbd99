"""Noticing that a classic netCDF file is truncated: libnetcdf reads zeros past its end."""

import math
import os
from collections.abc import Iterator
from typing import BinaryIO

from ...outofcore.sizes import round_up

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_length(path: str) -> None:
    """Raise if a file that libnetcdf has opened is classic, and shorter than its header says."""
    with open(path, "rb") as file:
        if (magic := file.read(4)) not in MAGICS:
            return
        needed = _Header(file, version=magic[3]).end_of_data()
    if (size := os.path.getsize(path)) < needed:
        raise ValueError(f"{path} is truncated: it has {size} of its {needed} bytes")


class _Header:
    def __init__(self, file: BinaryIO, version: int) -> None:
        self._file = file
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def _number(self, nbytes: int | None = None) -> int:
        nbytes = nbytes or self._count_bytes
        if len(data := self._file.read(nbytes)) < nbytes:
            raise ValueError(f"{self._file.name} is truncated inside its header")
        return int.from_bytes(data, "big")

    def _skip_list(self, itemsize: int) -> None:
        self._file.seek(round_up(self._number() * itemsize, 4), os.SEEK_CUR)

    def _named_items(self) -> Iterator[None]:
        """Yield with the file at each dimension, attribute or variable, just past its name."""
        self._number(4)  # which of the three
        for _ in range(self._number()):
            self._skip_list(1)
            yield

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            self._skip_list(_TYPE_BYTES[self._number(4)])

    def end_of_data(self) -> int:
        records = self._number()
        lengths = [self._number() for _ in self._named_items()]  # 0 for the record dimension
        self._skip_attributes()
        ends, slabs = [0], []
        for _ in self._named_items():
            shape = [lengths[self._number()] for _ in range(self._number())]
            self._skip_attributes()
            nbytes = _TYPE_BYTES[self._number(4)] * math.prod(filter(None, shape))
            self._number()  # the same, but clipped to this field's width
            end = self._number(self._offset_bytes) + nbytes
            if 0 in shape:
                slabs.append((end, nbytes))
            else:
                ends.append(end)
        # Records interleave the variables, each padded unless it is the only one.
        stride = sum(round_up(nbytes, 4 if len(slabs) > 1 else 1) for _, nbytes in slabs)
        return max(ends + [end + (records - 1) * stride for end, _ in slabs if records])

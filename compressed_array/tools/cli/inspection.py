"""The `info` and `verify` commands."""

import argparse
import contextlib
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...array.files import opening
from ...array.schema import Schema
from ...codecs import Codec
from ...engine.stats import Stats
from ...outofcore.file.blockfile import BlockFile
from ...outofcore.file.errors import DamagedBlockError, FileFormatError
from ...outofcore.sizes import format_size

_READ_AHEAD = 64


def add_commands(commands: Any) -> None:
    info = commands.add_parser("info", help="describe an array's file, reading no block")
    info.add_argument("file")
    info.add_argument("--json", action="store_true", help="print one JSON object")
    info.set_defaults(run=_info)
    verify = commands.add_parser("verify", help="check and decode every block of a file")
    verify.add_argument("file")
    verify.set_defaults(run=_verify)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[BlockFile, Schema]]:
    with opening(path, False, None, Stats()) as file, contextlib.closing(file):
        yield file, Schema.of_file(file)


def _info(arguments: argparse.Namespace) -> None:
    with _opened(arguments.file) as (file, schema):
        grid, metadata = schema.grid, file.description.get("metadata", {})
        nbytes, stored = math.prod(grid.shape) * schema.dtype.itemsize, file.stored_bytes
        if arguments.json:
            sizes = {"nbytes": nbytes, "compressed_nbytes": stored, "file_bytes": file.header.end}
            commit = {
                "format": file.header.version,
                "commit": file.header.generation,
                "metadata": metadata,
            }
            print(json.dumps(schema.to_json() | sizes | commit))
            return
        each = grid.block_shape if grid.block_length is None else f"{grid.block_length} elements"
        lines = {
            "shape": grid.shape,
            "dtype": schema.dtype,
            "codec": json.dumps(schema.codec_config),
            "blocks": f"{grid.count} of {each}{', transposed' * grid.transposed}",
            "dense": format_size(nbytes),
            "stored": format_size(stored) + (f", ratio {nbytes / stored:.1f}" if stored else ""),
            "file": f"{format_size(file.header.end)}, format {file.header.version}",
            "commit": file.header.generation,
            "metadata": json.dumps(metadata),
        }
        for name, value in lines.items():
            print(f"{name:<9}{value}")


def _verify(arguments: argparse.Namespace) -> None:
    with _opened(arguments.file) as (file, schema):
        try:
            codec, scope = schema.codec(), "checked and decoded"
        except (ValueError, ImportError) as error:
            codec, scope = None, f"checked, but not decoded ({error})"
        count, faults, first = 0, 0, None
        for fault in _check(file, schema, codec):
            if fault:
                print(fault)
                faults, first = faults + 1, first or fault
            count += 1
        if faults:
            more = f"; and {faults - 1} more" * (faults > 1)
            raise FileFormatError(f"{file.name} is damaged: {first}{more}")
        print(f"{file.name} is ok: {count} blocks {scope}")


def _check(file: BlockFile, schema: Schema, codec: Codec | None) -> Iterator[str | None]:
    """Yield None for each good block, and a line for each fault."""
    if file.damaged_headers:
        yield "one of the two headers fails its checksum; opening with mode='r+' mends it"
    lost: list[str] = []

    def note(blocks: range, error: FileFormatError) -> None:
        first, last = schema.region_of(blocks[0]), schema.region_of(blocks[-1])
        lost.append(f"blocks {blocks[0]} to {blocks[-1]}, regions {first} to {last}: {error}")

    for count, (index, _) in enumerate(file.entries(on_damage=note)):
        if count % (_READ_AHEAD // 2) == 0:
            file.prefetch(range(index, min(index + _READ_AHEAD, schema.grid.count)))
        try:
            blocks = [block for block in file.get([index]) if block]
            if codec is not None:
                codec.decode_blocks(
                    blocks, [np.empty(schema.grid.stored_shape(index), schema.dtype)]
                )
        except ValueError as error:
            cause = error.cause if isinstance(error, DamagedBlockError) else error
            yield f"block {index}, region {schema.region_of(index)}: {cause}"
        else:
            yield None
    yield from lost

"""The `info` and `verify` commands."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...array.files import Contents, opening
from ...array.schema import Schema, invalid_description
from ...codecs import Codec
from ...engine.stats import Stats
from ...outofcore.file.attributes import attributes_from_json
from ...outofcore.file.errors import DamagedBlockError, FileFormatError
from ...outofcore.file.sections import Blocks
from ...outofcore.sizes import format_size

_READ_AHEAD = 64


def add_commands(commands: Any) -> None:
    info = commands.add_parser("info", help="describe a file, reading no block")
    info.add_argument("file")
    info.add_argument("--json", action="store_true", help="print one JSON object")
    info.set_defaults(run=_info)
    verify = commands.add_parser("verify", help="check and decode every block of a file")
    verify.add_argument("file")
    verify.set_defaults(run=_verify)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Contents]:
    with opening(path, False, None, Stats()) as file, contextlib.closing(file):
        yield Contents(file)


def _info(arguments: argparse.Namespace) -> None:
    with _opened(arguments.file) as contents:
        header = contents.file.header
        arrays = [_facts(*contents.open(number)) for number in range(len(contents.records))]
        commit = {"file_bytes": header.end, "format": header.version, "commit": header.generation}
        if arguments.json:
            listed = contents.dataset | {"variables": arrays} if contents.catalogue else arrays[0]
            print(json.dumps(listed | commit))
            return
        lines = _array_lines(contents.schema(0), arrays[0]) if not contents.catalogue else {}
        if contents.catalogue:
            print(*_variable_table(contents, arrays), sep="\n", end="\n\n")
            lines = _sizes(
                *[sum(a[key] for a in arrays) for key in ("nbytes", "compressed_nbytes")]
            )
        lines["file"] = f"{format_size(header.end)}, format {header.version}"
        lines["commit"] = header.generation
        if not contents.catalogue:
            lines["metadata"] = json.dumps(arrays[0]["metadata"])
        with invalid_description(contents.file.name):
            owner = contents.dataset if contents.catalogue else arrays[0]
            if attributes := attributes_from_json(owner.get("attrs", {})):
                lines["attrs"] = attributes
        for name, value in lines.items():
            print(f"{name:<9}{value}")


def _facts(blocks: Blocks, schema: Schema) -> dict[str, Any]:
    record = blocks.description
    labels = {key: record[key] for key in ("name", "dims", "coordinate", "attrs") if key in record}
    sizes = {"nbytes": schema.nbytes, "compressed_nbytes": blocks.stored_bytes}
    return labels | schema.to_json() | sizes | {"metadata": record.get("metadata", {})}


def _sizes(nbytes: int, stored: int) -> dict[str, Any]:
    ratio = f", ratio {nbytes / stored:.1f}" if stored else ""
    return {"dense": format_size(nbytes), "stored": format_size(stored) + ratio}


def _array_lines(schema: Schema, facts: dict[str, Any]) -> dict[str, Any]:
    grid = schema.grid
    each = grid.block_shape if grid.block_length is None else f"{grid.block_length} elements"
    return {
        "shape": grid.shape,
        "dtype": schema.dtype,
        "codec": json.dumps(schema.codec_config),
        "blocks": f"{grid.count} of {each}{', transposed' * grid.transposed}",
    } | _sizes(schema.nbytes, facts["compressed_nbytes"])


def _variable_table(contents: Contents, arrays: list[dict[str, Any]]) -> list[str]:
    """Return a line for each variable, with a star for a coordinate."""
    table = [["  variable", "dimensions", "dtype", "stored", "codec"]]
    for number, (record, facts) in enumerate(zip(contents.records, arrays, strict=True)):
        lengths = zip(record["dims"], record.get("objects", facts["shape"]), strict=True)
        settings = dict(facts["codec"])
        name = settings.pop("id").removeprefix("compressed_array.")
        cells = [
            f"{'*' if record['coordinate'] else ' '} {record['name']}",
            f"({', '.join(f'{dim}: {n}' for dim, n in lengths)})",
            "object" if "objects" in record else str(contents.schema(number).dtype),
            _sizes(facts["nbytes"], facts["compressed_nbytes"])["stored"],
            " ".join([name, *(f"{key}={value}" for key, value in settings.items())]),
        ]
        # A file's names may hold a terminal's escape codes.
        table.append([cell if cell.isprintable() else ascii(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]


def _verify(arguments: argparse.Namespace) -> None:
    with _opened(arguments.file) as contents:
        file, scope, count, faults = contents.file, "checked and decoded", 0, []
        if file.damaged_headers:
            faults.append(
                "one of the two headers fails its checksum; opening with mode='r+' mends it"
            )
            print(faults[0])
        for number, record in enumerate(contents.records):
            blocks, schema = contents.open(number)
            try:
                codec = schema.codec()
            except (ValueError, ImportError) as error:
                codec, scope = None, f"checked, but not decoded ({error})"
            for fault in _check(blocks, schema, codec):
                if fault:
                    faults.append(
                        f"variable {record['name']!r}, {fault}" if "name" in record else fault
                    )
                    print(faults[-1])
                count += 1
        if faults:
            more = f"; and {len(faults) - 1} more" * (len(faults) > 1)
            raise FileFormatError(f"{file.name} is damaged: {faults[0]}{more}")
        print(f"{file.name} is ok: {count} blocks {scope}")


def _check(file: Blocks, schema: Schema, codec: Codec | None) -> Iterator[str | None]:
    """Yield None for each good block, and a line for each fault."""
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

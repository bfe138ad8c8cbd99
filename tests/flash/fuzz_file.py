"""Fuzzing the file parser: `python -m tests.flash.fuzz_file CORPUS -max_total_time=600`.

It needs atheris. Checksums are switched off, as if forged, so that mutations reach what lies behind
them. An input is one header followed by the file from byte 8192 on. Keep any that fails in
fuzz_failures/, which test_fuzz.py replays; start its name with "opens" unless it is to be refused.
"""

import contextlib
import itertools
import sys
from pathlib import Path
from unittest import mock

MAX_BLOCK_BYTES = 2**16


@contextlib.contextmanager
def forged_checksums():
    from compressed_array.outofcore.file import blockfile, layout

    forged = {"checksum": lambda data: 0}
    with mock.patch.multiple(layout, **forged), mock.patch.multiple(blockfile, **forged):
        yield


def seeds():
    """Return small valid inputs. Call it, like `exercise`, with forged checksums."""
    import compressed_array as ca
    from compressed_array.array.files import copy_blocks
    from compressed_array.array.schema import Schema
    from compressed_array.engine.flash_store import FlashStore

    from .devices import SimulatedDevice, new_file
    from .golden_cases import CASES

    inputs = []
    for values, settings, _ in CASES.values():
        storage = ca.CompressedArray(
            values[:260] if values.ndim == 1 else values, **settings
        )._buffer.stored()
        file = new_file(SimulatedDevice(sector=16), storage.grid.count)
        file.description = {"array": Schema.of_storage(storage).to_json(), "metadata": {"a": [1]}}
        copy_blocks(storage.store, FlashStore(file, str))
        file.commit()
        inputs.append(bytes(file.device.data[:512] + file.device.data[8192:]))
    return [*inputs, _dataset_seed(storage)]


def _dataset_seed(empty):
    import compressed_array as ca
    from compressed_array.array.files import copy_blocks
    from compressed_array.array.schema import Schema
    from compressed_array.engine.flash_store import FlashStore
    from compressed_array.outofcore.file.attributes import attributes_to_json
    from compressed_array.outofcore.file.blockfile import BlockFile
    from compressed_array.outofcore.file.sections import Catalogue

    from .devices import SimulatedDevice, traffic
    from .golden_cases import ATTRIBUTES, FIELD

    file = BlockFile(SimulatedDevice(sector=16), traffic(), 0, format_version=2)
    catalogue = Catalogue(file, {"dataset": {}, "variables": []})
    field = ca.CompressedArray(FIELD[:4], tolerance=0.1, block_shape=(2, 40))._buffer.stored()
    for name, storage in (("t", field), ("e", empty), ("u", field)):
        labels = {"name": name, "dims": [name + "y", name + "x"], "coordinate": False}
        described = {
            "array": Schema.of_storage(storage).to_json(),
            "attrs": attributes_to_json(ATTRIBUTES),
        }
        copy_blocks(storage.store, FlashStore(section := catalogue.add(labels | described), str))
        section.save()
    catalogue.commit()
    return bytes(file.device.data[:512] + file.device.data[8192:])


def exercise(data):
    """Open, read and rewrite a file; return False if it is cleanly refused."""
    from compressed_array.array.files import Contents
    from compressed_array.outofcore.file.blockfile import BlockFile
    from compressed_array.outofcore.file.errors import FileFormatError
    from compressed_array.outofcore.file.layout import MAX_COUNTER

    from .devices import SimulatedDevice, contents, traffic

    image = data[:512].ljust(8192, b"\0") + data[512:]
    try:
        file = BlockFile(SimulatedDevice(image, writable=False), traffic())
        arrays = Contents(file)
        for number in range(len(arrays.records)):
            _read(*arrays.open(number))
        file = BlockFile(SimulatedDevice(image), traffic())
        expected = contents(file)
    except FileFormatError:
        return False
    if file.header.block_count:
        # Whatever a writer accepts, it must be able to change without harm.
        index = file.header.block_count // 2
        expected[index] = (2, b"new" * 300)
        file.put([index], [expected[index]])
        file.commit()
        file.close()
        # A commit that takes a counter past half its range leaves a file that only readers open.
        writable = max(file.header.generation, file.header.epoch) <= MAX_COUNTER // 2
        again = BlockFile(SimulatedDevice(file.device.data, writable=writable), traffic())
        assert contents(again) == expected
    return True


def _read(file, schema):
    import numpy as np

    from compressed_array.engine.stats import Stats

    try:
        codec = schema.codec()
    except (ValueError, ImportError):
        return
    if schema.grid.block_size * schema.dtype.itemsize > MAX_BLOCK_BYTES:
        return
    storage = schema.storage(file, codec, None, Stats())
    for index, _ in itertools.islice(storage.store.sizes(), 6):
        schema.region_of(index)
        with contextlib.suppress(ValueError):
            storage.coder.load([index], [np.empty(schema.grid.stored_shape(index), schema.dtype)])


def main():
    import atheris

    with atheris.instrument_imports(include=["compressed_array"]):
        import compressed_array.array.files  # noqa: F401
    with forged_checksums():
        (corpus := Path(sys.argv[1])).mkdir(exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
        atheris.Setup(sys.argv, exercise)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

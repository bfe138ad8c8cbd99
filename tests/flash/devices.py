"""A simulated device, and shorthands for opening block files."""

import errno
import random
import types

from compressed_array.outofcore.file.blockfile import BlockFile
from compressed_array.outofcore.file.traffic import Traffic


def traffic(budget=2**20):
    return Traffic(types.SimpleNamespace(bytes_read=0, bytes_written=0), lambda: budget)


def new_file(device, block_count, budget=2**20):
    file = BlockFile(device, traffic(budget), block_count)
    file.description = {"commit": 0}
    file.commit()
    return file


def contents(file, version=None):
    """Return every written block of a BlockFile, by number."""
    indices = [index for index, _ in file.entries(version)]
    blocks = file.get(indices, version)
    return {i: (tag, bytes(stream)) for i, (tag, stream) in zip(indices, blocks, strict=True)}


class SimulatedDevice:
    """Bytes in RAM that insist on whole sectors, and log every write and sync."""

    name, io, is_block_device = "simulated", "direct", False

    def __init__(self, data=b"", sector=512, capacity=None, writable=True):
        self.data, self.sector = bytearray(data), sector
        self.capacity, self.writable = capacity, writable
        self.quota = None  # as on a full disk, writes past this fail only when they are made
        self.log, self.reads = [], []

    def size(self):
        return len(self.data)

    def read_into(self, buffer, offset):
        assert offset % self.sector == len(buffer) % self.sector == 0
        self.reads.append((offset, len(buffer)))
        found = self.data[offset : offset + len(buffer)]
        buffer[: len(found)] = found
        return len(found)

    def write(self, buffer, offset):
        assert self.writable and offset % self.sector == len(buffer) % self.sector == 0
        if self.quota is not None and offset + len(buffer) > self.quota:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.log.append((offset, bytes(buffer)))
        _store(self.data, offset, bytes(buffer))

    def sync(self):
        self.log.append(None)

    def trim(self, size):
        del self.data[size:]

    def close(self):
        pass

    def after_power_loss(self, moment, seed, before=b""):
        """Return the bytes left if power fails after `moment` entries of the log.

        Writes since the last sync land in any order, and each may be lost, or torn: some of its
        sectors keep their old bytes, and others get noise.
        """
        rng, log = random.Random(seed), self.log[:moment]
        synced = max((place for place, event in enumerate(log) if event is None), default=0)
        data = bytearray(before)
        for offset, written in filter(None, log[:synced]):
            _store(data, offset, written)
        unsynced = list(filter(None, log[synced:]))
        rng.shuffle(unsynced)
        for offset, written in unsynced:
            fate = rng.choice(["lost", "whole", "torn"])
            if fate == "whole":
                _store(data, offset, written)
            for start in range(0, len(written), self.sector) if fate == "torn" else ():
                sector = written[start : start + self.sector]
                _store(data, offset + start, rng.choice([b"", sector, rng.randbytes(self.sector)]))
        return data


def _store(data, offset, written):
    data.extend(bytes(max(0, offset + len(written) - len(data))))
    data[offset : offset + len(written)] = written

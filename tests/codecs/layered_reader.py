"""A decoder that follows docs/reference/streams-lossless.md, and shares nothing with the C one."""

import math
import struct

import numpy as np

LAYERS = [
    *("stored", "uniform", "planes", "huffman", "grouped", "predicted", "scaled", "dictionary"),
    *("runs", "repeated", "columns", "patched", "nudged", "lattice", "ordered", "swapped"),
    *("widened", "copied"),
]


def unzigzag(code):
    return (code >> 1) ^ -(code & 1)


class LayeredReader:
    """Each layer's method returns `count` unsigned lanes of `dtype`."""

    def __init__(self, stream):
        self.stream, self.at, self.layers_met = bytes(stream), 0, set()

    def block(self):
        count, size = divmod(self.number(), 16)
        lanes = self.lanes(count, size)
        assert self.at == len(self.stream)
        return lanes

    def take(self, length):
        self.at += length
        return np.frombuffer(self.stream, "u1", length, self.at - length)

    def number(self):
        byte = int(self.take(1)[0])
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def double(self):
        return struct.unpack(">d", self.number().to_bytes(8, "little"))[0]

    def lanes(self, count, size):
        dtype = np.dtype(f"u{size}")
        if not count:
            return np.zeros(0, dtype)
        self.layers_met.add(name := LAYERS[self.number()])
        lanes = np.array(getattr(self, name)(count, dtype), dtype)
        assert lanes.shape == (count,)
        return lanes

    def stored(self, count, dtype):
        return self.take(count * dtype.itemsize).view(dtype)

    def uniform(self, count, dtype):
        return self.stored(1, dtype).repeat(count)

    def planes(self, count, dtype):
        widths = self.lanes(-(-count // 8), 1).astype(int)
        planes = np.zeros((len(widths), 8), "u1")
        planes[np.arange(8) >= 8 - widths[:, None]] = self.take(int(widths.sum()))
        return np.packbits(np.unpackbits(planes[..., None], axis=2), axis=1).ravel()[:count]

    def huffman(self, count, dtype):
        lengths, table, code, last = self.lanes(self.number(), 1).tolist(), {}, 0, 0
        for length, byte in sorted((n, byte) for byte, n in enumerate(lengths) if n):
            code <<= length - last
            table[f"{code:0{length}b}"] = byte
            code, last = code + 1, length
        found = []
        for part, size in enumerate([self.number() for _ in range(4)], 1):
            end, word = count if part == 4 else part * (count // 4), ""
            for bit in np.unpackbits(self.take(size), bitorder="little").tolist():
                word += "01"[bit]
                if word in table and len(found) < end:
                    found.append(table[word])
                    word = ""
        return found

    def grouped(self, count, dtype):
        bits, escapes = divmod(self.number(), 2)
        groups, most = self.lanes(-(-count * bits // 8), 1), 2**bits - 1
        lanes = (groups[:, None] >> np.arange(0, 8, bits, "u1") & most).ravel()[:count]
        if escapes:
            lanes[lanes == most] += self.lanes(int((lanes == most).sum()), 1)
        return lanes

    def predicted(self, count, dtype):
        start, differences = self.number(), list(iter(self.number, 0))
        (levels, centred), base = divmod(self.number(), 2), self.number()
        lanes = np.zeros(count, dtype)
        for level in range(levels):
            lanes |= self.lanes(count, 1).astype(dtype) << 8 * level
        lanes = (unzigzag(lanes) if centred else lanes) + dtype.type(base)
        for lag, halved in (divmod(number, 2) for number in reversed(differences)):
            rows = np.resize(lanes, (-(-count // lag), lag)).view(f"i{dtype.itemsize}")
            for row in range(1, len(rows)) if halved else ():
                rows[row] += (rows[row - 1] + (rows[row - 1] < 0)) >> 1
            lanes = (rows if halved else rows.cumsum(0, rows.dtype)).view(dtype).ravel()[:count]
        return lanes + dtype.type(start)

    def scaled(self, count, dtype):
        size, least, factor = self.number(), self.number(), self.number()
        return self.lanes(count, size).astype(dtype) * dtype.type(factor) + dtype.type(least)

    def dictionary(self, count, dtype):
        return self.lanes(self.number(), dtype.itemsize)[self.lanes(count, 2)]

    def runs(self, count, dtype):
        runs, lag, new = self.number(), self.number(), self.number()
        symbols = self.lanes(runs - 1, 1).tolist()
        lengths = [iter(self.lanes(self.number(), 4).tolist()) for _ in range(2)]
        new_values = iter(self.lanes(new, dtype.itemsize).tolist())
        starts, values, guide = [0], [next(new_values)], 0
        for symbol in symbols:
            while lag and starts[guide] + lag + 15 <= starts[-1]:
                guide += 1
            if symbol < 2:
                starts.append(starts[-1] + 1 + next(lengths[values[-1] != 0]))
                values.append(values[-2] if symbol else next(new_values))
            else:
                skipped, shift = divmod(symbol - 2, 31)
                starts.append(starts[guide + skipped] + lag + unzigzag(shift))
                values.append(values[guide + skipped])
                guide += skipped + 1
        return np.array(values, dtype).repeat(np.diff([*starts, count]))

    def repeated(self, count, dtype):
        period, times = self.number(), self.number()
        return np.tile(
            self.lanes(count // times, dtype.itemsize).reshape(-1, period), times
        ).ravel()

    def columns(self, count, dtype):
        columns = self.number()
        parts = [self.lanes(count // columns, dtype.itemsize) for _ in range(columns)]
        return np.column_stack(parts).ravel()

    def marks(self, count):
        return np.flatnonzero(self.lanes(count, 1))

    def patched(self, count, dtype):
        lanes, places = self.lanes(count, dtype.itemsize), self.marks(count)
        lanes[places] = self.lanes(len(places), dtype.itemsize)
        return lanes

    def nudged(self, count, dtype):
        grid = math.ldexp(1, self.number() - 900)
        floats = self.lanes(count, dtype.itemsize).view(f"f{dtype.itemsize}")
        values = floats[places := self.marks(count)].astype("f8")
        last_places = np.ldexp(1.0, np.frexp(values)[1] - 1 - np.finfo(floats.dtype).nmant)
        units = np.maximum(grid, np.where(values, last_places, 0))
        values = np.rint(values / units) * units
        floats[places] = values + self.lanes(len(places), 4).view("i4") * units
        return floats.view(dtype)

    def lattice(self, count, dtype):
        pieces, parts = self.number(), []
        for indices in self.lanes(count, 4).view("i4").reshape(pieces, -1):
            divides, places, step = self.number(), indices + self.double(), self.double()
            parts.append(
                places / step if divides else places * step + self.double() - self.double()
            )
        return np.concatenate(parts).astype(f"f{dtype.itemsize}").view(dtype)

    def ordered(self, count, dtype):
        dropped, lanes = self.number(), self.lanes(count, dtype.itemsize)
        sign = dtype.type(1 << 8 * dtype.itemsize - 1)
        return np.where(lanes & sign, ~lanes << dropped | sign, lanes << dropped)

    def swapped(self, count, dtype):
        return self.lanes(count, dtype.itemsize).byteswap()

    def widened(self, count, dtype):
        return self.lanes(count, 4).view("f4").astype("f8").view(dtype)

    def copied(self, count, dtype):
        copies, new = self.number(), self.number()
        lists = [self.lanes(copies, 4).tolist() for _ in range(3)]
        new_lanes, lanes = iter(self.lanes(new, dtype.itemsize).tolist()), []
        for gap, length, distance in zip(*lists, strict=True):
            lanes += [next(new_lanes) for _ in range(gap)]
            for _ in range(length):
                lanes.append(lanes[-distance])
        return [*lanes, *new_lanes]

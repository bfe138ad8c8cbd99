"""A slow reader of plain Multilevel pieces that follows docs/reference/streams-multilevel.md."""

import functools
import itertools
import math

import numpy as np

TRUST = [(0, 0, 0), (0.25, 0, 0), (0.5, 0, 0), (0.875, 0, 0)]
TRUST += [(1, 0.25, 0), (1, 0.625, 0), (1, 1, 0), (1, 1, 0.75)]
NEIGHBOURS = [(0, -1), (0, -2), (-1, 0), (-2, 0), (-1, -1), (-1, 1)]


class Bits:
    def __init__(self, data):
        self.all, self.at = int.from_bytes(data, "little"), 0

    def bits(self, n):
        self.at += n
        return self.all >> (self.at - n) & (2**n - 1)

    def number(self, k):
        zeros = next(z for z in range(64) if self.bits(1))
        return 2 ** (zeros + k) - 2**k + self.bits(zeros + k)

    def signed(self, k):
        return unfold(self.number(k))

    def bytes(self, n):
        self.at += -self.at % 8
        return self.bits(8 * n).to_bytes(n, "little")

    def float(self, dtype):
        return np.frombuffer(self.bits(8 * dtype.itemsize).to_bytes(8, "little"), dtype)[0]

    def weights(self, count):
        return [self.signed(4) for _ in range(count)] if self.bits(1) else [0] * count


def unfold(code):
    return code // 2 if code % 2 == 0 else -(code + 1) // 2


def read(stream, shape, dtype):
    assert stream[0] == 0
    bits, dtype = Bits(stream[1:]), np.dtype(dtype)
    sides = [1, 1, 1, *(n for n in shape if n > 1)]
    sides = [math.prod(sides[:-2]), *sides[-2:]]
    low, high = bits.float(dtype), bits.float(dtype)
    values = np.full(sides, low) if low == high else read_values(bits, sides, low, high)
    read_exceptions(bits, values)
    assert math.ceil(bits.at / 8) == len(stream) - 1
    return values.reshape(shape)


def read_values(bits, sides, low, high):
    unit, step, lattice, root = (
        bits.float(low.dtype),
        bits.bits(6) + 1,
        bits.bits(1),
        bits.number(8),
    )
    units = math.ceil((float(high) - float(low)) / float(unit))
    bottom, lane = -(units // 128 * 64), np.dtype("i2" if units <= 28000 else "i4")
    passes = list(read_passes(bits, sides, step))
    queues = read_queues(bits, lane)
    field = np.full((1, 1, 1), bottom + root * passes[-1]["step"], lane)
    for one in reversed(passes):
        coarse = np.moveaxis(field, one["axis"], 2)
        field = np.moveaxis(refine(coarse, one, queues, bottom, units, lattice), 2, one["axis"])
    assert all(len(rest := list(queue)) < 4 and not any(rest) for queue in queues.values())
    real = np.float32 if low.itemsize + lane.itemsize == 6 else np.float64
    above = (np.maximum(field, bottom) - bottom).astype(real) * real(unit)
    return np.minimum(real(high), real(low) + above).astype(low.dtype, order="C")


def read_passes(bits, sides, step):
    sides, gaps, level = list(sides), [1, 1, 1], 4
    while math.prod(sides) > 1:
        axis, rule = bits.bits(2), bits.bits(3)
        step -= bits.number(0)
        if busy := bits.bits(1):
            level += bits.signed(1)
        length, gap, along, across = sides[axis], gaps[axis], [0, 0], []
        if length >= 16:
            along, across = bits.weights(2), bits.weights(6 if sides[axis == 0] > 1 else 2)
        keeps_last = length % 2 == 0 and length > 2 and gap >= 0.5
        sides[axis] = (length + 1) // 2 + keeps_last
        gaps[axis] = (1 + gap) / 2 if length % 2 else gap / 2 if keeps_last else 1
        yield {"axis": axis, "rule": rule, "step": step, "level": level if busy else None} | {
            "length": length,
            "gap": gaps[axis],
            "along": along,
            "across": across,
        }


def ghosts(rows, rule, gap):
    p, q, r = 1 / gap, 1 / (gap + 1), 1 / (gap + 2)
    terms = [[p, -p, 0, 0], [p * q, -p, q, 0], [p * q * r, -p / 2, q, -r / 2]][: rows.shape[2] - 1]
    ends = rows[..., ::-1][..., :4].astype("i8")
    for x in 1, 2, 3, 4:
        weights = np.zeros(4)
        for trust, factor, term in zip(TRUST[rule], (1, x, x * (x + 1)), terms, strict=False):
            weights += trust * ((x - gap) * factor * np.array(term))
        whole = np.rint(256 * weights).astype(int)
        whole[0] = 256 - whole[1:].sum()
        yield (ends @ whole[: ends.shape[2]] + 128 >> 8).astype(rows.dtype)[..., None]


def scaled(values, weight):
    return (values.astype("i8") * weight + 2**14 >> 15).astype(values.dtype)


def refine(coarse, one, queues, bottom, units, lattice):
    planes, rows, count = coarse.shape
    fresh, step = one["length"] - count, one["step"]
    before = list(ghosts(coarse[..., ::-1], one["rule"], 1))[2:0:-1]
    row = np.concatenate([*before, coarse[..., :-1], *ghosts(coarse, one["rule"], one["gap"])], 2)
    c = {k: row[..., 2 + k : 2 + k + fresh] for k in range(-2, 4)}
    pair = c[0] + c[1]
    along = (pair >> 1) + scaled(c[-1] + c[2] - pair, 64 * one["along"][0] - 2048)
    along += scaled(c[-2] + c[3] - pair, 64 * one["along"][1])
    residuals = np.zeros_like(along)
    if one["level"]:
        deal(residuals, queues, one["level"])
    fine, errors = np.empty((planes, rows, one["length"]), coarse.dtype), {}
    for z, y in np.ndindex(planes, rows):
        guess = along[z, y].copy()
        for weight, (dz, dy) in zip(one["across"], NEIGHBOURS, strict=False):
            if (z + dz, y + dy) in errors:
                guess += scaled(errors[z + dz, y + dy], 256 * weight)
        guess = np.clip(guess, bottom, bottom + units)
        guess = (guess + step // 2) & -step if lattice else guess
        fine[z, y, 1 : 2 * fresh : 2] = value = guess + residuals[z, y] * step
        errors[z, y] = 2 * (value - along[z, y])
    fine[..., np.minimum(2 * np.arange(count), one["length"] - 1)] = coarse
    return fine


def deal(residuals, queues, level):
    _, rows, fresh = residuals.shape
    in_row, behind = math.ceil(fresh / 8), None
    lag = 4 if rows == 1 else math.ceil(8 / in_row) * in_row
    for plane in residuals:
        sums = []
        for v, vector in enumerate(row[i : i + 8] for row in plane for i in range(0, fresh, 8)):
            near = sums[v - lag] if v >= lag else behind[v] if behind else (2**level + 1) / 8
            expected = np.float32(near)
            if behind:
                expected = expected * 0.4375 + behind[v] * 0.5625
            vector[:] = list(itertools.islice(queues[math.frexp(expected)[1] + 2], len(vector)))
            total = np.float32(np.minimum(np.abs(vector, dtype="i8"), 2**21).sum())
            sums.append(expected * 0.3125 + 0.6875 / 8 + total * np.float32(5.5 / len(vector)))
        behind = sums


def read_queues(bits, lane):
    first, end = bits.bits(6), bits.bits(6)
    fours, scale, models, queues = 0, 2 * first, {}, {}
    for queue in range(first, end):
        if fours := bits.number((fours // 2).bit_length()):
            scale += 2 + bits.signed(1)
            models[queue] = 4 * fours, scale, bits.bits(2)
    symbols = Bits(bits.bytes(bits.number(8)))
    next(z for z in range(8) if symbols.bits(1))
    states = [symbols.bits(11) for _ in range(4)]
    for queue, (count, scale, spread) in models.items():
        b, highs = max(0, scale // 3 - 5), []
        lows = read_low_bits(bits, b, count, lane)
        slots = table(scale - 3 * max(0, b - 2), spread)
        while len(highs) < count:
            parts, m = slots[states.pop(0)]
            n = 12 - m.bit_length()
            states.append((m << n) - 2048 + symbols.bits(n))
            arity, order = (4, 0) if scale < 9 else (2, 2 if scale < 15 else 3)
            highs += parts or [bits.signed(order) for _ in range(arity)]
        pairs = zip(highs, lows, strict=True)
        queues[queue] = iter([(high << b) + low - (2**b >> 1) for high, low in pairs])
    assert not any(states)
    return queues


def read_low_bits(bits, b, count, lane):
    bulk, lows = count - count % (64 * lane.itemsize), []
    if bulk and b:
        words = np.frombuffer(bits.bytes(bulk // 8 * b), lane)
        strings = [Bits(words[k::8].tobytes()) for k in range(8)]
        lows = [strings[i % 8].bits(b) for i in range(bulk)]
    return lows + [bits.bits(b) for _ in range(count - len(lows))]


def above(x):
    t = 1 + (x + x * x / 8) / 4
    return 1 - above(-x) if x < 0 else 1 / (1 + t * t * (t * t))


@functools.cache
def table(scale, spread):
    """Return each slot's tuple, and its `m`."""
    size, ratio = 2 ** max(0, scale // 3 - 5), [1.3125, 1.8125, 3][spread]
    arity, reach = (4, 3) if scale < 9 else (2, 10)
    highs = range(-reach, reach + 1)
    tuples = np.array(list(itertools.product(highs, repeat=arity)))[:, ::-1]
    width, chances = (3 + scale % 3) * 2.0 ** (scale // 3 - 7) / (ratio * ratio), 0
    for share in 1, 4, 6, 4, 1:
        starts = [high * size - size // 2 - 0.5 for high in highs]
        one = np.array([above(start / width) - above((start + size) / width) for start in starts])
        chances += functools.reduce(np.multiply, one[tuples.T + reach], share / 16)
        width *= ratio
    least = 0.375 / 2048
    while np.count_nonzero(chances >= least) > 255:
        least *= 1.125
    symbols, chances = [None, *tuples[chances >= least].tolist()], chances[chances >= least]
    rest = functools.reduce(np.subtract, chances, 1)
    counts = [max(1, math.floor(2048 * chance + 0.5)) for chance in (rest, *chances)]
    while excess := sum(counts) - 2048:
        order = [symbols.index([0] * arity), *range(len(counts))]
        counts[max(order, key=counts.__getitem__)] -= 1 if excess > 0 else -1
    owners = np.empty(2048, int)
    owners[np.arange(2048) * 1283 % 2048] = np.repeat(range(len(counts)), counts)
    ranks = [itertools.count(count) for count in counts]
    return [(symbols[owner], next(ranks[owner])) for owner in owners]


def read_exceptions(bits, values):
    if not (runs := bits.number(0)):
        return
    by_planes, edges = bits.bits(1), []
    for n in range(2 * runs):
        least = edges[-1] + 1 if edges else 0
        lag = values[0].size if by_planes and least >= values[0].size else values.shape[2]
        guides = [edge + lag for edge in edges[n % 2 :: 2] if edge + lag >= least]
        while guides and (code := bits.number(0)) == 3:
            guides.pop(0)
        if guides and code != 4:
            edges.append(guides[0] + unfold(code if code < 3 else code - 2))
        else:
            edges.append(least + bits.number(2))
    places = [i for run in zip(edges[::2], edges[1::2], strict=True) for i in range(*run)]
    recent = [0, 0]
    while places:
        recent.append(bits.float(values.dtype) if bits.bits(1) else recent[-2])
        count = bits.number(0) + 1
        values.flat[places[:count]], places = recent[-1], places[count:]

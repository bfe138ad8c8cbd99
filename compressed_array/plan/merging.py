"""A stable merge sort of more values than the budget holds; the runs wait compressed."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import parallel_map, thread_count
from ..codecs import Lossless
from ..codecs.base import Array

Columns = Sequence[Array]
"""Flat arrays of one length: the keys, then whatever travels with them."""

_FAN_IN = 16
_TEMPORARIES = 12
_LARGEST_USEFUL_RUN = 2**26


def merge_sort(parts: Iterable[Columns], row_bytes: int) -> Iterator[Columns]:
    """Yield all the rows in the order of their keys, a part at a time."""
    room = min(_LARGEST_USEFUL_RUN, current_options().memory // _TEMPORARIES) // row_bytes
    piece = max(1, room // _FAN_IN)
    runs: list[Iterator[Columns]] = []
    batches = regrouped(parts, max(1, room // thread_count()))
    while group := list(itertools.islice(batches, thread_count())):
        runs += parallel_map(lambda batch: _stored([_sorted(batch)], piece), group)
    while len(runs) > _FAN_IN:
        starts = range(0, len(runs), _FAN_IN)
        runs = [_stored(_merged(runs[at : at + _FAN_IN]), piece) for at in starts]
    return _merged(runs)


def _sorted(columns: Columns) -> Columns:
    keys = columns[0]
    if len(columns) == 1:
        # Equal numbers can't be told apart, bar the sign of zero, and this sort is far quicker.
        return [np.sort(keys)]
    order = np.argsort(keys, kind="stable")
    return [column[order] for column in columns]


def _joined(parts: Sequence[Columns]) -> Columns:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def regrouped(parts: Iterable[Columns], length: int) -> Iterator[Columns]:
    """Yield the same rows in parts of `length`; the last may be shorter."""
    held: list[Columns] = []
    missing = length
    for part in parts:
        while len(part[0]) >= missing:
            yield _joined([*held, [column[:missing] for column in part]])
            part, held, missing = [column[missing:] for column in part], [], length
        held.append(part)
        missing -= len(part[0])
    if missing < length:
        yield _joined(held)


def _stored(parts: Iterable[Columns], length: int) -> Iterator[Columns]:
    """Compress the rows now; return an iterator that frees them as it goes."""
    codec = Lossless()
    pieces: collections.deque[Any] = collections.deque(
        [(column.size, column.dtype, codec.encode_blocks([column])) for column in part]
        for part in regrouped(parts, length)
    )

    def replay() -> Iterator[Columns]:
        while pieces:
            columns = []
            for size, dtype, encoded in pieces.popleft():
                columns.append(np.empty(size, dtype))
                codec.decode_blocks(encoded, columns[-1:])
            yield columns

    return replay()


def _merged(runs: Sequence[Iterator[Columns]]) -> Iterator[Columns]:
    heads = {run: next(run) for run in runs}
    lengths = {run: len(head[0]) for run, head in heads.items()}
    while heads:
        # Nothing still unread can come before the least of the heads' last keys.
        lasts = np.concatenate([head[0][-1:] for head in heads.values()])
        least = int(np.argsort(lasts, kind="stable")[0])
        taken = []
        for position, (run, head) in enumerate(list(heads.items())):
            side: Any = "right" if position <= least else "left"
            [count] = head[0].searchsorted(lasts[least : least + 1], side)
            taken.append([column[:count] for column in head])
            rest: Columns = [column[count:] for column in head]
            # Heads that are topped up early let each round take more.
            if 2 * len(rest[0]) <= lengths[run] and (more := next(run, None)):
                rest = _joined([rest, more])
            heads[run] = rest
            if not len(rest[0]):
                del heads[run]
        yield _sorted(_joined(taken))

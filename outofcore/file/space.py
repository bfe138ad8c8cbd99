"""Which bytes of a file are free, and when replaced ones become so.

Time passes in epochs, and each extent records the epoch of its birth. A commit or a snapshot pins
the present epoch and starts the next. A replaced extent waits on the newest pin that saw it; when
that pin goes, on the one before, and so on until none that is left saw it.
"""

import bisect
import collections
import dataclasses
import errno
import itertools
import weakref
from collections.abc import Iterable

from ..sizes import format_size, round_up
from .device import MAX_SECTOR, Device
from .errors import FileFormatError
from .layout import ALIGNMENT, DATA_START, Entry, Header

_LARGE = 16 * MAX_SECTOR


@dataclasses.dataclass(eq=False)
class Pin:
    """While it lives, nothing that was in use in `epoch` is overwritten."""

    epoch: int


class Space:
    """The holes of one file. The caller serialises calls.

    Each method changes its records in an order that, cut short by Ctrl-C, at worst leaks space
    until the file is next opened.
    """

    def __init__(self, device: Device, header: Header) -> None:
        self._name, self._sector = device.name, device.sector
        self._capacity = 2**63 if device.capacity is None else device.capacity
        self.epoch, self._highest_end = header.epoch, header.end
        self.end = DATA_START  # all from here on is free
        self._floor = DATA_START  # nothing before this is ever free
        self._stop_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}
        self._by_size: list[tuple[int, int]] = []  # (bytes in whole sectors, start) of the holes
        self._waiting: dict[int, list[tuple[int, int, int]]] = {}  # (start, stop, birth) by pin
        self._epoch_of: dict[weakref.ref[Pin], int] = {}
        self._released: collections.deque[weakref.ref[Pin]] = collections.deque()

    def occupy(self, used: Iterable[Entry]) -> None:
        """Start from a file in which only these extents are in use."""
        runs: list[list[int]] = []
        for entry in used:
            stop = entry.offset + round_up(entry.length, ALIGNMENT)
            if runs and runs[-1][1] == entry.offset:
                runs[-1][1] = stop
            else:
                runs.append([entry.offset, stop])
        runs.sort()
        if any(first[1] > second[0] for first, second in itertools.pairwise(runs)):
            raise FileFormatError("two entries of the block table overlap")
        for start, stop in runs:
            self._add_hole(self.end, start)
            self.end = stop

    def set_aside(self, end: int) -> None:
        """Never use the bytes before `end` again, whatever is retired."""
        for start in list(self._stop_of):
            self._remove_hole(start)
        self.end = self._floor = round_up(end, ALIGNMENT)

    def allocate(self, least: int, most: int) -> tuple[int, int]:
        """Return the start and stop of whole free sectors: `least` bytes, and up to `most`."""
        self.collect()
        least = round_up(least, self._sector)
        best = bisect.bisect_left(self._by_size, (least, 0))
        in_hole = best < len(self._by_size)
        first = self._by_size[best][1] if in_hole else self.end
        last = self._stop_of[first] if in_hole else self._capacity
        # File systems serialise direct writes that share one of their blocks.
        start = round_up(first, MAX_SECTOR)
        if least < _LARGE or start + least > last:
            start = round_up(first, self._sector)
        stop = min(start + max(least, most), last) // self._sector * self._sector
        if stop - start < least:
            raise OSError(
                errno.ENOSPC,
                f"No space left on {self._name}: its {format_size(self._capacity)} are full, "
                "and it must hold the last commit beside what has changed since",
            )
        if in_hole:
            self._remove_hole(first)
            self._add_hole(stop, last)
        else:
            self.end, self._highest_end = stop, max(stop, self._highest_end)
        self._add_hole(first, start)
        return start, stop

    def highest_end(self) -> int:
        """Return an offset that no valid entry, of any version, reaches past."""
        return self._highest_end

    def free(self, start: int, stop: int) -> None:
        """Make bytes that nothing refers to available."""
        if start == stop or start < self._floor:
            return
        if (before := self._start_of.get(start)) is not None:
            self._remove_hole(before)
            start = before
        if stop in self._stop_of:
            stop = self._remove_hole(stop)
        if stop == self.end:
            self.end = start
        else:
            self._add_hole(start, stop)

    def is_free(self, start: int, stop: int) -> bool:
        """Return whether nothing refers to any of these bytes."""
        self.collect()
        holes = self._stop_of.items()
        return start >= self.end or any(first <= start and stop <= last for first, last in holes)

    def _usable(self, start: int, stop: int) -> int:
        return stop // self._sector * self._sector - round_up(start, self._sector)

    def _add_hole(self, start: int, stop: int) -> None:
        if start < stop:
            self._stop_of[start], self._start_of[stop] = stop, start
            if (size := self._usable(start, stop)) > 0:
                bisect.insort(self._by_size, (size, start))

    def _remove_hole(self, start: int) -> int:
        stop = self._stop_of[start]
        key = self._usable(start, stop), start
        place = bisect.bisect_left(self._by_size, key)
        if self._by_size[place : place + 1] == [key]:
            del self._by_size[place]
        del self._stop_of[start], self._start_of[stop]
        return stop

    def pin(self) -> Pin:
        """Protect everything now in use."""
        self.collect()
        self.epoch += 1
        return self.pin_past(self.epoch - 1)

    def pin_past(self, epoch: int) -> Pin:
        """Protect what was in use in an epoch that is over. No later one may be pinned yet."""
        pin = Pin(epoch)
        # Unlike `__del__`, this callback runs no Python: it can't swallow Ctrl-C or need a lock.
        self._epoch_of[weakref.ref(pin, self._released.append)] = pin.epoch
        self._waiting[pin.epoch] = []
        return pin

    def retire(self, entry: Entry, last_user: Pin | None = None) -> None:
        """Free a replaced extent as soon as no pin, up to `last_user` if given, needs it."""
        if entry.offset:
            pin = last_user.epoch if last_user else next(reversed(self._waiting), -1)
            stop = entry.offset + round_up(entry.length, ALIGNMENT)
            self._hand_to(pin, entry.offset, stop, entry.birth)

    def _hand_to(self, pin: int, start: int, stop: int, birth: int) -> None:
        if birth > pin:
            self.free(start, stop)
        elif (waiting := self._waiting[pin]) and waiting[-1][1:] == (start, birth):
            waiting[-1] = waiting[-1][0], stop, birth
        else:
            waiting.append((start, stop, birth))

    def collect(self) -> None:
        """Pass on what waited for the pins that have gone."""
        while self._released:
            epoch = self._epoch_of.pop(self._released.popleft(), -1)
            if extents := self._waiting.pop(epoch, None):
                older = max((pin for pin in self._waiting if pin < epoch), default=-1)
                for extent in extents:
                    self._hand_to(older, *extent)

    def revive(self, pin: Pin) -> None:
        """Take back the retirement of everything that `pin` saw."""
        for epoch, extents in self._waiting.items():
            if epoch >= pin.epoch:
                extents[:] = [extent for extent in extents if extent[2] > pin.epoch]

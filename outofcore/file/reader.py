"""Read-ahead: neighbouring streams are merged into large aligned requests."""

import functools
import operator
from collections.abc import Iterable

from ..sizes import round_up
from .background import Job
from .buffers import HUGE_PAGE, borrow
from .device import Device
from .layout import Entry
from .traffic import Traffic

_MAX_GAP = 8192  # reading this much in vain costs less than another request
_MAX_HINTS = 2**14
_BY_OFFSET = operator.itemgetter(2)


def read_range(device: Device, start: int, stop: int) -> memoryview:
    """Return the bytes between two sector boundaries; fewer if the file ends first."""
    buffer = borrow(stop - start)
    return buffer[: device.read_into(buffer, start)].toreadonly()


class Request:
    """One read of the device, and the streams in it that nobody has claimed."""

    __slots__ = ("expires", "job", "size", "start", "unclaimed")

    def __init__(self, device: Device, start: int, stop: int, entries: list[Entry]) -> None:
        self.start, self.size, self.unclaimed = start, stop - start, set(entries)
        self.job = Job(functools.partial(read_range, device, start, stop))
        self.expires = 0


class Reader:
    """Turns entries into requests. The caller serialises calls, and waits for the results."""

    def __init__(self, device: Device, traffic: Traffic) -> None:
        self._device, self._traffic = device, traffic
        self.forget()

    def forget(self) -> None:
        """Drop all hints, and what was read ahead."""
        self._hinted: dict[Entry, None] = {}  # in order; not yet requested
        self._requested: dict[Entry, Request] = {}
        self._ahead: dict[Request, None] = {}  # oldest first
        self._claimed_bytes = 0

    def _merge(self, entries: Iterable[Entry], most: int) -> list[Request]:
        sector = self._device.sector
        runs: list[list[Entry]] = []
        start = stop = -_MAX_GAP
        for entry in sorted(entries, key=_BY_OFFSET):
            _, length, offset, _, _, _ = entry
            if offset - stop > _MAX_GAP or offset + length - start > most:
                runs.append([])
                start = offset - offset % sector
            runs[-1].append(entry)
            stop = offset + length
        return [self._request(run) for run in runs]

    def _request(self, run: list[Entry]) -> Request:
        start = run[0].offset - run[0].offset % self._device.sector
        stop = round_up(run[-1].offset + run[-1].length, self._device.sector)
        self._traffic.counters.bytes_read += stop - start
        return Request(self._device, start, stop, run)

    def read_now(self, entry: Entry) -> bytes:
        """Return one stream straight from the device; less if the file ends first."""
        request = self._request([entry])
        return bytes(request.job.result()[entry.offset - request.start :][: entry.length])

    def hint(self, entries: Iterable[Entry]) -> None:
        """Read these streams ahead of their use, as fast as the window makes room."""
        if len(self._hinted) > _MAX_HINTS:
            return
        self._hinted.update({entry: None for entry in entries if entry not in self._requested})
        self._read_ahead(more_may_follow=True)

    def claim(self, entries: list[Entry]) -> list[Request]:
        """Return, for each entry, a request that brings its stream."""
        requests, missing = {}, []
        for entry in dict.fromkeys(entries):
            self._claimed_bytes += entry.length
            if (request := self._requested.pop(entry, None)) is None:
                self._hinted.pop(entry, None)
                missing.append(entry)
                continue
            requests[entry] = request
            request.unclaimed.discard(entry)
            if not request.unclaimed:
                self._ahead.pop(request, None)
        # The caller holds all of these at once anyway, so they take nothing from the window.
        for number, request in enumerate(self._merge(missing, HUGE_PAGE)):
            requests.update(dict.fromkeys(request.unclaimed, request))
            if number:  # the caller makes the first itself
                request.job.start()
        self._expire()
        self._read_ahead()
        return [requests[entry] for entry in entries]

    def _expire(self) -> None:
        """Give up on hints that reading has passed by, as after an interrupted sweep."""
        while self._ahead and (oldest := next(iter(self._ahead))).expires < self._claimed_bytes:
            del self._ahead[oldest]
            for entry in oldest.unclaimed:
                self._requested.pop(entry, None)
            self._hinted.clear()

    def _read_ahead(self, more_may_follow: bool = False) -> None:
        if not self._hinted:
            return
        window, size = self._traffic.window(), self._traffic.request_size()
        if not self._device.writable:
            window *= 2  # write-behind's share
        while self._hinted and sum(request.size for request in self._ahead) + size <= window:
            batch: list[Entry] = []
            total = 0
            for entry in self._hinted:
                if (total := total + entry.length) > size and batch:
                    break
                batch.append(entry)
            if more_may_follow and self._ahead and total < size:
                return  # these can wait for company until the next claim
            for entry in batch:
                del self._hinted[entry]
            for request in self._merge(batch, size):
                request.expires = self._claimed_bytes + 4 * max(window, request.size) + 2**24
                self._ahead[request] = None
                self._requested.update(dict.fromkeys(request.unclaimed, request))
                request.job.start()

"""Write-behind: streams are packed into large aligned requests, written in the background."""

import dataclasses
import functools

from ..sizes import round_up
from .background import Job
from .buffers import HUGE_PAGE, borrow, copy_bytes
from .device import Device
from .layout import ALIGNMENT, Entry
from .space import Space
from .traffic import Traffic


@dataclasses.dataclass(eq=False)
class _Segment:
    start: int
    buffer: memoryview
    used: int = 0
    job: Job[None] | None = None  # None while it fills, and after a failure


class Writer:
    """Gives streams their places. The caller serialises calls.

    A segment that fails to be written stays readable here, and is tried again before any other.
    """

    def __init__(self, device: Device, space: Space, traffic: Traffic) -> None:
        self._device, self._space, self._traffic = device, space, traffic
        self._filling: _Segment | None = None
        self._unwritten: list[_Segment] = []  # oldest first

    def append(self, tag: int, stream: bytes | memoryview, checksum: int, batch: int = 0) -> Entry:
        """Copy a stream to free space, and return its entry.

        The caller holds a `batch` of so many bytes at once, so a request may be as large.
        """
        length = len(stream)
        padded = round_up(length, ALIGNMENT)
        segment = self._filling
        if segment is None or segment.used + padded > len(segment.buffer):
            segment = self._next_segment(padded, batch)
        position = segment.used
        copy_bytes(segment.buffer[position : position + length], stream)
        if padded > length:
            segment.buffer[position + length : position + padded] = bytes(padded - length)
        segment.used += padded
        return Entry(tag, length, segment.start + position, self._space.epoch, checksum)

    @property
    def is_idle(self) -> bool:
        """Whether the device is known to have every stream."""
        return not self._unwritten

    def read_unwritten(self, entry: Entry) -> bytes | None:
        """Return the stream if it may not be on the device yet."""
        for segment in self._unwritten:
            if 0 <= (position := entry.offset - segment.start) < segment.used:
                return bytes(segment.buffer[position : position + entry.length])
        return None

    def _next_segment(self, least: int, batch: int) -> _Segment:
        self.seal()
        # No space is reused while a segment fills, so small files get small segments.
        most = self._space.end // 8
        for_batch = 1 << min(batch, most, HUGE_PAGE).bit_length() >> 1
        size = max(least, self._traffic.request_size(most), for_batch)
        self._finish([segment for segment in self._unwritten if segment.job is None])
        self._finish(self._unwritten[: -max(1, self._traffic.window() // size)])
        start, stop = self._space.allocate(least, size)
        try:
            # Space that was freed at once may still have its earlier write under way.
            self._finish(
                [s for s in self._unwritten if s.start < stop and start < s.start + len(s.buffer)]
            )
        except OSError:
            self._space.free(start, stop)
            raise
        segment = _Segment(start, borrow(stop - start))
        self._unwritten.append(segment)
        self._filling = segment
        return segment

    def seal(self) -> None:
        """Start writing the segment that is being filled."""
        segment, self._filling = self._filling, None
        if segment is not None:
            reserved = len(segment.buffer)
            self._start(segment)
            self._space.free(segment.start + segment.used, segment.start + reserved)

    def _start(self, segment: _Segment) -> Job[None]:
        size = round_up(segment.used, self._device.sector)
        segment.buffer = segment.buffer[:size]
        segment.buffer[segment.used :] = bytes(size - segment.used)  # no other file's leftovers
        segment.job = Job(functools.partial(self._device.write, segment.buffer, segment.start))
        segment.job.start()
        self._traffic.counters.bytes_written += size
        return segment.job

    def _finish(self, segments: list[_Segment]) -> None:
        for segment in segments:
            # A failure in the background may be old news: there could be room by now.
            needed = not _succeeded(segment) and not self._space.is_free(
                segment.start, segment.start + segment.used
            )
            if needed:
                try:
                    self._start(segment).result()
                except OSError:
                    segment.job = None
                    raise
            self._unwritten.remove(segment)

    def drain(self) -> None:
        """Wait until the device has every stream, or raise."""
        self.seal()
        self._finish(self._unwritten.copy())

    def settle(self) -> None:
        """Wait until no write is under way, and keep those that failed for another try."""
        self.seal()
        self._unwritten = [segment for segment in self._unwritten if not _succeeded(segment)]


def _succeeded(segment: _Segment) -> bool:
    """Wait for a segment's write, if one was started, and return whether the device has it."""
    try:
        if segment.job is not None:
            segment.job.result()
    except OSError:
        segment.job = None
    return segment.job is not None

"""Page-aligned buffers for direct I/O, reused once nothing refers to them."""

import collections
import contextlib
import mmap

import numpy as np

HUGE_PAGE = 2 * 2**20
_IDLE_COUNT = 16
_LEAST_CARVED = HUGE_PAGE // 8
_LONG_COPY = 2**16

_idle: dict[int, collections.deque[memoryview]] = {
    2**power: collections.deque(maxlen=_IDLE_COUNT) for power in range(12, HUGE_PAGE.bit_length())
}


class _Loan(np.ndarray):
    """The owner of every view of a buffer. When the last one goes, the buffer is idle."""

    memory: memoryview
    home: collections.deque[memoryview]

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # Ctrl-C came before the loan was complete
            self.home.append(self.memory)


def _allocate(size: int) -> memoryview:
    if size < HUGE_PAGE:
        return memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
    # One huge page is one DMA segment instead of 512, which can double a device's speed.
    mapping = mmap.mmap(-1, size + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    start = -np.frombuffer(mapping, np.uint8).ctypes.data % HUGE_PAGE
    with contextlib.suppress(AttributeError, OSError):  # the system has none
        mapping.madvise(mmap.MADV_HUGEPAGE, start, size)
    return memoryview(mapping)[start : start + size]


def borrow(size: int) -> memoryview:
    """Return `size` aligned, writable bytes of any content."""
    if size > HUGE_PAGE:
        return _allocate(size)
    rounded = max(4096, 1 << (size - 1).bit_length())
    home = _idle[rounded]
    try:
        memory = home.pop()
    except IndexError:
        slab = _allocate(rounded if rounded < _LEAST_CARVED else HUGE_PAGE)
        memory = slab[:rounded]
        home.extend([slab[start : start + rounded] for start in range(rounded, len(slab), rounded)])
    loan = _Loan(size, np.uint8, memory)
    loan.memory, loan.home = memory, home
    return loan.data


def free_idle() -> None:
    """Return the buffers that are not in use to the system."""
    for home in _idle.values():
        home.clear()


def copy_bytes(target: memoryview, source: bytes | memoryview) -> None:
    """Copy, releasing the GIL if there is enough to repay taking it back."""
    if len(target) < _LONG_COPY:
        target[:] = source
    else:
        np.copyto(np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8))

"""Page-aligned buffers for direct I/O, reused once nothing refers to them."""

import collections
import contextlib
import mmap

import numpy as np

HUGE_PAGE = 2 * 2**20
_IDLE_BYTES = 2 * HUGE_PAGE  # of each size
_IDLE_COUNT = 16
_LONG_COPY = 2**16

_idle: dict[int, collections.deque[mmap.mmap]] = {
    size: collections.deque(maxlen=min(_IDLE_COUNT, _IDLE_BYTES // size))
    for size in (2**power for power in range(12, HUGE_PAGE.bit_length()))
}


class _Loan(np.ndarray):
    """The owner of every view of a buffer. When the last one goes, the buffer is idle."""

    memory: mmap.mmap
    home: collections.deque[mmap.mmap]

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # Ctrl-C came before the loan was complete
            self.home.append(self.memory)


def _allocate(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if size >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        # One huge page is one DMA segment instead of 512.
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def borrow(size: int) -> memoryview:
    """Return `size` aligned, writable bytes of any content."""
    if size > HUGE_PAGE:
        return memoryview(_allocate(size))
    rounded = max(4096, 1 << (size - 1).bit_length())
    try:
        memory = _idle[rounded].pop()
    except IndexError:
        memory = _allocate(rounded)
    loan = _Loan(size, np.uint8, memory)
    loan.memory, loan.home = memory, _idle[rounded]
    return loan.data


def copy_bytes(target: memoryview, source: bytes | memoryview) -> None:
    """Copy, releasing the GIL if there is enough to repay taking it back."""
    if len(target) < _LONG_COPY:
        target[:] = source
    else:
        np.copyto(np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8))

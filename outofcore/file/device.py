"""A block device or regular file, locked, and read and written in whole sectors."""

import errno
import functools
import mmap
import os
import shutil
import stat
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from .buffers import copy_bytes

PathLike: TypeAlias = str | os.PathLike[str]

MAX_SECTOR = 4096
_UDEV_PATIENCE_SECONDS = 1.0
_KERNEL_ENOTSUPP = 524  # Linux's internal code, which some network file systems let out
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, _KERNEL_ENOTSUPP)
_SOLE_WRITER = "COMPRESSED_ARRAY_SOLE_WRITER"


def _nearest_existing(path: PathLike) -> Path:
    whole = Path(path).expanduser().resolve()
    return next(place for place in (whole, *whole.parents) if place.exists())


def capacity(path: PathLike) -> int:
    """Return the size of the block device at `path`, or the space free for a file there."""
    place = _nearest_existing(path)
    if not place.is_block_device():
        return shutil.disk_usage(place).free
    with place.open("rb", buffering=0) as device:
        return device.seek(0, os.SEEK_END)


def sector_size(path: PathLike) -> int:
    """Return the least that the device at or under `path` writes without touching its neighbours.

    Where the system doesn't tell, that is 4096, which suits 512-byte sectors too.
    """
    return min(_block_size(path, "physical"), MAX_SECTOR)


def _block_size(path: PathLike, kind: str) -> int:
    status = _nearest_existing(path).stat()
    number = status.st_rdev if stat.S_ISBLK(status.st_mode) else status.st_dev
    entry = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    for disk in (entry, entry.parent):  # a partition has no queue of its own
        if (size := disk / f"queue/{kind}_block_size").exists():
            return int(size.read_text())
    return MAX_SECTOR


def sync(descriptor: int) -> None:
    """Make a file's or a folder's writes as durable as its file system can."""
    import fcntl

    ways: list[Callable[[], object]] = [functools.partial(os.fsync, descriptor)]
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
        ways.insert(0, functools.partial(fcntl.fcntl, descriptor, fcntl.F_FULLFSYNC))
    for way in ways:
        try:
            way()
            return
        except OSError as error:
            if error.errno not in (*_UNSUPPORTED, errno.ENOTTY):
                raise


class Device:
    """Direct I/O, under a lock that admits one writer or many readers.

    Offsets, lengths and buffer addresses are multiples of `sector`. `name` is its path as the
    user gave it, which a new file has yet to be moved to.
    """

    io = "direct"
    _flags = getattr(os, "O_DIRECT", 0)

    def __init__(self, path: str, writable: bool, name: str) -> None:
        self.name, self.path, self.writable = name, os.path.realpath(name), writable
        kind = os.stat(path).st_mode
        if stat.S_ISDIR(kind):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        if not (stat.S_ISREG(kind) or stat.S_ISBLK(kind)):
            raise OSError(f"{name} is neither a regular file nor a block device")
        self.is_block_device = stat.S_ISBLK(kind)
        self.sector = sector_size(path)
        self._descriptor = self._open(path)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False  # open arrays are flushed at exit
        self._locker: int | None = None  # the process that took the lock
        try:
            self._lock(path)
        except BaseException:
            self._close()
            raise
        self.capacity = self.size() if self.is_block_device else None

    def _open(self, path: str) -> int:
        flags = self._flags | (os.O_RDWR if self.writable else os.O_RDONLY)
        if self.is_block_device and self.writable:
            flags |= os.O_EXCL
        try:
            return os.open(path, flags)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            message = f"{self.name} is mounted, or in use by the system or another writer"
            raise OSError(errno.EBUSY, message) from None

    def _lock(self, path: str) -> None:
        import fcntl

        # udev holds a device's lock for a moment after each writer closes it.
        deadline = time.monotonic() + _UDEV_PATIENCE_SECONDS * self.is_block_device
        kind = fcntl.LOCK_EX if self.writable else fcntl.LOCK_SH
        while True:
            try:
                fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
                self._locker = os.getpid()
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise BlockingIOError(
                        errno.EAGAIN,
                        f"{self.name} is already open{'' if self.writable else ' for writing'}, "
                        "in this process or another; its lock admits one writer or many readers",
                    ) from None
                time.sleep(0.02)
            except OSError as error:
                if error.errno not in (*_UNSUPPORTED, errno.ENOLCK):
                    raise
                break
        if not self.is_at(path):
            raise BlockingIOError(errno.EAGAIN, f"another writer has just replaced {self.name}")

    def check_sole_writer(self) -> None:
        """Raise unless the lock, or else the user, vouches that nobody else will write."""
        if self._locker is None and os.environ.get(_SOLE_WRITER) != "1":
            raise OSError(
                errno.ENOLCK,
                f"the file system of {self.name} has no locks, and two writers would ruin it; if "
                f"this is the only one, set {_SOLE_WRITER}=1 in the environment. Or mount it with "
                "locks (Lustre: -o flock), or write to a local disk",
            )

    def is_at(self, path: PathLike) -> bool:
        """Return whether `path` leads to this very file."""
        return os.path.exists(path) and os.path.samestat(os.fstat(self._descriptor), os.stat(path))

    def size(self) -> int:
        """Return the present length. A device's `st_size` is 0, so seek."""
        return os.lseek(self._descriptor, 0, os.SEEK_END)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        """Fill `buffer`, and return the bytes read: fewer only at the end of the file."""
        done = 0
        while done < len(buffer) and done % self.sector == 0:
            if not (count := os.preadv(self._descriptor, [buffer[done:]], offset + done)):
                break
            done += count
        return done

    def write(self, buffer: memoryview, offset: int) -> None:
        """Write all of `buffer`, or raise."""
        done = 0
        try:
            while done < len(buffer):
                count = os.pwritev(self._descriptor, [buffer[done:]], offset + done)
                if not count or count % self.sector:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                done += count
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from None

    def sync(self) -> None:
        """Make every finished write durable."""
        sync(self._descriptor)

    def trim(self, size: int) -> None:
        """Give a regular file's bytes past `size` back to its file system."""
        if not self.is_block_device and self.size() > size:
            os.ftruncate(self._descriptor, size)

    def unlock(self) -> None:
        """End the lock. Forked children share it, but only the process that took it ends it."""
        import fcntl

        if self._descriptor >= 0 and self._locker == os.getpid():
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        """Unlock it, and close it."""
        self.unlock()
        self._descriptor = -1
        self._close()


class MappedDevice(Device):
    """The same through the page cache: reads come from a mapping.

    Writes use the system call, since a full disk under a mapping kills the process.
    """

    io = "mmap"
    _flags = 0

    def read_into(self, buffer: memoryview, offset: int) -> int:
        count = min(len(buffer), self.size() - offset)
        if count <= 0:
            return 0
        lead = offset % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(
            self._descriptor, lead + count, access=mmap.ACCESS_READ, offset=offset - lead
        )
        with mapping, memoryview(mapping) as mapped:
            copy_bytes(buffer[:count], mapped[lead:])
        return count


def open_device(path: str, writable: bool, io: str | None, name: str | None = None) -> Device:
    """Open and lock `path`. Without `io`, use direct I/O wherever the file system offers it."""
    if io not in (None, "direct", "mmap"):
        raise ValueError(f"io must be 'direct' or 'mmap', not {io!r}")
    name = name or path
    if io != "mmap" and hasattr(os, "O_DIRECT") and _block_size(path, "logical") <= MAX_SECTOR:
        try:
            return Device(path, writable, name)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
    if io == "direct":
        raise OSError(errno.EINVAL, f"{name} doesn't allow direct I/O; pass io='mmap'")
    return MappedDevice(path, writable, name)

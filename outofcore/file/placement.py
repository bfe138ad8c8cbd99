"""Putting something new at a path without destroying what is there."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from .buffers import borrow
from .device import Device, open_device, sync
from .reader import read_range

_PROBE_BYTES = 2**20
_PROBES = 64


def _refuse(path: str, problem: str) -> FileExistsError:
    return FileExistsError(
        errno.EEXIST,
        f"{path} {problem}; to destroy it, create the array with overwrite=True or --overwrite",
    )


def check_target(path: str, overwrite: bool) -> Path:
    """Return where `path` leads, or raise if nothing new may be put there."""
    target = Path(os.path.realpath(path))
    if target.exists() and not overwrite:
        raise _refuse(path, "already exists")
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise OSError(f"{path} is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(Path(path).parent))
    return target


@contextlib.contextmanager
def staged(path: str, overwrite: bool) -> Iterator[str]:
    """Yield an unused name beside `path`, and move what is made there to `path` on success.

    It may be a file or a folder; only a folder replaces a folder.
    """
    target = check_target(path, overwrite)
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
    try:
        yield str(draft)
        if target.exists() and overwrite:
            _replace(draft, target)
        else:
            _add(draft, target, path)
        with contextlib.suppress(PermissionError):  # a folder that can be written but not listed
            _sync(target.parent)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def _replace(draft: Path, target: Path) -> None:
    _sync(draft)
    shutil.copymode(target, draft)
    if draft.is_dir() and target.is_dir():
        old = target.rename(draft.with_suffix(".old"))
        draft.rename(target)
        shutil.rmtree(old)
    else:
        draft.replace(target)


def _add(draft: Path, target: Path, path: str) -> None:
    _sync(draft)
    try:
        os.link(draft, target)  # unlike a rename, it fails if the name has been taken meanwhile
    except OSError:  # also for a folder, and on file systems without hard links
        if target.exists():
            raise _refuse(path, "already exists") from None
        draft.rename(target)


@contextlib.contextmanager
def new_device(path: str, overwrite: bool, io: str | None) -> Iterator[Device]:
    """Yield an empty device for `path`, which stays open unless the block fails.

    A regular file gets its name only then, so a failure leaves the old one.
    """
    with contextlib.ExitStack() as on_failure:
        with contextlib.ExitStack() as on_exit:
            if Path(path).is_block_device():
                device = open_device(path, True, io)
                on_failure.callback(device.close)
                device.check_sole_writer()
                _erase(device, overwrite)
            else:
                if overwrite and os.path.exists(path):
                    on_exit.callback(open_device(path, True, io).close)  # nobody may be using it
                draft = on_exit.enter_context(staged(path, overwrite))
                Path(draft).touch(exist_ok=False)
                device = open_device(draft, True, io, path)
                on_failure.callback(device.close)
            yield device
        on_failure.pop_all()


def _erase(device: Device, overwrite: bool) -> None:
    """Clear both ends of a block device, where file systems and volumes keep their signatures."""
    size = device.size() // device.sector * device.sector
    length = min(size, _PROBE_BYTES)
    sectors = (size - length) // device.sector
    starts = sorted({sectors * step // _PROBES * device.sector for step in range(_PROBES + 1)})
    for start in () if overwrite else starts:
        sample = bytes(read_range(device, start, start + length))
        if sample not in (bytes(length), b"\xff" * length):  # erased flash may read as ones
            raise _refuse(device.name, "is not blank: it holds a file system or other data")
    zeros = borrow(length)
    zeros[:] = bytes(length)
    for start in (starts[0], starts[-1]):
        device.write(zeros, start)
    device.sync()

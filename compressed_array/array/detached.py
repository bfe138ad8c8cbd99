"""What another process gets for a writable array in a file: its values, which refuse writes."""

import os
from collections.abc import Callable
from typing import Any

from .array import CompressedArray

_INTERPRETER = os.urandom(8)


def this_process() -> tuple[bytes, int]:
    """Return a name that no other process has, forked or on another machine."""
    return _INTERPRETER, os.getpid()


class DetachedArray(CompressedArray):
    """The values of a writable `MappedFlashArray`, in a process whose writes can't reach it."""

    _origin: tuple[str, tuple[bytes, int]]

    def _owner(self) -> Any:
        return self if self.base is None else self.base

    def _check_writeable(self, name: str = "assignment destination") -> None:
        raise ValueError(
            f"{name} is read-only: it came in a pickle from the process that has "
            f"{self._owner()._origin[0]} open, and a write here would never reach that file. "
            "Return the values and assign them in that process, or use threads (joblib: "
            "prefer='threads'); to change the values here alone, take a copy()"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return detach_v1, (*super().__reduce__(), *self._owner()._origin)


def detach_v1(
    restore: Callable[..., CompressedArray], arguments: Any, path: str, process: tuple[bytes, int]
) -> CompressedArray:
    """Unpickle a writable array. Pickles name this function, so it never moves or changes."""
    array = restore(*arguments)
    if process == this_process():
        return array
    detached = DetachedArray._from_buffer(array._buffer, writeable=False)
    detached._origin = path, process
    return detached

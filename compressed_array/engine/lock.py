"""The lock over all caches and block tables, and claims on single blocks.

There is only one lock because a miss in one array evicts from another. Sweeps decode and encode
outside it, under a claim. It is held across a fork, so that a child never inherits a half-made
change.
"""

import os
import threading
from collections.abc import Callable, Collection
from typing import Any, TypeVar

Result = TypeVar("Result")

LOCK = threading.RLock()

_released = threading.Condition(LOCK)
_claims: dict[int, tuple[object, frozenset[int]]] = {}


def wait_for_blocks(owner: object, indices: Collection[int]) -> None:
    """With the lock held, wait until no other thread claims any of these blocks."""
    while _claims and any(
        claimed is owner and not blocks.isdisjoint(indices) for claimed, blocks in _claims.values()
    ):
        _released.wait()


def claim_blocks(owner: object, indices: Collection[int]) -> None:
    """With the lock held, keep other threads from caching or writing these blocks.

    A thread has one claim at most, and waits for no other while it has it.
    """
    _claims[threading.get_ident()] = owner, frozenset(indices)


def release_blocks() -> None:
    """End this thread's claim, if it has one."""
    if threading.get_ident() in _claims:
        with LOCK:
            del _claims[threading.get_ident()]
            _released.notify_all()


def then_release(work: Callable[..., Result], *arguments: Any) -> Result:
    """Return `work(*arguments)`, and end any claim that it has made."""
    try:
        result = work(*arguments)
        release_blocks()
    except BaseException:
        # Not `finally`: Ctrl-C may land on entering the release itself.
        release_blocks()
        raise
    return result


def _restart_in_child() -> None:
    global _released
    _claims.clear()
    _released = threading.Condition(LOCK)
    LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_restart_in_child
    )

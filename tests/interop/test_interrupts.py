"""Ctrl-C on entering any function, which is where Python acts on a signal."""

import itertools
import sys

import numcodecs
import numpy as np
import pytest

import compressed_array as ca
from compressed_array.codecs import blosc
from compressed_array.engine import lock

# Lossless hands such values to Blosc.
VALUES = np.tile(np.random.default_rng(0).normal(size=8), (64, 4))


def edit(array):
    array[1:] = -VALUES[1:]
    array[0, :3] = array[-1, :3]
    array.clear_cache()
    return array[:2, :2].sum()


def interrupted(array, calls):
    """Edit, raising KeyboardInterrupt after that many calls; return whether it came."""
    counter, previous = itertools.count(), sys.gettrace()

    def trace(frame, event, argument):
        if next(counter) == calls:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        edit(array)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous)
    return next(counter) > calls


@pytest.mark.parametrize("codec", [ca.Lossless(), numcodecs.Blosc()], ids=["lossless", "blosc"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_lock_is_left_held_and_no_value_is_garbled(codec, monkeypatch):
    # Importing zarr turns off the threads, and with them the lock.
    monkeypatch.setattr(numcodecs.blosc, "use_threads", None)
    mutex = blosc._process_lock() or numcodecs.blosc._MUTEX
    for calls in itertools.count():
        array = ca.CompressedArray(VALUES, codec=codec, block_shape=(32, 32), cache_bytes=0)
        if not interrupted(array, calls):
            break
        # Either would hang the next use, so a failure frees them for the other tests.
        claimed, blosc_was_free = bool(lock._claims), mutex.acquire(False)
        lock.release_blocks(), mutex.release()
        assert blosc_was_free and not claimed, calls
        np.testing.assert_array_equal(abs(np.asarray(array)), abs(VALUES))
        edit(array)
        np.testing.assert_array_equal(array[1:], -VALUES[1:])
    assert calls > 100

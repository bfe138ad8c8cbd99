"""A statement that is interrupted, or fails, is either undone or finished."""

import errno
import itertools
import signal

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.array import statements
from compressed_array.engine.coder import Coder
from tests.kit import assert_same, sample

X = sample((24, 20))
STATEMENTS = {
    "in place": lambda a: a.__imul__(2),
    "shift": lambda a: a.__setitem__(np.s_[1:], a[:-1] + 1),
    "ndarray": lambda a: a.__setitem__(..., X[::-1]),
    "mask": lambda a: a.__setitem__(X > 0, 33),
    "rows": lambda a: a.__setitem__(np.arange(23, 0, -2), 33),
    "out": lambda a: np.cumsum(a, 0, out=a),
    "sort": lambda a: a.sort(0),
    "product": lambda a: np.matmul(X, np.eye(20)[::-1], out=a),
}


@pytest.fixture
def after_first_write(tiny, monkeypatch):
    """`after_first_write(act)` has the main thread act once it has stored some blocks."""
    put, handler = Coder.put, signal.signal(signal.SIGINT, signal.default_int_handler)

    def arm(act):
        count = itertools.count(1)

        def counted(*arguments):
            put(*arguments)
            if next(count) == 1:
                act()

        monkeypatch.setattr(Coder, "put", counted)

    with ca.options(threads=1, memory="16KiB"):
        yield arm
    signal.signal(signal.SIGINT, handler)


def outcomes(statement):
    statement(after := X.copy())
    return [X.tolist(), after.tolist()]


@pytest.mark.parametrize("is_undone", [True, False])
@pytest.mark.parametrize("name", STATEMENTS)
def test_ctrl_c_leaves_all_or_nothing(name, is_undone, build, after_first_write, monkeypatch):
    array = build(X, tolerance=0.25, cache_bytes=0)
    monkeypatch.setattr(statements, "_is_cheap_to_undo", lambda storage: is_undone)
    after_first_write(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        STATEMENTS[name](array)
    assert array.tolist() in outcomes(STATEMENTS[name])


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), MemoryError()], ids=repr)
@pytest.mark.parametrize("name", STATEMENTS)
def test_a_failure_undoes_its_statement_and_keeps_earlier_ones(
    name, error, after_first_write, tmp_path
):
    def fail():
        raise error

    path = tmp_path / "a.ca"
    with (
        pytest.raises(type(error)),
        ca.MappedFlashArray.from_array(path, X - 1, cache_bytes=0) as f,
    ):
        f += 1
        after_first_write(fail)
        STATEMENTS[name](f)
    with ca.MappedFlashArray.open(path) as f:
        assert_same(f, X)

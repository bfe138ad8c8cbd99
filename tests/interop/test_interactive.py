"""At a prompt: tab completion, progress bars, Ctrl-C, and the tour in a real kernel."""

import itertools
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import nbclient
import nbformat
import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import compressed_array as ca
from compressed_array.engine.coder import Coder
from compressed_array.engine.storage import Storage
from compressed_array.engine.store import RamStore
from compressed_array.interop.display import progress
from tests.kit import sample

TOUR = Path(__file__).parents[2] / "docs" / "tour.ipynb"
LONG_OPERATIONS = {
    "sum": lambda a: a.sum(0),
    "flush": lambda a: (a + 1).flush(),
    "in place": lambda a: a.__imul__(1),
    "matmul": lambda a: ca.matmul(a, a.T),
    "stencil": lambda a: ca.stencil(a, np.ones((1, 1)), 2),
    "sort": lambda a: np.sort(a).flush(),
    "cumsum": lambda a: a.cumsum(0).flush(),
    "histogram": lambda a: np.histogram(a),
}


@pytest.fixture
def shell(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # IPython leaves its marks on the process.
    for name in ("ps1", "ps2", "ps3"):
        monkeypatch.setattr(sys, name, "", raising=False)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    yield InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("jedi", [True, False])
def test_tab_completion_decodes_nothing(jedi, shell, build, engine_only):
    array = build(sample((200, 200)), block_shape=(50, 50), tolerance=0.25)
    records = build(np.ones(9, [("speed", "f8"), ("spin", "i2")]))
    deferred = array * 2
    shell.push({"a": array, "records": records, "deferred": deferred})
    shell.Completer.use_jedi = jedi

    def completions(text):
        with provisionalcompleter():
            return " ".join(c.text for c in shell.Completer.completions(text, len(text)))

    with mock.patch.object(RamStore, "get", side_effect=RamStore.get, autospec=True) as load:
        for text in ("a.", "deferred.", "a.compr"):
            assert "compression_ratio" in completions(text)
        assert "speed" in completions("records['sp")
        for name in dir(array):
            getattr(array, name, None), getattr(deferred, name, None)
    assert not load.called and "Deferred" in deferred.info


def test_ipython_gets_text_and_html(shell):
    for shown in (ca.ones(3), ca.ones(3).info):
        bundle, _ = shell.display_formatter.format(shown)
        assert bundle == {"text/plain": repr(shown), "text/html": shown._repr_html_()}


@pytest.fixture
def many_tiles(engine_only, monkeypatch):
    monkeypatch.setattr("compressed_array.plan.tiles.TILE_BYTES", 2**10)
    monkeypatch.setattr("compressed_array.engine.grid.BLOCK_BYTES", 2**12)
    with ca.options(memory="768KiB", threads=1):
        yield sample((400, 300))


@pytest.mark.parametrize("name", LONG_OPERATIONS)
def test_a_bar_shows_only_at_a_prompt_and_once_it_is_long(name, many_tiles, monkeypatch, capsys):
    array = ca.CompressedArray(many_tiles, block_shape=(20, 20))

    def shows_bar(interactive, seconds):
        monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
        if not interactive:
            monkeypatch.delattr(sys, "ps1")
        monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", seconds)
        LONG_OPERATIONS[name](array)
        return "%|" in capsys.readouterr().err

    assert [shows_bar(True, 0), shows_bar(False, 0), shows_bar(True, 1e9)] == [True, False, False]


def test_without_tqdm_there_is_no_bar(many_tiles, monkeypatch, capsys):
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert ca.CompressedArray(many_tiles, block_shape=(20, 20)).max() == 9
    assert not capsys.readouterr().err


@pytest.fixture
def ctrl_c_at(monkeypatch):
    """`ctrl_c_at(n)` sends SIGINT at the main thread's nth read of blocks; it returns all reads."""
    load, handler = Storage.blocks, signal.signal(signal.SIGINT, signal.default_int_handler)

    def arm(n):
        reads, count = [], itertools.count(1)

        def counted(storage, indices, *rest):
            reads.extend(indices)
            if threading.current_thread() is threading.main_thread() and next(count) == n:
                signal.raise_signal(signal.SIGINT)
            return load(storage, indices, *rest)

        monkeypatch.setattr(Storage, "blocks", counted)
        return reads

    yield arm
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("name", LONG_OPERATIONS)
def test_ctrl_c_stops_early_and_leaves_the_array_usable(name, many_tiles, build, ctrl_c_at):
    array = build(many_tiles, block_shape=(20, 20))
    reads = ctrl_c_at(3)
    with pytest.raises(KeyboardInterrupt):
        LONG_OPERATIONS[name](array)
    assert len(reads) < 100
    LONG_OPERATIONS[name](array)
    array += 1
    array.clear_cache()
    np.testing.assert_array_equal(array, many_tiles + 1)


def test_ctrl_c_stops_the_other_threads_too(ctrl_c_at):
    array = ca.zeros((2**18, 2**19), block_shape=(256, 128))
    reads = ctrl_c_at(3)
    with ca.options(threads=4):
        with pytest.raises(KeyboardInterrupt):
            array += 1
        read = len(reads)
        assert (array[-2000:, -2000:] + 1).sum() == 2000**2
    assert all(index > 2**21 for index in reads[read:])
    assert np.isin(array[:10, :9999], [0, 1]).all()


def test_ctrl_c_stops_the_native_loop(monkeypatch):
    array, put = ca.zeros((2**14, 2**14), block_shape=(128, 128)), Coder.put

    def interrupted(coder, *arguments):
        put(coder, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, ca.options(threads=1):
        patch.setattr(Coder, "put", interrupted)
        with pytest.raises(KeyboardInterrupt):
            array += 1
    assert 1 < array.stats.encodes < 1000
    assert array.sum() == 0


def test_the_tour_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    tour = nbformat.read(TOUR, as_version=4)
    code = [cell for cell in tour.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code), "commit the tour without its outputs"
    nbclient.execute(tour, cwd=tmp_path)
    outputs = [output.get("data", {}) for cell in code for output in cell.outputs]
    assert any("<svg" in output.get("text/html", "") for output in outputs)
    assert any("image/png" in output for output in outputs)

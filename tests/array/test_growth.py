"""`append`, `resize` along the first axis, and `attrs`, in RAM and on flash."""

import copy
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import compressed_array as ca
from tests.flash.golden_cases import CASES, FOLDER

LAYOUTS = [
    {},
    {"codec": ca.Lossless},
    {"block_shape": (4, 3, 5)},
    {"block_shape": (4, 3, 5), "transposed": True},
    {"block_shape": (4, 3, 5), "cache_bytes": 0},
    {"block_length": 50},
    {"block_length": 50, "transposed": True},
    {"tolerance": 0.5},
]
VALUES = np.random.default_rng(0).integers(-99, 99, (90, 7, 6)).astype(float)


@pytest.fixture(params=["ram", "flash"])
def make(request, tmp_path):
    if request.param == "ram":
        return ca.CompressedArray
    return lambda values, **options: ca.MappedFlashArray.from_array(
        tmp_path / "a.ca", values, **options
    )


def settled(a):
    """Return the values that a new reader finds."""
    if not isinstance(a, ca.MappedFlashArray):
        return np.asarray(pickle.loads(pickle.dumps(a)))
    a.close()
    return np.asarray(ca.load(a.path))


@pytest.mark.parametrize("options", LAYOUTS, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_appends_resizes_and_writes_is_numpys(make, options, seed):
    rng = np.random.default_rng(seed)
    x = VALUES[: [0, 1, 9][seed]].copy()
    a, earlier = make(x, **options), []
    for _ in range(25):
        match rng.integers(7):
            case 0 | 1:
                a.append(new := VALUES[rng.integers(90)])
                x = np.concatenate([x, [new]])
            case 2:
                a.append(new := VALUES[: rng.integers(20)])
                x = np.concatenate([x, new])
            case 3:
                shape = (int(rng.integers(len(x) + 9)), 7, 6)
                a.resize(shape, refcheck=False)
                x.resize(shape, refcheck=False)
            case 4:
                a[-2:, 1] = x[-2:, 1] = 7
            case 5:
                a.flush()
            case 6:
                earlier += [(a.copy(), x.copy()), (a + 1, x + 1)]
        assert a.shape == x.shape
        np.testing.assert_array_equal(a[-3:], x[-3:])
    np.testing.assert_array_equal(settled(a), x)
    for got, expected in earlier:
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("options", LAYOUTS[:3], ids=str)
def test_views_stay_views_as_the_array_grows(make, options):
    a = make(VALUES[:5], **options)
    row, everything = a[4], a[...]
    a.append(a)
    a.append(a[-1] * 2)
    row[...] = 1
    a[0] = 2
    assert (a[4] == 1).all() and (everything[0] == 2).all() and len(everything) == 5
    np.testing.assert_array_equal(a[5:], [*VALUES[:5], 2 * VALUES[4]])
    with pytest.raises(ValueError, match="has views"):
        a.resize(2, 7, 6)
    with pytest.raises(ValueError, match="does not own"):
        everything.append(row)


@pytest.mark.parametrize("codec", [ca.Quantize, ca.ZFP, ca.SZ, ca.Multilevel])
@pytest.mark.parametrize("flushing", [False, True])
def test_appending_adds_no_loss_to_earlier_planes(make, codec, flushing):
    t, y, x = np.ogrid[:20, :24, :24]
    field = np.sin(t / 5 + y / 7) * np.cos(x / 6)
    options = {"codec": codec(tolerance=1e-2), "block_shape": (8, 24, 24)}
    a = make(field[:3], **options)
    for plane in field[3:]:
        a.append(plane)
        a.flush() if flushing else None
    assert a.compressed_nbytes < field.nbytes / 3
    assert np.abs(settled(a) - field).max() <= 1e-2


@pytest.mark.parametrize("start", [0, 40])
def test_appending_costs_what_is_added(make, start):
    plane = np.add.outer(np.arange(256), np.arange(512)).astype("u2")
    a = make(np.broadcast_to(plane, (start, 256, 512)), codec=ca.Lossless)
    before = a.stats.encodes
    for _ in range(64):
        a.append(plane)
    a.flush()
    assert (a.stats.encodes - before) * np.prod(a.block_shape) <= 3 * 64 * plane.size


def test_short_rows_get_blocks_of_many(make):
    a = make(np.zeros((0, 3)), codec=ca.Lossless)
    for n in range(200):
        a.append([n, 0, 1])
    assert a.block_shape == (200, 3)
    assert settled(a)[:, 0].tolist() == list(range(200))


def test_resize_adds_zeros_whatever_the_first_fill():
    a = ca.full((5, 4), 7, block_shape=(2, 2))
    a.resize(9, 4)
    assert a[:, 0].tolist() == [7] * 5 + [0] * 4


@pytest.mark.parametrize(
    ("values", "error"),
    [
        (np.ones((2, 3), "i2"), "shape"),
        (5, "shape"),
        ([0.5, 1], "int16"),
        ([1, 70_000], "int16"),
        (np.ma.masked_equal(np.int16([1, 2]), 1), "mask"),
    ],
)
def test_what_does_not_fit_is_refused(make, values, error):
    a = make(np.ones((3, 2), "i2"))
    with pytest.raises((TypeError, ValueError), match=error):
        a.append(values)
    assert settled(a).tolist() == [[1, 1]] * 3


@pytest.mark.parametrize("options", LAYOUTS, ids=str)
def test_an_append_that_fails_halfway_is_undone(make, options):
    class Failing:
        shape, dtype = (4000, 7, 6), np.dtype(float)

        def __getitem__(self, region):
            if region[0].stop > 3000:
                raise KeyboardInterrupt
            return np.ones(self.shape)[region]

    a = make(VALUES[:5], **options)
    a.append(VALUES[5])
    with pytest.raises(KeyboardInterrupt), ca.options(memory="1MiB"):
        a.append(Failing())
    a.append(VALUES[6])
    np.testing.assert_array_equal(settled(a), VALUES[:7])


def test_only_a_flush_commits_an_append(tmp_path):
    with ca.MappedFlashArray.from_array(tmp_path / "a.ca", VALUES, block_shape=(4, 1, 1)) as f:
        f.append(VALUES)
        shutil.copy(f.path, tmp_path / "crashed.ca")
    np.testing.assert_array_equal(ca.load(tmp_path / "crashed.ca"), VALUES)
    with ca.MappedFlashArray.open(f.path) as f, pytest.raises(ValueError, match="read-only"):
        f.append(VALUES)


@pytest.mark.parametrize("name", [name for name in CASES if name != "scalar"])
def test_files_of_format_1_can_be_appended_to(tmp_path, name):
    values, _, bound = CASES[name]
    with ca.MappedFlashArray.open(shutil.copy(FOLDER / f"{name}.ca", tmp_path), "r+") as f:
        f.append(values)
    got, expected = np.asarray(ca.load(f.path)), np.concatenate([values, values])
    if bound:
        np.testing.assert_allclose(got, expected, rtol=0, atol=bound)
    else:
        np.testing.assert_array_equal(got, expected)


ATTRIBUTES = {
    "spacing": [0.5, 0.1, np.inf],
    "affine": np.eye(3, dtype="f4"),
    "stage": {"at": (1, None), "gain": np.uint16(3), "id": b"\0\xff", "map": "é"},
}


def test_attributes_go_wherever_the_whole_array_does(make, tmp_path):
    a = make(VALUES)
    a.attrs.update(ATTRIBUTES)
    a.append(VALUES[0])
    ca.save(tmp_path / "saved.ca", a)
    twins = [
        a.copy(),
        copy.deepcopy(a),
        pickle.loads(pickle.dumps(a)),
        ca.load(tmp_path / "saved.ca"),
    ]
    for twin in [*twins, ca.asarray(a, block_shape=(2, 2, 2))]:
        assert repr(twin.attrs) == repr(ATTRIBUTES)
        twin.attrs["spacing"].clear()
    assert a.attrs["spacing"] and not (a + 1).attrs and not a[::2].copy().attrs


def test_attributes_are_committed_with_the_data(tmp_path):
    with ca.MappedFlashArray.create(tmp_path / "a.ca", 3) as f:
        f.attrs["history"] = ["made"]
        f.flush()
        f.attrs["history"].append("changed")
        shutil.copy(f.path, tmp_path / "crashed.ca")
    assert ca.load(tmp_path / "crashed.ca").attrs == {"history": ["made"]}
    with ca.MappedFlashArray.open(f.path) as f:
        assert f.attrs == {"history": ["made", "changed"]}
        with pytest.raises(ValueError, match="read-only"):
            f.attrs["a"] = 1


@pytest.mark.parametrize("value", [print, {1: 2}, np.array([None]), np.zeros(2**18), {3}])
def test_an_attribute_that_a_file_cannot_hold_is_refused_at_once(make, value):
    a = make(VALUES)
    with pytest.raises((TypeError, ValueError), match="attribute 'bad'"):
        a.attrs["bad"] = value
    assert not a.attrs


def test_a_spoiled_attribute_does_not_cost_the_data(tmp_path):
    f = ca.MappedFlashArray.create(tmp_path / "a.ca", 3)
    f.attrs["list"] = []
    f.attrs["list"].append(print)
    f[0] = 1
    with pytest.raises(TypeError, match="attribute 'list'"):
        f.close()
    assert ca.load(tmp_path / "a.ca").tolist() == [1, 0, 0]


@pytest.mark.parametrize("block_shape", [(1, 64, 64), (8, 32, 32)])
def test_another_thread_may_read_while_it_grows(make, block_shape):
    a = make(np.zeros((1, 64, 64)), block_shape=block_shape, codec=ca.Lossless)

    def watch():
        while (length := len(a)) < 120:
            # The last row may not have its values yet.
            np.testing.assert_array_equal(a[: length - 1, 9, 9], range(length - 1))

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        for number in range(1, 120):
            a.append(np.full((64, 64), float(number)))
        watching.result()

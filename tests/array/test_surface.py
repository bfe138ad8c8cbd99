"""The attributes and methods of ndarray, one expression each."""

import copy
import operator
import pickle

import numpy as np
import pytest

import compressed_array as ca
from tests.kit import assert_agree, assert_same, sample

READS = """
a.T; a.mT; a.real; a.imag; a.strides; a[::2, ::-1].strides; a.nbytes; a.itemsize; a.size; len(a)
a.transpose(1, 0, 2); a.transpose((0, 0, 1)); a.transpose(0, 1); a.swapaxes(0, 5); a.squeeze(0)
a.reshape(4, -1); a.reshape(7, -1); a.reshape(-1, -1); a.T.reshape(-1, copy=False); a.flatten('F')
a.T.ravel('K'); a.ravel('X'); a.diagonal(1, 2, 0); a.diagonal(0, 1, 1); a.copy('F').strides
a.astype('f4'); a.astype(str); a.astype('i1', casting='safe'); a.astype(object); a.astype('>i2')
a.astype(a.dtype, copy=False) is a; a.astype('f8', order='F').flags.f_contiguous
a.view('u1'); a.view('u1')[:, 1:, 3:9].view('i2'); a.T.view('u1'); a.view('V3'); a.view().shape
a.view('c16'); a.getfield('u1', 1); a.getfield('c16', 9); a.byteswap(); a.view(np.ndarray)
a.tolist(); a.tobytes(); a.tobytes('F'); a.T.tobytes('A'); bytes(a); a.item(); a.item(-3)
a.item(1, 2, 3); a.item((1, 2, 3)); a.item(99); a[0, 0, :1].item(); list(a); list(a[0, 0])
list(reversed(a)); list(a[0, 0, 0, ...]); len(a[0, 0, 0, ...]); 3 in a; 99 in a; hash(a)
bool(a); bool(a[0, 0, :1]); int(a[1, 1, 1, ...]); float(a); complex(a[1, 1, 1, ...])
operator.index(a[1, 1, 1, ...]); format(a[1, 1, 1, ...], '5'); format(a, '5'); str(a); f'{a}'
str(a[0, 0, 0, ...]); a.flat[5]; a.T.flat[-5]; a.T.flat[3:20:4]; a.T.flat[[[1], [7]]]; a.flat[99]
list(a.T.flat); np.asarray(a.T.flat); len(a.flat); a.flat.copy(); a.flat == 3; a.flat[...]
a.flags['C']; a.T.flags['F_CONTIGUOUS']; a.flags['x']; a[:1].flags.owndata; a[1:][1:].base is a
a.conj(); a.clip(-2, 3); a.clip(max=2); a.round(); a.compress([True, False], 0); a.device
a.sum(1); a.argsort(); a.take([1, 2]); a.nonzero(); a.repeat(2); a.trace(); a.cumsum()
a.std(ddof=1)
copy.copy(a); copy.deepcopy(a.T); pickle.loads(pickle.dumps(a[1:, ::2].copy(), 5))
pickle.loads(a.dumps()).tolist()
a == None; a == 'x'; a != 'x'; a == [1, 2]; divmod(a, 4); divmod(7, a); a ** 2; a ** 0.5; a ** -1
2 ** a; -a; +a; ~a; abs(a); a // 2; a % 3; a << 1; a & a; a < 2; [1, 2, 3, 4] - a; a + 1000; a + 'x'
np.ma.masked_less(np.arange(4), 1) + a; a * np.ma.masked_less(np.arange(4), 1); np.arange(3)[a > 0]
"""

WRITES = """
a.fill(3); a.fill([1, 2]); a.T.sort(); a.sort(0); a.put([1, 5], 7); a.byteswap(True); del a[0]
a.flat = [1, 2, 3]; a.T.flat[3:9] = [1, 2]; a.flat[4] = 1; a.T.flat[[1, 2]] = 5; a.real = 4
a.imag = 2
a.real[0] += 1; a.shape = (6, 4); a.T.shape = -1; a.view('u1')[0, 1, 1:6] = 0; a.setfield(1, 'u1')
a.view('u1').ravel()[1:-1].view('u2')[::3] = 0; a.reshape(-1)[3:20:2] = 5; a.diagonal()[0] = 1
setattr(a.flags, "writeable", False), a.__setitem__(0, 1)
a.setflags(write=False), a.__iadd__(a)
a[1:] = a[:-1]; a[...] = a[::-1, ::-1]; a += a[0]; a *= 2.5; a[a > 0] += 1; a[0] **= 2; a //= 2
a.resize(4, 6); a.resize(30, refcheck=False); a.resize(5, refcheck=False); a[0].resize(3)
np.copyto(a, a[::-1]); np.fill_diagonal(a[0], 1); np.place(a, a > 0, [1, 0])
np.add.at(a, [0, 0], 1)
"""


def split(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


NAMES = {"np": np, "copy": copy, "pickle": pickle, "operator": operator}


@pytest.mark.parametrize("dtype", ["f8", ">i2", "c8", "?"])
def test_reads(build, tiny, dtype):
    dense = sample((2, 3, 4), dtype)
    array = build(dense, block_shape=(1, 2, 3))
    for text in split(READS):
        print(text)
        assert_agree(lambda a, t=text: eval(t, NAMES, {"a": a}), [array], [dense], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f8", ">i2", "c8"])
def test_writes(tiny, dtype):
    for text in split(WRITES):
        print(text)
        dense = sample((2, 3, 4), dtype)
        array = ca.CompressedArray(dense, block_shape=(1, 2, 3))
        assert_agree(lambda a, t=text: exec(t, NAMES, {"a": a}), [array], [dense])
        assert_same(array, dense)


def test_every_public_attribute_is_there_but_raw_memory():
    missing = {name for name in dir(np.ndarray) if name[0] != "_"} - set(dir(ca.CompressedArray))
    removed_in_numpy_2 = {"itemset", "newbyteorder", "ptp", "tostring"}
    assert missing - removed_in_numpy_2 == {"ctypes", "data"}


RECORD = np.dtype([("x", "f4"), ("tag", "S3"), ("pair", "i2", (2,)), ("in", [("y", ">i8")])])


def test_record_fields_write_through(make, tiny):
    dense = np.zeros((3, 4), RECORD)
    array = make(dense, block_shape=(2, 3))
    for a in (array, dense):
        a["x"] = np.arange(4) / 3
        a["pair"][1:, ::2, 1] = 7
        a["in"]["y"][2] += 2**40
        a[0, 1]["tag"] = b"abc"
        a[0, 2]["pair"][0] = 5
        a[2, 2]["in"]["y"] = 1
        a[["x", "tag"]][1, 1] = (2.5, b"z")
        a[2, 3] = a[1, 1]
    assert_same(array, dense)
    assert_same(array == array[1, 1], dense == dense[1, 1])
    assert (repr(array[1, 1]), array[1, 1].dtype) == (repr(dense[1, 1]), RECORD)
    assert_agree(lambda a: a["none"], [array], [dense])


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[D]", "U5", "S2", "V4", "g", "G", "f2", ">c8", "u8"])
def test_every_fixed_size_dtype(make, dtype):
    dense = np.arange(12, dtype="i4").reshape(3, 4).astype(dtype)
    array = make(dense, block_shape=(2, 3))
    array[0], dense[0] = dense[2], dense[2]
    array.clear_cache()
    assert_same(array[::-1, [0, 3]], dense[::-1, [0, 3]], atol=make.atol * 2)


def test_asarray_of_a_part_is_read_only_and_array_is_a_copy():
    array = ca.ones(4)[1:]
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(array)[0] = 2
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(array, copy=False)
    np.array(array)[0] = 2
    assert array.tolist() == [1, 1, 1]


def test_views_of_lossy_bytes_are_read_only_but_complex_parts_are_not():
    array = ca.zeros(4, complex, tolerance=0.25)
    with pytest.raises(ValueError, match="read-only"):
        array.view("u8")[0] = 1
    array.imag = 0.6
    assert array.tolist() == [0.5j] * 4


def test_tofile_streams_the_same_bytes(tmp_path, tiny):
    dense = sample((9, 7))
    for separator in ("", ", "):
        dense.T.tofile(tmp_path / "theirs", separator)
        ca.CompressedArray(dense).T.tofile(tmp_path / "ours", separator)
        assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()

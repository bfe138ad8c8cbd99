"""Every function and ufunc that NumPy lets a duck array override gives NumPy's result."""

import io
import re
import warnings

import numpy as np
import pytest
from numpy.testing.overrides import get_overridable_numpy_ufuncs

import compressed_array as ca
from tests import kit
from tests.functions import function_table

pytestmark = pytest.mark.usefixtures("tiny")

RECORD = np.dtype([("key", "i4"), ("x", "f8")])


def arrays():
    """The arrays that samples refer to, by name."""
    matrix = np.random.default_rng(0).normal(size=(4, 4))
    return {
        "m": matrix,
        "spd": matrix @ matrix.T + np.eye(4),
        "v": np.array([3.0, 1.0, 4.0, 1.5]),
        "u": np.array([0.5, 1.0, 2.0, 4.0]),
        "cube": kit.sample((2, 2, 4)),
        "z": kit.sample((4, 4), "c16"),
        "gaps": np.where(matrix > 1, np.nan, matrix),
        "i": np.array([2, 0, 3, 2]),
        "ranks": matrix.argsort(),
        "bits": np.array([1, 200, 0, 7], "u1"),
        "mask": matrix > 0,
        "text": np.array(["ab c", "Hi\tyou", "%d", "12"]),
        "encoded": np.array([b"ab", b"c"]),
        "days": np.array(["2024-02-28", "2024-03-02"], "M8[D]"),
        "records": np.array([(2, 0.5), (1, 1.5), (3, 2.5)], RECORD),
        "others": np.array([(1, 7.0), (2, 8.0), (9, 9.0)], RECORD),
    }


# Arguments, and the functions that take them. `m` and the like are the arrays above.
SAMPLES = {
    "m": """all amax amin any argmax argmin argsort argwhere around array2string array_repr
        array_str atleast_1d atleast_2d atleast_3d average common_type copy corrcoef count_nonzero
        cov cumprod cumsum diag diag_indices_from diagflat diagonal diff ediff1d fix flatnonzero
        flip fliplr flipud gradient histogram histogram_bin_edges i0 iscomplexobj isneginf isposinf
        isrealobj matrix_transpose max mean median min min_scalar_type ndim nonzero ones_like poly
        prod ptp ravel result_type rot90 round shape sinc size sort squeeze std sum trace transpose
        trapezoid trapz tril tril_indices_from triu triu_indices_from unstack unwrap var zeros_like
        linalg.cond linalg.det linalg.diagonal linalg.eig linalg.eigvals linalg.inv
        linalg.matrix_norm linalg.matrix_rank linalg.matrix_transpose linalg.norm linalg.pinv
        linalg.qr linalg.slogdet linalg.svd linalg.svdvals linalg.trace linalg.vector_norm
        fft.fft fft.fft2 fft.fftn fft.fftshift fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ifftshift
        fft.ihfft fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn
        lib.scimath.arccos lib.scimath.arcsin lib.scimath.arctanh lib.scimath.log
        lib.scimath.log10 lib.scimath.log2 lib.scimath.sqrt""",
    "spd": "linalg.cholesky linalg.eigh linalg.eigvalsh",
    "z": "angle imag iscomplex isreal real real_if_close sort_complex",
    "gaps": """nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin
        nanprod nanstd nansum nanvar""",
    "v": "cumulative_prod cumulative_sum polyder polyint roots vander",
    "i": """bincount ix_ trim_zeros unique unique_all unique_counts unique_inverse""",
    "i[:1]": "unique_values",
    "bits": "packbits unpackbits",
    "cube[0]": "histogramdd",
    "m, spd": """allclose append array_equal array_equiv dot inner isclose kron may_share_memory
        shares_memory tensordot vdot linalg.lstsq linalg.matmul linalg.solve linalg.tensordot
        linalg.vecdot""",
    "v, u": """broadcast_arrays convolve correlate digitize histogram2d in1d intersect1d isin
        meshgrid outer polyadd polydiv polymul polysub polyval setdiff1d setxor1d union1d
        linalg.outer lib.scimath.logn lib.scimath.power""",
    "u, v": "searchsorted geomspace linspace logspace",
    "m[:, :3], spd[:, 1:]": "cross linalg.cross",
    "m, 2": """array_split delete full_like hsplit linalg.matrix_power pad repeat roll
        split tile vsplit""",
    "m, 1": "expand_dims rollaxis fill_diagonal",
    "m[:, :2], 1": "argpartition partition",
    "cube, 2": "dsplit",
    "m, 0.3": "percentile quantile",
    "gaps, 0.3": "nanpercentile nanquantile",
    "m, 0, 1": "clip moveaxis swapaxes insert",
    "m, (2, 8)": "reshape resize",
    "v, (3, 4)": "broadcast_to",
    "m, (2, 3)": "lib.stride_tricks.sliding_window_view",
    "m, 'f4'": "astype can_cast",
    "m, None, 'C', True, (0, 2)": "empty_like",
    "[m, spd],": "block column_stack concatenate dstack hstack stack vstack lexsort",
    "[m, spd, m]": "linalg.multi_dot",
    "m, v": "copyto linalg.tensorsolve",
    "m, ind=1": "linalg.tensorinv",
    "'ij,jk', m, spd": "einsum einsum_path",
    "np.sort, 0, m": "apply_along_axis",
    "np.sum, m, [0]": "apply_over_axes",
    "i, m": "choose compress",
    "mask, m": "extract",
    "mask, m, v": "where",
    "[mask], [m]": "select",
    "m, [mask], [np.cos, 1]": "piecewise",
    "m, mask, v": "place putmask",
    "m, i": "take",
    "m, i, v": "put",
    "m, ranks, 1": "take_along_axis",
    "m, ranks, spd, 1": "put_along_axis",
    "m, u, v": "interp",
    "u, v, 2": "polyfit",
    "(u, v), m": "polynomial.polynomial.polyvalnd",
    "u, v, m": "polynomial.polynomial.polygrid2d polynomial.polynomial.polyval2d",
    "i, (2, 2)": "unravel_index",
    "(i, i), (4, 4)": "ravel_multi_index",
    "days": "datetime_as_string is_busday",
    "days, days[::-1]": "busday_count",
    "days, 3, 'forward'": "busday_offset",
    "file, m": "save savetxt savez savez_compressed",
    "3, like=m": "arange array asanyarray asarray eye identity ones tri zeros",
    "m, like=m": "ascontiguousarray asfortranarray require",
    "0, like=m": "empty",
    "3, 1.5, like=m": "full",
    "bytes(16), like=m": "frombuffer",
    "np.__file__, 'u1', 8, like=m": "fromfile",
    "np.add, (2, 3), like=m": "fromfunction",
    "range(3), float, like=m": "fromiter",
    "'1 2', sep=' ', like=m": "fromstring",
    "['1 2', '3 4'], like=m": "genfromtxt loadtxt",
    "text": """strings.capitalize strings.encode strings.expandtabs strings.lower strings.swapcase
        strings.title strings.upper strings._rsplit strings._split strings._splitlines""",
    "encoded": "strings.decode",
    "text, 7": "strings.center strings.ljust strings.multiply strings.rjust strings.zfill",
    "text[2:3], 7": "strings.mod",
    "text, ' '": "strings.partition strings.rpartition",
    "text, 'a', 'zz'": "strings.replace",
    "text, {97: 'z'}": "strings.translate",
    "text, text[::-1]": """strings._join char.equal char.greater char.greater_equal char.less
        char.less_equal char.not_equal""",
    "records": "rf.repack_fields rf.structured_to_unstructured",
    "records, 'x'": "rf.drop_fields rf.rec_drop_fields",
    "records, 'y', v[:3]": "rf.append_fields rf.rec_append_fields",
    "records, others": "rf.assign_fields_by_name rf.recursive_fill_fields",
    "(records, others),": "rf.merge_arrays rf.stack_arrays",
    "'key', records, others": "rf.join_by rf.rec_join",
    "np.mean, records": "rf.apply_along_fields",
    "records, {'x': 'y'}": "rf.rename_fields",
    "records, [('x', 'f4')]": "rf.require_fields",
    "m[:2]": "rf.unstructured_to_structured",
    "records, 'key'": "rf.find_duplicates",
}
ARGUMENTS = {
    name.replace("rf.", "lib.recfunctions."): arguments
    for arguments, names in SAMPLES.items()
    for name in names.split()
}
# NumPy's own code needs a masked array.
ALWAYS_RAISING = {"lib.recfunctions.find_duplicates"}
FUNCTIONS = function_table.overridable()


def run(function, arguments, named):
    """Return the function's result, with what it wrote to a file if it takes one."""
    file = io.BytesIO()
    result = eval(f"function({arguments})", {"np": np, "function": function, "file": file} | named)
    if file.getvalue().startswith(b"PK"):  # a zip archive holds the time
        return list(np.load(io.BytesIO(file.getvalue())).values())
    return file.getvalue() or result


def compress(dense):
    return ca.CompressedArray(dense, block_shape=(3,) * dense.ndim, cache_bytes=0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    assert name in ARGUMENTS, f"add sample arguments for numpy.{name}"
    function, arguments = FUNCTIONS[name], ARGUMENTS[name]
    theirs = {key: x for key, x in arrays().items() if key in re.findall(r"\w+", arguments)}
    ours = {key: compress(dense) for key, dense in theirs.items()}
    if name not in ALWAYS_RAISING:
        with warnings.catch_warnings(action="ignore"):
            run(function, arguments, arrays())
    kit.assert_agree(
        run, (function, arguments, ours), (function, arguments, theirs), rtol=1e-9, atol=1e-12
    )
    for key in theirs:
        kit.assert_same(ours[key], theirs[key])


def operands_for(ufunc):
    """Yield lists of operands, of which the ufunc accepts at least one."""
    for dtype in ("f8", "i2", "u1", "?", "c8", "M8[s]"):
        yield [kit.sample((4, 4), dtype, seed) for seed in range(ufunc.nin)]
    text = arrays()["text"]
    yield [text] * ufunc.nin
    yield [text, text, np.zeros(4, int), np.full(4, 9)]


PUBLIC_UFUNCS = {u.__name__: u for u in get_overridable_numpy_ufuncs() if u.__name__[0] != "_"}


@pytest.mark.parametrize("name", sorted(PUBLIC_UFUNCS))
def test_ufunc(name):
    ufunc, accepted = PUBLIC_UFUNCS[name], 0
    for operands in operands_for(ufunc):
        _, expected = kit.assert_agree(ufunc, map(compress, operands), operands)
        accepted += expected is not None
    assert accepted


@pytest.mark.parametrize(
    "name", [name for name in np.strings.__all__ if f"strings.{name}" not in FUNCTIONS]
)
def test_string_functions_that_wrap_private_ufuncs(name):
    text = arrays()["text"]
    for rest in ([], ["a"], [1]):
        kit.assert_agree(getattr(np.strings, name), [compress(text), *rest], [text, *rest])


@pytest.mark.skipif(
    not function_table.PAGE.read_text().count(function_table.RELEASE),
    reason="the table lists the functions of another NumPy release",
)
def test_the_table_in_the_docs_is_current():
    assert function_table.PAGE.read_text() == function_table.render(), (
        "run `python -m tests.functions.function_table`"
    )

"""What a matrix product costs in compressor calls, time and memory: predicted, and measured."""

import dataclasses
import time
from typing import Any, NamedTuple

from ...array.array import CompressedArray
from ...array.results import option_codec
from ...array.statements import Scope, present_scope
from ...engine.storage import Storage
from ...kernels.matmul.product import regions_read
from ...outofcore.tune.matmul import MatmulPlan
from .contracting import Product
from .matmul import Schedule, Size, budget, check_settings, choose_plan, matrix_product, multiply
from .operands import new_compressed, whole_block_shape
from .rowwise import multiply_rowwise, rowwise_counts, storages_of


class PerMatrix(NamedTuple):
    """A figure for each matrix of ``c = a @ b``."""

    a: int
    b: int
    c: int


class MatmulCounts(NamedTuple):
    """The blocks of each matrix that go through its codec."""

    encodes: PerMatrix
    decodes: PerMatrix


@dataclasses.dataclass(frozen=True)
class MatmulProfile:
    """One measured product, in the terms of Platt and Calhoun.

    Attributes
    ----------
    result : CompressedArray
    counts : MatmulCounts
        ``encodes`` and ``decodes``, each with the fields ``a``, ``b`` and ``c``.
    seconds : float
        R, the time that the product took.
    encode_seconds, decode_seconds : float
        The sum of O: time in the codecs, as a mean over the threads.
    kernel_seconds : float
        K, the rest of R.
    compressed_bytes, decoded_bytes : PerMatrix
        C, with headers and block table, and DB: the peak of the cache, or else one block.
    scratch_bytes : int
        The kernel's own tiles and buffers, which the in-line ratio leaves out.
    inline_compression_ratio : float
        U / (C + DB), over the three arrays.
    """

    result: CompressedArray
    counts: MatmulCounts
    seconds: float
    kernel_seconds: float
    encode_seconds: float
    decode_seconds: float
    compressed_bytes: PerMatrix
    decoded_bytes: PerMatrix
    scratch_bytes: int
    inline_compression_ratio: float


def _prepared(
    a: Any, b: Any, out: Any, memory: Size, plan: MatmulPlan | None, schedule: Schedule
) -> tuple[Product, MatmulPlan | None, list[Storage]]:
    """Return a product that has a result, its plan unless it is rowwise, and its arrays' blocks."""
    for array in (a, b) if out is None else (a, b, out):
        if not (isinstance(array, CompressedArray) and array.ndim and array._is_whole()):
            raise ValueError("costs are counted on whole compressed arrays, and not on views")
        present_scope().enter_context(array._buffer.exclusive())  # so that it stays in its blocks
        array._buffer.stored()
    product = matrix_product(a, b, out)
    if schedule == "rowwise":
        return product, None, storages_of(product)
    plan = choose_plan(product, memory, plan)
    if out is None:
        tile = tuple([plan.block_shape[loop] for loop in product.nest.result])
        out = new_compressed(
            product.nest.result_shape, product.dtype, tile, option_codec(product.dtype)
        )
        present_scope().enter_context(out._buffer.exclusive())
        product = matrix_product(a, b, out)
    return product, plan, [array._buffer.stored() for array in (a, b, out)]


def _tiled_counts(
    product: Product, plan: MatmulPlan, storages: list[Storage]
) -> list[tuple[int, int]]:
    nest, tile, result = product.nest, (*plan.block_shape, plan.time_block), storages[2]
    if result.grid.count and product.out_unit != whole_block_shape(result.grid):
        raise ValueError("tiles this small cut the runs of out, so its counts depend on timing")
    if any(storage is result for storage in storages[:2]):
        raise ValueError("counts are predicted for an out that is not an operand")
    in_one_tile = nest.count(range(len(tile)), tile) == 1
    counts = []
    for number, (operand, storage) in enumerate(zip(product.operands, storages, strict=False)):
        cached = storage.cache.entries
        dirty = {index for index, entry in cached.items() if entry.dirty}
        decoded = {index for index, _ in storage.store.sizes()} | dirty
        if in_one_tile:
            decoded, dirty = decoded - cached.keys(), set()
        regions = regions_read(
            nest,
            number,
            operand.unit,
            product.dtype,
            tile,
            plan.method,
            plan.held_bytes,
            plan.threads,
        )
        touched = (touch[0] for region in regions for touch in storage.grid.touches(region))
        counts.append((len(dirty), sum(index in decoded for index in touched)))
    counts.append((result.grid.count, 0))
    if storages[0] is storages[1]:  # one array, so one set of counters
        counts[:2] = [(counts[0][0], counts[0][1] + counts[1][1])] * 2
    return counts


def _as_counts(pairs: list[tuple[int, int]]) -> MatmulCounts:
    return MatmulCounts(*(PerMatrix(*column) for column in zip(*pairs, strict=True)))


def predict_matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    memory: Size = None,
    plan: MatmulPlan | None = None,
    schedule: Schedule = "tiled",
) -> MatmulCounts:
    """Return the compressor calls that `profile_matmul` would count now, without decoding a block.

    Parameters
    ----------
    a, b, out : CompressedArray
        Whole arrays, not views. Only their layouts and caches matter.
    memory, plan, schedule
        As for `matmul`.

    Returns
    -------
    MatmulCounts
        ``encodes`` and ``decodes``, each with the fields ``a``, ``b`` and ``c``.

    Examples
    --------
    >>> rows = {"block_shape": (1, 100), "cache_bytes": 800}
    >>> a, b = (ca.CompressedArray(np.eye(100), **rows) for _ in range(2))
    >>> counts = ca.predict_matmul(a, b, schedule="rowwise")
    >>> counts.encodes.c, counts.decodes.a, counts.decodes.b
    (100, 100, 1000000)
    """
    check_settings(memory, plan, schedule)
    with budget(memory), Scope(a, b, is_direct=True):
        product, plan, storages = _prepared(a, b, out, memory, plan, schedule)
    return _as_counts(_tiled_counts(product, plan, storages) if plan else rowwise_counts(product))


def profile_matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    memory: Size = None,
    plan: MatmulPlan | None = None,
    schedule: Schedule = "tiled",
) -> MatmulProfile:
    """Run `matmul`, and return its result with its compressor calls, time and memory.

    Parameters
    ----------
    a, b, out : CompressedArray
        Whole arrays, not views. Their ``stats`` are reset first.
    memory, plan, schedule
        As for `matmul`.

    Returns
    -------
    MatmulProfile
        With ``result``, ``counts``, the time split ``seconds = kernel_seconds + encode_seconds +
        decode_seconds``, ``compressed_bytes`` and ``decoded_bytes`` for each matrix,
        ``scratch_bytes``, and the ``inline_compression_ratio`` of the three arrays together.

    Examples
    --------
    >>> a, b = (ca.CompressedArray(np.eye(100), block_shape=(50, 50)) for _ in range(2))
    >>> ca.profile_matmul(a, b).counts.decodes
    PerMatrix(a=4, b=4, c=0)
    """
    check_settings(memory, plan, schedule)
    with budget(memory), Scope(a, b, is_direct=True):
        product, plan, storages = _prepared(a, b, out, memory, plan, schedule)
        for storage in storages:
            storage.stats.reset()
            storage.stats.peak_decoded_bytes = storage.cache.nbytes
        start = time.perf_counter()
        result = multiply(product, plan) if plan else multiply_rowwise(product)
        storages[2].write_back()
        seconds = time.perf_counter() - start
    counts = _as_counts([(x.stats.encodes, x.stats.decodes) for x in storages])
    distinct = {id(x.stats): x for x in reversed(storages)}.values()
    threads = plan.threads if plan else 1
    encoding = sum(x.stats.encode_seconds for x in distinct) / threads
    decoding = sum(x.stats.decode_seconds for x in distinct) / threads
    for storage in distinct:
        storage.write_back()
    held = sum(x.store.nbytes + x.peak_decoded_bytes for x in distinct)
    two_lines = 2 * a.shape[-1] * product.dtype.itemsize
    return MatmulProfile(
        result=result,
        counts=counts,
        seconds=seconds,
        kernel_seconds=seconds - encoding - decoding,
        encode_seconds=encoding,
        decode_seconds=decoding,
        compressed_bytes=PerMatrix(*(x.store.nbytes for x in storages)),
        decoded_bytes=PerMatrix(*(x.peak_decoded_bytes for x in storages)),
        scratch_bytes=plan.memory_bytes if plan else two_lines,
        inline_compression_ratio=sum(x.nbytes for x in distinct) / held,
    )

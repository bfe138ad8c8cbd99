"""`einsum`."""

import collections
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...array.array import CompressedArray
from ..table import implements
from .numpy_names import (
    Labels,
    are_numbers,
    as_array,
    is_compressed,
    label_lengths,
    probe,
    sum_over_labels,
)
from .operands import check_out

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's sublists


def _with_subscripts(arguments: Sequence[Any]) -> tuple[str, list[Any]]:
    """Return the subscripts and the operands, from either form of call."""
    if isinstance(arguments[0], str | bytes):
        text = arguments[0] if isinstance(arguments[0], str) else arguments[0].decode()
        return text, [as_array(operand) for operand in arguments[1:]]
    paired = len(arguments) // 2 * 2
    arrays = [as_array(operand) for operand in arguments[:paired:2]]
    sublists = [*arguments[1:paired:2], *arguments[paired:]]
    pairs = zip(map(probe, arrays), sublists, strict=False)
    np.einsum(*(item for pair in pairs for item in pair), *arguments[paired:])
    terms = ["".join("..." if k is ... else _LETTERS[k] for k in sublist) for sublist in sublists]
    return "->".join([",".join(terms[: len(arrays)]), *terms[len(arrays) :]]), arrays


def parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Return the labels of valid subscripts. Axes in an ellipsis are numbered back from -1."""

    def labels_of(term: str, rank: int) -> list[Hashable]:
        before, dots, after = term.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    labels: list[Labels] = [
        labels_of(term, rank) for term, rank in zip(inputs.split(","), ranks, strict=True)
    ]
    if not arrow:
        uses = collections.Counter(filter(str.isalpha, inputs))
        result = "..." + "".join(sorted(letter for letter, count in uses.items() if count == 1))
    stack = max(sum(isinstance(name, int) for name in names) for names in labels)
    return labels, labels_of(result, stack + len(result.replace("...", "")))


def _rearranged(array: CompressedArray, labels: Labels, output: Labels) -> CompressedArray:
    """Return the writable view of transposed axes and diagonals that NumPy does."""
    lengths = label_lengths([array], [labels])
    axes = list(zip(labels, array.strides, strict=True))
    strides = tuple([sum(stride for name, stride in axes if name == kept) for kept in output])
    shape = tuple([lengths[name] for name in output])
    return array._view(array._layout._replace(shape=shape, strides=strides))


def _next_pair(arrays: Sequence[Any], labels: Sequence[Labels], output: Labels) -> list[int]:
    """Return the two operands that NumPy's greedy search would contract first."""
    numbers = {name: k for k, name in enumerate(label_lengths(arrays, labels))}
    arguments: list[Any] = []
    for array, names in zip(arrays, labels, strict=True):
        arguments += np.broadcast_to(0, array.shape), [numbers[name] for name in names]
    kept = [numbers[name] for name in output]
    path, _ = np.einsum_path(*arguments, kept, optimize=("greedy", 2**62))
    return sorted(path[1][:2], reverse=True) if len(path[1]) > 1 else [1, 0]


@implements(np.einsum)
def einsum(*arguments: Any, out: Any = None, optimize: Any = False, **keywords: Any) -> Any:
    subscripts, arrays = _with_subscripts(arguments)
    if not are_numbers(*arrays):
        return NotImplemented
    probes = [probe(array) for array in arrays]
    if out is not None:
        check_out(out)
        np.einsum(subscripts, *probes, out=probe(out), **keywords)
    # Unlike a ufunc, einsum lets `out` widen the dtype that it computes in.
    types = [array.dtype for array in (arrays if out is None else [*arrays, out])]
    np.einsum(subscripts, *probes, **keywords)
    given = keywords.get("dtype")
    dtype = (np.result_type(*types) if given is None else np.dtype(given)).newbyteorder("=")
    if dtype.kind not in "biufc":
        return NotImplemented
    labels, output = parse(subscripts, [array.ndim for array in arrays])
    if len(arrays) == 1 and out is None and set(labels[0]) == set(output):
        view = _rearranged(arrays[0], labels[0], output)
        return view if output else view[()]
    compressed = is_compressed(labels, output)
    while len(arrays) > 2:
        chosen = _next_pair(arrays, labels, output)
        pair, names = [arrays.pop(k) for k in chosen], [labels.pop(k) for k in chosen]
        needed = {name for other in (*labels, output) for name in other}
        kept = [name for name in dict.fromkeys([*names[0], *names[1]]) if name in needed]
        arrays.append(as_array(sum_over_labels(pair, names, kept, dtype)))
        labels.append(kept)
    kind = None if compressed == is_compressed(labels, output) else compressed
    return sum_over_labels(arrays, labels, output, dtype, out, compressed=kind)

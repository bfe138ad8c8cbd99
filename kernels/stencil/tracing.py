"""Records what a rule's function does to stand-ins for its fields, with NumPy's type rules."""

import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import complexes

_MOST_BRANCHES = 10
_WHOLE_POWERS = range(3, 100)  # NumPy takes these of complex values by multiplying
_BOOL = np.dtype(bool)
_ALLOWED = "operators, if, min, max, ufuncs and their twins in math, np.where, select and clip"


class Instruction(NamedTuple):
    """A ufunc, "where", "fma" or "cast" of earlier real results, by their numbers.

    The operands of "load" are a part and its offsets; that of "constant" is a slot.
    """

    name: str
    dtype: np.dtype[Any]
    operands: tuple[int, ...]


def real_parts(dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
    """Return the dtypes in which an array is computed: two for a complex one."""
    native = dtype.newbyteorder("=")
    return [np.finfo(native).dtype] * 2 if dtype.kind == "c" else [native]


class Recording:
    """The instructions so far, each held once, and the way to take at each `if`.

    The parts of all the arrays of `dtypes` are numbered in one sequence.
    """

    def __init__(self, ndim: int, dtypes: Sequence[np.dtype[Any]]) -> None:
        self.dtypes = dtypes
        self.radius = [0] * ndim
        self.instructions: dict[Instruction, int] = {}
        self.constants: dict[bytes, int] = {}
        self.decided: dict[int, bool] = {}

    def emit(self, name: str, dtype: np.dtype[Any], *operands: int) -> "Value":
        if not supports(dtype):
            raise TypeError(f"a stencil's rule cannot compute in {dtype}")
        instruction = Instruction(name, dtype, operands)
        return Value(self, self.instructions.setdefault(instruction, len(self.instructions)), dtype)

    def joined(self, parts: Sequence["Value"]) -> "Value":
        """Return the value of one real part, or of a real and an imaginary one."""
        if len(parts) == 1:
            return parts[0]
        return Value(self, -1, np.result_type(parts[0].dtype, 1j), parts)

    def load(self, array: int, offsets: tuple[int, ...]) -> "Value":
        self.radius = [max(r, abs(offset)) for r, offset in zip(self.radius, offsets, strict=True)]
        first = sum(len(real_parts(dtype)) for dtype in self.dtypes[:array])
        parts = enumerate(real_parts(self.dtypes[array]), first)
        return self.joined([self.emit("load", dtype, part, *offsets) for part, dtype in parts])

    def cast(self, value: Any, dtype: np.dtype[Any]) -> "Value":
        if isinstance(value, Value) and value.dtype == dtype:
            return value
        is_complex = np.dtype(_type_of(value)).kind == "c"
        if dtype.kind == "c":
            parts = (value.real, value.imag) if is_complex else (value, 0)
            return self.joined(list(map(self.cast, parts, real_parts(dtype))))
        if isinstance(value, Value) and dtype == _BOOL:
            return self.apply(np.not_equal, value, 0)
        if is_complex:
            raise TypeError(
                f"a stencil's rule gives a complex value where {dtype} needs one real number; "
                "take its .real, or make the field complex"
            )
        if isinstance(value, Value):
            return self.emit("cast", dtype, value.number)
        slot = np.asarray(value, dtype).tobytes().ljust(8, b"\0")
        return self.emit("constant", dtype, self.constants.setdefault(slot, len(self.constants)))

    def apply(self, ufunc: np.ufunc, *inputs: Any) -> "Value":
        *operand_types, dtype = ufunc.resolve_dtypes((*map(_type_of, inputs), None))
        operands = list(map(self.cast, inputs, operand_types))
        if operand_types[0].kind != "c":
            return self.emit(ufunc.__name__, dtype, *(operand.number for operand in operands))
        if ufunc.__name__ not in complexes.UFUNCS:
            raise TypeError(
                f"a stencil's rule cannot use {ufunc.__name__} on complex values; it may use "
                f"{', '.join(complexes.UFUNCS)}, whole powers, .real and .imag"
            )
        result = complexes.UFUNCS[ufunc.__name__](*(operand.parts for operand in operands))
        return self.joined(result if dtype.kind == "c" else [result])

    def where(self, condition: Any, *choices: Any) -> "Value":
        dtype = np.result_type(*(getattr(choice, "dtype", choice) for choice in choices))
        chosen = self.cast(condition, _BOOL).number
        pairs = zip(*(self.cast(choice, dtype).parts for choice in choices), strict=True)
        return self.joined(
            [self.emit("where", a.dtype, chosen, a.number, b.number) for a, b in pairs]
        )


def supports(dtype: np.dtype[Any]) -> bool:
    """Return whether a rule can compute with `dtype`."""
    return dtype.kind in "biu" or dtype.char in "fdFD"


def _type_of(value: Any) -> Any:
    """Return what `resolve_dtypes` takes: a dtype, or the type of a weak Python scalar."""
    if isinstance(value, Value):
        return value.dtype
    if type(value) in (int, float, complex):
        return type(value)
    if isinstance(value, _Field):
        value.refuse_bare_use()
    if (number := np.asarray(value)).ndim or number.dtype.kind not in "biufc":
        raise TypeError(
            f"a stencil's rule must compute one real number, or a complex one, but met "
            f"{value!r:.60}; pass arrays as coefficients"
        )
    return number.dtype


class _UndecidedError(BaseException):
    """Raised through the rule at an `if` whose way has not been chosen yet."""


class Value(NDArrayOperatorsMixin):
    """The result of one instruction or, if complex, of two."""

    def __init__(
        self, recording: Recording, number: int, dtype: np.dtype[Any], pair: Sequence["Value"] = ()
    ) -> None:
        self.recording, self.number, self.dtype, self._pair = recording, number, dtype, pair

    @property
    def parts(self) -> Sequence["Value"]:
        return self._pair or [self]

    @property
    def real(self) -> "Value":
        return self.parts[0]

    @property
    def imag(self) -> "Value":
        return self._pair[1] if self._pair else self.recording.cast(0, self.dtype)

    def conjugate(self) -> "Value":
        return self.recording.apply(np.conjugate, self) if self._pair else self

    conj = conjugate

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout > 1 or ufunc.signature:
            raise TypeError(f"a stencil's rule can only call {ufunc.__name__} plainly, on numbers")
        if getattr(np, ufunc.__name__, None) is not ufunc:
            raise TypeError(f"a stencil's rule cannot use {ufunc.__name__}; it may use {_ALLOWED}")
        if ufunc is np.power and self.dtype.kind in "fc" and type(inputs[1]) in (int, float):
            # NumPy's own shortcuts, which round differently from pow.
            shortcuts: dict[float, np.ufunc] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
            if inputs[1] in shortcuts:
                return self.recording.apply(shortcuts[inputs[1]], self)
            if self._pair and inputs[1] in _WHOLE_POWERS:
                return self.recording.joined(
                    complexes.power((self.real, self.imag), int(inputs[1]))
                )
        if ufunc is np.heaviside:  # which Numba lacks
            dtype = ufunc.resolve_dtypes((*map(_type_of, inputs), None))[-1]
            x, at_zero = (self.recording.cast(value, dtype) for value in inputs)
            return _select(self.recording, [x > 0, x < 0, x == 0], [1, 0, at_zero], x)
        return self.recording.apply(ufunc, *inputs)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            return self.recording.where(*arguments)
        if function in (np.real, np.imag):
            return getattr(self, function.__name__)
        if function is np.angle and len(arguments) == 1 and not options:
            return self.recording.apply(np.arctan2, self.imag, self.real)
        if function is np.select:
            return _select(self.recording, *arguments, **options)
        if function is np.clip and len(arguments) == 3 and not options:
            value, low, high = arguments
            value = value if low is None else np.maximum(value, low)
            return value if high is None else np.minimum(value, high)
        raise TypeError(f"a stencil's rule cannot use np.{function.__name__}; use {_ALLOWED}")

    def astype(self, dtype: Any) -> "Value":
        return self.recording.cast(self, np.dtype(dtype))

    def __bool__(self) -> bool:
        condition = self.astype(bool)
        if condition.number not in self.recording.decided:
            raise _UndecidedError(condition)
        return self.recording.decided[condition.number]

    def __float__(self) -> NoReturn:
        raise TypeError(f"a stencil's rule cannot convert a field's value; it may use {_ALLOWED}")

    __index__ = __float__

    def __round__(self, digits: int | None = None) -> "Value":
        if digits:
            raise TypeError("a stencil's rule can only round to whole numbers")
        return self.recording.apply(np.rint, self) if self.dtype.kind == "f" else self


def _select(recording: Recording, condlist: Any, choicelist: Any, default: Any = 0) -> Value:
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (*choicelist, default)))
    chosen = recording.cast(default, dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = recording.where(condition, recording.cast(choice, dtype), chosen)
    return chosen


# Without in-place operators, `total += u[1]` rebinds the name, as it does for a number.
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(Value, f"__i{_name}__", getattr(Value, f"__{_name}__"))


class _Field(NDArrayOperatorsMixin):
    """A parameter of the rule."""

    def __init__(self, recording: Recording, number: int) -> None:
        self.recording, self.number = recording, number

    def __getitem__(self, key: Any) -> Value:
        offsets = key if isinstance(key, tuple) else (key,)
        if len(offsets) != (ndim := len(self.recording.radius)):
            raise ValueError(f"the field has {ndim} dimensions, but the rule uses offset {key!r}")
        try:
            return self.recording.load(self.number, tuple(map(operator.index, offsets)))
        except TypeError:
            raise TypeError("a rule's offsets must be integers that depend on no field") from None

    def refuse_bare_use(self, *_: Any, **__: Any) -> NoReturn:
        centre = ", ".join("0" * len(self.recording.radius))
        raise TypeError(f"a rule must index each of its fields by offset, as in u[{centre}]")

    __array_ufunc__ = __iter__ = __bool__ = refuse_bare_use


def trace(function: Callable[..., Any], recording: Recording, fields: int) -> list[Value]:
    """Call `function` once for each way through its branches, and join each field's results."""
    parameters = [_Field(recording, number) for number in range(len(recording.dtypes))]
    _check_parameters(function, fields, len(parameters) - fields)
    function = _traceable(function, {})

    def call() -> list[Value]:
        returned = function(*parameters)
        values = returned if isinstance(returned, tuple | list) else [returned]
        if len(values) != fields:
            raise ValueError(
                f"the rule must return one value for each of the {fields} fields, not {len(values)}"
            )
        centre = (0,) * len(recording.radius)
        values = [value[centre] if isinstance(value, _Field) else value for value in values]
        return list(map(recording.cast, values, recording.dtypes))

    def explore(decided: dict[int, bool]) -> list[Value]:
        recording.decided = decided
        try:
            return call()
        except _UndecidedError as fork:
            (condition,) = fork.args
        if len(decided) == _MOST_BRANCHES:
            raise ValueError(
                f"the rule takes more than {_MOST_BRANCHES} branches in a row on its fields' "
                "values; write them with np.where"
            )
        ways = [explore(decided | {condition.number: way}) for way in (True, False)]
        return [recording.where(condition, *pair) for pair in zip(*ways, strict=True)]

    results, recorded = explore({}), len(recording.instructions)
    explore({})
    if len(recording.instructions) > recorded:
        raise ValueError(
            "the rule computes something else each time it is called, as with random numbers, but "
            "it is not called for each cell and step; pass such values as coefficients or sources"
        )
    return results


def _check_parameters(function: Callable[..., Any], fields: int, coefficients: int) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(fields + coefficients))
    except ValueError:  # it has no signature, so the call will tell
        pass
    except TypeError as error:
        own = "u" if fields == 1 else f"each of the {fields} fields"
        raise TypeError(
            f"the rule needs one parameter for {own} and one for each of the {coefficients} "
            f"coefficients given ({error})"
        ) from None


def _extreme(builtin: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Return `min` or `max` with the same results, NaN included, but without a branch."""

    def choose(*arguments: Any, **options: Any) -> Any:
        values = arguments if len(arguments) != 1 else list(arguments[0])
        traced = [value for value in values if isinstance(value, Value)]
        if options or not traced:
            return builtin(values, **options)
        where = traced[0].recording.where
        return functools.reduce(lambda best, new: where(beats(new, best), new, best), values)

    return choose


def _math_function(name: str) -> Any:
    original = getattr(math, name)
    ufunc = getattr(np, name, None)
    # math.remainder rounds the quotient; NumPy's floors it.
    if not isinstance(ufunc, np.ufunc) or name == "remainder":
        return original
    return lambda *values: (ufunc if Value in map(type, values) else original)(*values)


_MATH = {name: _math_function(name) for name in dir(math) if not name.startswith("_")}
_EXTREMES = {"min": _extreme(min, operator.lt), "max": _extreme(max, operator.gt)}


def _traceable(thing: Any, seen: dict[int, Any]) -> Any:
    """Return `thing`, or a twin in which `math`, `min` and `max` accept traced values."""
    if thing is math:
        return types.SimpleNamespace(**_MATH)
    if isinstance(thing, types.BuiltinFunctionType) and thing.__self__ is math:
        return _MATH[thing.__name__]
    if type(thing).__module__.startswith("numba."):
        thing = getattr(thing, "py_func", thing)
    if not isinstance(thing, types.FunctionType):
        return thing
    if id(thing) not in seen:
        scope = _EXTREMES | thing.__globals__
        cells = [types.CellType() for _ in thing.__closure__ or ()]
        twin = types.FunctionType(thing.__code__, scope, None, thing.__defaults__, tuple(cells))
        twin.__kwdefaults__ = thing.__kwdefaults__
        vars(twin).update(vars(thing))
        seen[id(thing)] = twin
        for name in _names_in(thing.__code__) & thing.__globals__.keys():
            scope[name] = _traceable(scope[name], seen)
        for cell, original in zip(cells, thing.__closure__ or (), strict=True):
            if original != types.CellType():
                cell.cell_contents = _traceable(original.cell_contents, seen)
    return seen[id(thing)]


def _names_in(code: types.CodeType) -> set[str]:
    nested = (_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*nested)

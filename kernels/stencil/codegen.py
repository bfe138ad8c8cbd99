"""Compiles a rule into a function that takes one step on a box of rows.

The loop is written in whole cache lines through Numba's code generator: its stores are aligned,
a row's ends are masked rather than done by a scalar loop, and nothing is fused or reordered.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .rule import Program
from .schedule import LINE_BYTES, in_three_axes
from .tracing import Instruction

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_MOST_PAIRED = 128  # instructions; longer rules wait for arithmetic, and compile slowly
_OPERATORS = {
    "f": {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"},
    "i": {"add": "add", "subtract": "sub", "multiply": "mul"},
    "b": {"bitwise_and": "and_", "logical_and": "and_", "bitwise_or": "or_", "logical_or": "or_"},
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_COMPARISONS |= {"equal": "==", "not_equal": "!="}
_INTRINSICS = {"sqrt": "sqrt", "absolute": "fabs", "fabs": "fabs", "floor": "floor", "ceil": "ceil"}


@functools.cache
def compile_box(program: Program) -> Any:
    """Return the C function `box(planes, rows, frame, hints, z0, z1, y0, y1, x0, x1)`.

    The first four are addresses of int64 tables. `planes[z]` has the address of plane z in each
    field and then in the target; `rows[y]` is a row's offset in elements. A negative entry in
    either stands for a row of `cval`. `frame` has the address of the constants, that of each
    field's row of `cval`, the number of ghost cells in a row, then each one's place and source.
    `hints` has a count, a stride in bytes, and that many addresses: while a row is computed, the
    next of them is prefetched, a stride for each line.
    """
    signature = numba.void(*[numba.int64] * 10)

    @intrinsic  # type: ignore[untyped-decorator]
    def body(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            _Box(program, context, builder).emit(*cgutils.unpack_tuple(builder, values[0]))

        return numba.void(arguments), generate

    def box(a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int, j: int) -> None:
        body((a, b, c, d, e, f, g, h, i, j))

    try:
        return numba.cfunc(signature, error_model="numpy")(box)
    except numba.core.errors.NumbaError as error:
        raise TypeError("the rule uses a function that Numba cannot compile") from error


class _Box:
    """Writes the function's LLVM code."""

    def __init__(self, program: Program, context: Any, builder: Any) -> None:
        self.program, self.context, self.builder = program, context, builder
        self.dtype = program.dtypes[0]
        self.lanes = LINE_BYTES // self.dtype.itemsize

    def emit(self, planes: Any, rows: Any, frame: Any, hints: Any, *bounds: Any) -> None:
        b, fields = self.builder, len(self.program.dtypes)
        z0, z1, y0, y1, x0, x1 = bounds
        self.constants = {
            number: self.splat(self.read(self.entry(frame, 0), step.dtype, step.operands[0]))
            for number, step in enumerate(self.program.instructions)
            if step.name == "constant"
        }
        outside = [self.entry(frame, 1 + field) for field in range(fields)]
        loads = [step.operands for step in self.program.instructions if step.name == "load"]
        offsets = [(load[0], *in_three_axes(load[1:], 0)[:2]) for load in loads]
        hinted, stride = self.entry(hints, 0), self.entry(hints, 1)

        def hint(number: Any) -> tuple[Any, Any]:
            left = b.icmp_signed("<", number, hinted)
            address = self.entry(hints, 2, b.select(left, number, hinted))
            return b.select(left, address, hints), b.select(left, stride, _INDEX(0))

        def emit_planes(z: Any, depth: int) -> None:
            first = b.mul(z, _INDEX(fields + 1))
            needed = dict.fromkeys((f, dz + k, dy) for k in range(depth) for f, dz, dy in offsets)
            plane = {
                (f, dz): self.entry(planes, dz * (fields + 1) + f, first)
                for f, dz, _ in [*needed, *((fields, k, 0) for k in range(depth))]
            }
            with self.loop(y0, y1) as (y, rows_done):
                sources = {}
                for field, dz, dy in needed:
                    row = self.at(plane[field, dz], self.entry(rows, dy, y), field)
                    beyond = b.icmp_signed("<", row, _INDEX(0))
                    sources[field, dz, dy] = b.select(beyond, outside[field], row)
                offset = self.entry(rows, 0, y)
                targets = [self.at(plane[fields, k], offset, 0) for k in range(depth)]
                done = b.add(b.mul(b.sub(z, z0), b.sub(y1, y0)), b.mul(rows_done, _INDEX(depth)))
                ahead = [hint(b.add(done, _INDEX(k))) for k in range(depth)]
                self.emit_rows(sources, targets, ahead, x0, x1)
                self.emit_ghosts(frame, targets, x0, x1)

        rest = z0
        # Two planes computed together share most of their loads.
        if any(dz for _, dz, _ in offsets) and len(self.program.instructions) <= _MOST_PAIRED:
            rest = b.sub(z1, b.and_(b.sub(z1, z0), _INDEX(1)))
            with self.loop(z0, rest, 2) as (z, _):
                emit_planes(z, 2)
        with self.loop(rest, z1) as (z, _):
            emit_planes(z, 1)

    def emit_ghosts(self, frame: Any, targets: list[Any], x0: Any, x1: Any) -> None:
        b, fields = self.builder, len(self.program.dtypes)
        with self.loop(_INDEX(0), self.entry(frame, 1 + fields)) as (ghost, _):
            pair = b.shl(ghost, _INDEX(1))
            place, source = (self.entry(frame, 2 + fields + k, pair) for k in (0, 1))
            with b.if_then(b.icmp_unsigned("<", b.sub(source, x0), b.sub(x1, x0))):
                for target in targets:
                    value = b.load(self.pointer(target, self.dtype, source))
                    b.store(value, self.pointer(target, self.dtype, place))

    def emit_rows(
        self, sources: Any, targets: list[Any], ahead: list[tuple[Any, Any]], x0: Any, x1: Any
    ) -> None:
        b = self.builder

        def line(x: Any, masked: bool) -> None:
            results = [self.evaluate(sources, k, x) for k in range(len(targets))]
            for target, result in zip(targets, results, strict=True):
                place = b.bitcast(self.pointer(target, self.dtype, x), result.type.as_pointer())
                if masked:
                    name = f"llvm.masked.store.{self.suffix(self.dtype)}.p0"
                    self.call(name, ir.VoidType(), result, place, _LANE(LINE_BYTES), mask(x))
                else:
                    b.store(result, place, align=LINE_BYTES)

        def mask(x: Any) -> Any:
            lanes = self.counting(0)
            # Clamped, so that the comparison can be made in 32 bits however long the row is.
            skip, keep = self.clamp(b.sub(x0, x)), self.clamp(b.sub(x1, x))
            return b.and_(b.icmp_signed(">=", lanes, skip), b.icmp_signed("<", lanes, keep))

        whole = _INDEX(-self.lanes)
        head, tail = b.and_(x0, whole), b.and_(x1, whole)
        first = b.and_(b.add(x0, _INDEX(self.lanes - 1)), whole)
        with b.if_then(b.icmp_signed("<", head, first)):
            line(head, masked=True)
        with self.loop(first, tail, self.lanes) as (x, lines_done):
            for hint, stride in ahead:
                self.prefetch(b.add(hint, b.mul(lines_done, stride)))
            line(x, masked=False)
        with b.if_then(b.and_(b.icmp_signed("<", tail, x1), b.icmp_signed(">=", tail, first))):
            line(tail, masked=True)

    def prefetch(self, address: Any) -> None:
        place = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        to_read, keep, data = _LANE(0), _LANE(3), _LANE(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), place, to_read, keep, data)

    def evaluate(self, sources: Any, plane: int, x: Any) -> Any:
        values: list[Any] = []
        for number, step in enumerate(self.program.instructions):
            if step.name == "constant":
                values.append(self.constants[number])
            elif step.name == "load":
                dz, dy, dx = in_three_axes(step.operands[1:], 0)
                row = sources[step.operands[0], plane + dz, dy]
                values.append(self.unpacked(self.shifted(row, step.dtype, x, dx), step.dtype))
            else:
                values.append(self.compute(step, [values[k] for k in step.operands]))
        return values[self.program.result]

    def shifted(self, row: Any, dtype: np.dtype[Any], x: Any, dx: int) -> Any:
        """Load the line at `x + dx` from the aligned lines around it, which is faster."""
        b, vector = self.builder, ir.VectorType(self.stored_type(dtype), self.lanes)

        def aligned(start: int) -> Any:
            place = b.bitcast(self.pointer(row, dtype, x, start), vector.as_pointer())
            return b.load(place, align=1, typ=vector)

        if not (skip := dx % self.lanes):
            return aligned(dx)
        lines = aligned(dx - skip), aligned(dx - skip + self.lanes)
        return b.shuffle_vector(*lines, self.counting(skip))

    def counting(self, start: int) -> Any:
        return ir.VectorType(_LANE, self.lanes)(list(range(start, start + self.lanes)))

    def compute(self, step: Instruction, operands: list[Any]) -> Any:
        b, name, first = self.builder, step.name, operands[0]
        dtypes = [self.program.instructions[k].dtype for k in step.operands]
        kind = dtypes[0].kind
        if name == "where":
            return b.select(*operands)
        if name in _OPERATORS.get(kind, ()):
            return getattr(b, _OPERATORS[kind][name])(*operands)
        if kind == "f":
            if name == "not_equal":
                return b.fcmp_unordered("!=", *operands)
            if name in _COMPARISONS:
                return b.fcmp_ordered(_COMPARISONS[name], *operands)
            if name in _INTRINSICS:
                function = f"llvm.{_INTRINSICS[name]}.{self.suffix(step.dtype)}"
                return self.call(function, first.type, first)
            if name in ("maximum", "minimum"):
                wins = b.fcmp_ordered(">" if name == "maximum" else "<", *operands)
                return b.select(b.or_(wins, b.fcmp_unordered("uno", first, first)), *operands)
            if name == "square":
                return b.fmul(first, first)
            if name == "negative":
                return b.fneg(first)
        return self.lane_by_lane(step, dtypes, operands)

    def lane_by_lane(self, step: Instruction, dtypes: list[Any], operands: list[Any]) -> Any:
        """Apply Numba's scalar code to each lane; LLVM joins the simple cases up again."""
        b, context = self.builder, self.context
        signature = numba.from_dtype(step.dtype)(*map(numba.from_dtype, dtypes))
        result = ir.VectorType(context.get_value_type(signature.return_type), self.lanes)(None)
        for lane in map(_LANE, range(self.lanes)):
            scalars = [b.extract_element(operand, lane) for operand in operands]
            if step.name == "cast":
                value = context.cast(b, scalars[0], signature.args[0], signature.return_type)
            else:
                value = context.compile_internal(b, _scalar(step.name), signature, scalars)
            result = b.insert_element(result, value, lane)
        return result

    def loop(self, start: Any, stop: Any, step: int = 1) -> Any:
        return cgutils.for_range_slice(self.builder, start, stop, _INDEX(step))

    def stored_type(self, dtype: np.dtype[Any]) -> Any:
        return self.context.get_data_type(numba.from_dtype(dtype))

    def suffix(self, dtype: np.dtype[Any]) -> str:
        return f"v{self.lanes}f{8 * dtype.itemsize}"

    def pointer(self, address: Any, dtype: np.dtype[Any], index: Any, more: int = 0) -> Any:
        start = self.builder.inttoptr(address, self.stored_type(dtype).as_pointer())
        return self.builder.gep(start, [self.builder.add(index, _INDEX(more))])

    def entry(self, table: Any, index: int, start: Any = None) -> Any:
        return self.builder.load(self.pointer(table, np.dtype("i8"), start or _INDEX(0), index))

    def at(self, plane: Any, row: Any, field: int) -> Any:
        itemsize = _INDEX(self.program.dtypes[field].itemsize)
        return self.builder.add(plane, self.builder.mul(row, itemsize))

    def read(self, constants: Any, dtype: np.dtype[Any], slot: int) -> Any:
        place = self.pointer(constants, dtype, _INDEX(slot * 8 // dtype.itemsize))
        return self.unpacked(self.builder.load(place), dtype)

    def unpacked(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """Turn the bytes in which booleans are stored into bits."""
        if dtype.kind != "b":
            return value
        return self.builder.icmp_unsigned("!=", value, value.type(None))

    def splat(self, scalar: Any) -> Any:
        vector = ir.VectorType(scalar.type, self.lanes)(None)
        vector = self.builder.insert_element(vector, scalar, _LANE(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, self.lanes)(None))

    def clamp(self, count: Any) -> Any:
        b, most = self.builder, _INDEX(self.lanes)
        count = b.select(b.icmp_signed("<", count, _INDEX(0)), _INDEX(0), count)
        return self.splat(b.trunc(b.select(b.icmp_signed(">", count, most), most, count), _LANE))

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


@functools.cache
def _scalar(name: str) -> Callable[..., Any]:
    ufunc = getattr(np, name)
    return (lambda a: ufunc(a)) if ufunc.nin == 1 else (lambda a, b: ufunc(a, b))

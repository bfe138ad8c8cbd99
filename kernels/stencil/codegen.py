"""Compiles a phase into a function that takes it on a box of rows.

The loop is written in whole vectors through Numba's code generator. Its stores are aligned but for
one vector at each end of a row, and nothing is fused or reordered.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from . import frames
from .system import Program
from .tracing import Instruction

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_MOST_PAIRED = 128  # instructions; longer rules wait for arithmetic, and compile slowly
_BITWISE = {"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"}
_OPERATORS = {
    "f": {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"},
    "i": {"add": "add", "subtract": "sub", "multiply": "mul"} | _BITWISE,
    "b": {"logical_and": "and_", "logical_or": "or_"} | _BITWISE,
}
_OPERATORS["u"] = _OPERATORS["i"]
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_COMPARISONS |= {"equal": "==", "not_equal": "!="}
_INTRINSICS = {"sqrt": "sqrt", "absolute": "fabs", "fabs": "fabs", "floor": "floor", "ceil": "ceil"}
_INTRINSICS |= {"fma": "fma"}


@functools.cache
def _has_line_registers() -> bool:
    """Return whether a register holds a whole cache line."""
    return bool(binding.get_host_cpu_features().get("avx512f"))


def vector_lanes(line: int) -> int:
    """Return the cells of one vector, given those of a cache line."""
    return line if _has_line_registers() else line // 2


@functools.cache
def compile_box(program: Program, row_pitch: int = 0) -> Any:
    """Return the C function `box(planes, rows, frame, hints, z0, z1, y0, y1, x0, x1)`.

    The first four are addresses of int64 tables. `planes[z]` has the address of plane z in each
    slot, and `rows[y]` is a row's number there. A negative entry in either stands for a row of
    `cval`. The frame's ghost cells are a count, and then each one's place and source. `hints` has
    a count, a stride in bytes, and that many addresses: while a row is computed, the next of them
    is prefetched, a stride for each vector.

    With a `row_pitch`, in cells, a row's neighbours along y are found by that alone. The function
    then suits only buffers of that pitch, but needs far fewer registers.
    """
    signature = numba.void(*[numba.int64] * 10)

    @intrinsic  # type: ignore[untyped-decorator]
    def body(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            _Box(program, row_pitch, context, builder).emit(
                *cgutils.unpack_tuple(builder, values[0])
            )

        return numba.void(arguments), generate

    def box(a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int, j: int) -> None:
        body((a, b, c, d, e, f, g, h, i, j))

    try:
        return numba.cfunc(signature, error_model="numpy")(box)
    except numba.core.errors.NumbaError as error:
        raise TypeError("the rule uses a function that Numba cannot compile") from error


class _Box:
    """Writes the function's LLVM code."""

    def __init__(self, program: Program, row_pitch: int, context: Any, builder: Any) -> None:
        self.program, self.context, self.builder = program, context, builder
        self.lanes, self.row_pitch = vector_lanes(program.lanes), row_pitch
        self.result_types = [program.instructions[result].dtype for result in program.results]

    def emit(self, planes: Any, rows: Any, frame: Any, hints: Any, *bounds: Any) -> None:
        b, program, roles = self.builder, self.program, len(self.program.slots)
        if not program.results:
            return
        z0, z1, y0, y1, x0, x1 = bounds
        constants, ghosts = self.entry(frame, frames.CONSTANTS), self.entry(frame, frames.GHOSTS)
        self.constants = {
            number: self.read(constants, step.dtype, step.operands[0])
            for number, step in enumerate(program.instructions)
            if step.name == "constant"
        }
        offsets = [step.operands[:3] for step in program.instructions if step.name == "load"]
        offsets += [(role, dz, 0) for role, dz, _ in offsets]
        slot, pitch, outside = (
            [self.entry(frame, frames.HEADER + frames.ROLE * role + k) for role in range(roles)]
            for k in (frames.SLOT, frames.ROW_BYTES, frames.OUTSIDE)
        )
        written = [
            self.entry(frame, frames.HEADER + frames.ROLE * roles + k)
            for k in range(len(program.results))
        ]
        row_cells = b.sdiv(pitch[0], _INDEX(program.slots[0].dtype.itemsize))
        hinted, stride = self.entry(hints, 0), self.entry(hints, 1)

        def hint(number: Any) -> tuple[Any, Any]:
            left = b.icmp_signed("<", number, hinted)
            address = self.entry(hints, 2, b.select(left, number, hinted))
            return b.select(left, address, hints), b.select(left, stride, _INDEX(0))

        def emit_planes(z: Any, depth: int) -> None:
            first = b.mul(z, _INDEX(roles))
            needed = dict.fromkeys((f, dz + k, dy) for k in range(depth) for f, dz, dy in offsets)
            plane = {
                (role, dz): self.entry(planes, dz * roles, b.add(first, slot[role]))
                for role, dz, _ in needed
            }
            target_planes = [
                [self.entry(planes, k * roles, b.add(first, each)) for each in written]
                for k in range(depth)
            ]
            with self.loop(y0, y1) as (y, rows_done):
                sources = {}
                for role, dz, dy in needed:
                    number = self.entry(rows, dy, y)
                    row = b.add(plane[role, dz], b.mul(number, pitch[role]))
                    if dz or dy:
                        beyond = b.icmp_signed("<", b.or_(row, number), _INDEX(0))
                        row = b.select(beyond, outside[role], row)
                    dtype, spans = program.slots[role]
                    sources[role, dz, dy] = row if spans[2] else self.read(row, dtype, 0)
                offset = b.mul(self.entry(rows, 0, y), row_cells)
                targets = [
                    (b.add(start, b.mul(offset, _INDEX(dtype.itemsize))), dtype)
                    for starts in target_planes
                    for start, dtype in zip(starts, self.result_types, strict=True)
                ]
                done = b.add(b.mul(b.sub(z, z0), b.sub(y1, y0)), b.mul(rows_done, _INDEX(depth)))
                ahead = [hint(b.add(done, _INDEX(k))) for k in range(depth)]
                self.emit_rows(sources, targets, ahead, x0, x1)
                self.emit_ghosts(ghosts, targets, x0, x1)

        rest = z0
        # Two planes computed together share most of their loads.
        if any(dz for _, dz, _ in offsets) and len(program.instructions) <= _MOST_PAIRED:
            pairs = b.sub(z1, b.and_(b.sub(z1, z0), _INDEX(1)))
            rest = b.select(self.is_short(x0, x1), z0, pairs)
            with self.loop(z0, rest, 2) as (z, _):
                emit_planes(z, 2)
        with self.loop(rest, z1) as (z, _):
            emit_planes(z, 1)

    def is_short(self, x0: Any, x1: Any) -> Any:
        return self.builder.icmp_signed("<", self.builder.sub(x1, x0), _INDEX(self.lanes))

    def emit_ghosts(self, ghosts: Any, targets: list[Any], x0: Any, x1: Any) -> None:
        b = self.builder
        with self.loop(_INDEX(0), self.entry(ghosts, 0)) as (ghost, _):
            place, source = (self.entry(ghosts, 1 + k, b.shl(ghost, _INDEX(1))) for k in (0, 1))
            with b.if_then(b.icmp_unsigned("<", b.sub(source, x0), b.sub(x1, x0))):
                for row, dtype in targets:
                    value = b.load(self.pointer(row, dtype, source))
                    b.store(value, self.pointer(row, dtype, place))

    def emit_rows(
        self, sources: Any, targets: list[Any], ahead: list[tuple[Any, Any]], x0: Any, x1: Any
    ) -> None:
        b, lanes, depth = self.builder, self.lanes, len(ahead)

        def results(x: Any, width: int, aligned: bool = False) -> list[Any]:
            rows = [self.evaluate(sources, k, x, width, aligned) for k in range(depth)]
            return [value for row in rows for value in row]

        def store(x: Any, values: list[Any]) -> None:
            for (row, dtype), value in zip(targets, values, strict=True):
                if dtype.kind == "b":
                    value = b.zext(value, ir.VectorType(ir.IntType(8), value.type.count))
                place = b.bitcast(self.pointer(row, dtype, x), value.type.as_pointer())
                b.store(value, place, align=1)

        def in_vectors() -> None:
            # The ends overlap the rest, which may overwrite their inputs: they are computed first.
            last, whole = b.sub(x1, _INDEX(lanes)), _INDEX(-lanes)
            head, tail = results(x0, lanes), results(last, lanes)
            with self.loop(b.and_(b.add(x0, _INDEX(lanes)), whole), last, lanes) as (x, done):
                for hint, stride in ahead:
                    self.prefetch(b.add(hint, b.mul(done, stride)))
                store(x, results(x, lanes, aligned=True))
            store(x0, head)
            store(last, tail)

        if depth > 1:
            in_vectors()
            return
        with b.if_else(self.is_short(x0, x1)) as (short, long):
            with short, self.loop(x0, x1) as (x, _):
                store(x, results(x, 1))
            with long:
                in_vectors()

    def prefetch(self, address: Any) -> None:
        place = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        to_read, keep, data = _LANE(0), _LANE(3), _LANE(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), place, to_read, keep, data)

    def evaluate(self, sources: Any, plane: int, x: Any, width: int, aligned: bool) -> list[Any]:
        values: list[Any] = []
        for number, step in enumerate(self.program.instructions):
            if step.name == "constant":
                values.append(self.splat(self.constants[number], width))
            elif step.name == "load":
                role, dz, dy, dx = step.operands
                row = sources[role, plane + dz, dy]
                if dy and self.row_pitch and all(self.program.slots[role].spans):
                    row, dx = sources[role, plane + dz, 0], dx + dy * self.row_pitch
                if self.program.slots[role].spans[2]:
                    loaded = self.shifted(row, step.dtype, x, dx, width, aligned)
                    values.append(self.unpacked(loaded, step.dtype))
                else:
                    values.append(self.splat(row, width))  # it is the row's one value
            else:
                values.append(self.compute(step, [values[k] for k in step.operands]))
        return [values[result] for result in self.program.results]

    def shifted(
        self, row: Any, dtype: np.dtype[Any], x: Any, dx: int, width: int, aligned: bool
    ) -> Any:
        """Load the vector at `x + dx`: from the lines around it, if it would straddle two."""
        b, vector = self.builder, ir.VectorType(self.stored_type(dtype), width)

        def load(start: int) -> Any:
            place = b.bitcast(self.pointer(row, dtype, x, start), vector.as_pointer())
            return b.load(place, align=1, typ=vector)

        if not (skip := dx % width) or not (aligned and _has_line_registers()):
            return load(dx)
        lanes = ir.VectorType(_LANE, width)(list(range(skip, skip + width)))
        return b.shuffle_vector(load(dx - skip), load(dx - skip + width), lanes)

    def compute(self, step: Instruction, operands: list[Any]) -> Any:
        b, name, first = self.builder, step.name, operands[0]
        dtypes = [self.program.instructions[k].dtype for k in step.operands]
        kind = dtypes[0].kind
        if name == "where":
            return b.select(*operands)
        if name in _OPERATORS.get(kind, ()):
            return getattr(b, _OPERATORS[kind][name])(*operands)
        if kind in "iu" and name in _COMPARISONS and dtypes[0] == dtypes[1]:
            compare = b.icmp_signed if kind == "i" else b.icmp_unsigned
            return compare(_COMPARISONS[name], *operands)
        if kind == "f":
            if name == "not_equal":
                return b.fcmp_unordered("!=", *operands)
            if name in _COMPARISONS:
                return b.fcmp_ordered(_COMPARISONS[name], *operands)
            if name in _INTRINSICS:
                suffix = f"v{first.type.count}f{8 * step.dtype.itemsize}"
                return self.call(f"llvm.{_INTRINSICS[name]}.{suffix}", first.type, *operands)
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
        width = operands[0].type.count
        result = ir.VectorType(context.get_value_type(signature.return_type), width)(None)
        for lane in map(_LANE, range(width)):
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

    def pointer(self, address: Any, dtype: np.dtype[Any], index: Any, more: int = 0) -> Any:
        start = self.builder.inttoptr(address, self.stored_type(dtype).as_pointer())
        return self.builder.gep(start, [self.builder.add(index, _INDEX(more))])

    def entry(self, table: Any, index: int, start: Any = None) -> Any:
        return self.builder.load(self.pointer(table, np.dtype("i8"), start or _INDEX(0), index))

    def read(self, constants: Any, dtype: np.dtype[Any], slot: int) -> Any:
        place = self.pointer(constants, dtype, _INDEX(slot * 8 // dtype.itemsize))
        return self.unpacked(self.builder.load(place), dtype)

    def unpacked(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """Turn the bytes in which booleans are stored into bits."""
        if dtype.kind != "b":
            return value
        return self.builder.icmp_unsigned("!=", value, value.type(None))

    def splat(self, scalar: Any, width: int) -> Any:
        vector = ir.VectorType(scalar.type, width)(None)
        vector = self.builder.insert_element(vector, scalar, _LANE(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, width)(None))

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


@functools.cache
def _scalar(name: str) -> Callable[..., Any]:
    ufunc = getattr(np, name)
    return (lambda a: ufunc(a)) if ufunc.nin == 1 else (lambda a, b: ufunc(a, b))

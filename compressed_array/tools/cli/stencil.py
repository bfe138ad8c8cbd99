"""The `stencil` and `tune` commands, with the flags of the Blk-Tune poster."""

import argparse
import dataclasses
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..._options import options, positive_number
from ...array.flash import MappedFlashArray
from ...codecs.base import Array
from ...functions.stencil.job import make_job
from ...functions.stencil.running import advance
from ...functions.stencil.tuning import budget, choose_plan, make_problem, on_blocks
from ...outofcore.arguments import whole_numbers
from ...outofcore.file.device import capacity, sector_size
from ...outofcore.file.scratch import scratch_room
from ...outofcore.sizes import format_size
from ...outofcore.tune.hardware import Hardware, resolve_hardware
from ...outofcore.tune.stencil import storage_block
from ...outofcore.tune.stencil_model import SKEWED_AXES, StencilProblem
from ...outofcore.tune.stencil_plan import StencilPlan

_NEIGHBOUR = 0.1  # the weight of each; the centre has the rest
_FIGURES = ("cores", "sockets", "dram", "l1", "l2", "l3")


def add_commands(commands: Any) -> None:
    run = commands.add_parser("stencil", help="run a 7-point heat stencil on flash")
    tune = commands.add_parser("tune", help="print Blk-Tune's plan for a stencil, and why it won")
    for parser in (run, tune):
        add = parser.add_argument
        add("-n", nargs="+", type=int, required=True, metavar="N", help="NX NY NZ; x is contiguous")
        add("-t", type=int, required=True, metavar="STEPS", help="the number of steps")
        add("-d", required=parser is run, metavar="PATH", help="a file, folder or blank device")
        add("--memory", metavar="SIZE", help="the budget, such as 256MiB")
        add("--tolerance", type=float, metavar="T", help="compress, with this error a pass")
        add("--dtype", default="float64", help="float64 (the default) or float32")
        add("--algorithm", type=str.lower, choices=SKEWED_AXES, help="by default, the best")
    start = run.add_mutually_exclusive_group()
    start.add_argument("--overwrite", action="store_true", help="replace what is at PATH")
    start.add_argument("--resume", action="store_true", help="finish an interrupted run")
    run.set_defaults(run=_run, radius=1, preset=None)
    tune.add_argument("--radius", type=int, default=1, help="how far the rule reaches")
    tune.add_argument(
        "--preset", type=str.lower, choices=["paper"], help="the poster's constraints"
    )
    tune.add_argument(
        "--json", action="store_true", help="print JSON, with shapes in NumPy's order"
    )
    machine = tune.add_argument_group("another machine")
    machine.add_argument("--hardware", metavar="XML", help="its lstopo file")
    for name in _FIGURES:
        counted = name in ("cores", "sockets")
        machine.add_argument(
            f"--{name}", type=int if counted else str, metavar="N" if counted else "SIZE"
        )
    tune.set_defaults(run=_tune)


def _other_machine(arguments: argparse.Namespace) -> Hardware | None:
    given = {name: vars(arguments).get(name) for name in _FIGURES}
    figures = {{"dram": "memory"}.get(k, k): v for k, v in given.items() if v is not None}
    xml = vars(arguments).get("hardware")
    if not figures:
        return resolve_hardware(xml) if xml else None
    machine = resolve_hardware(xml)
    source = f"explicit figures, and otherwise {machine.source}"
    return dataclasses.replace(machine, **figures, source=source)


def _plan(arguments: argparse.Namespace) -> tuple[StencilProblem, int, StencilPlan]:
    """Return the problem, the budget and the plan, or refuse; nothing is written."""
    machine, shape = _other_machine(arguments), whole_numbers(arguments.n, "-n", 1)[::-1]
    problem = make_problem(shape, arguments.t, arguments.dtype, arguments.radius, "fixed", machine)
    memory = budget(arguments.memory, machine)
    exact = arguments.tolerance is None or not positive_number(arguments.tolerance, "--tolerance")

    def choose() -> StencilPlan:
        return choose_plan(problem, memory, arguments.algorithm, arguments.preset)

    if arguments.d is None:
        return problem, memory, choose()
    # The room that a compressed field takes is known, and checked, once it is written.
    room = capacity(arguments.d) if exact and not vars(arguments).get("resume") else None
    hardware = dataclasses.replace(problem.hardware, flash=room, sector=sector_size(arguments.d))
    problem = dataclasses.replace(
        problem,
        hardware=hardware,
        halo_bytes=0,
        spill_room=scratch_room(arguments.d, 2 * problem.nbytes * exact),
    )
    problem = on_blocks(problem, True, exact)
    unit = storage_block(problem, memory, choose().block_shape)
    problem = dataclasses.replace(problem, storage=unit)
    return problem, memory, choose()


def _describe(plan: StencilPlan, hardware: Hardware) -> None:
    def sides(letter: str, shape: tuple[int, ...]) -> str:
        names = ", ".join(letter + axis for axis in "xyz"[: len(shape)])
        return f"({names}) = ({', '.join(map(str, shape[::-1]))})"

    print(f"hardware       {hardware}")
    print(f"algorithm      {plan.algorithm}")
    print(f"block          {sides('b', plan.block_shape)}, bt = {plan.time_block}")
    print(f"inner block    {sides('i', plan.inner_shape)}")
    print(f"storage block  {sides('s', plan.storage_block_shape)}")
    memory = format_size(plan.memory_bytes)
    print(f"predicted      {format_size(plan.io_bytes)} of traffic, {memory} of memory", flush=True)


def _tune(arguments: argparse.Namespace) -> None:
    problem, memory, plan = _plan(arguments)
    if arguments.json:
        setting = {"shape": problem.shape, "steps": problem.steps, "memory": memory}
        hardware = {"hardware": dataclasses.asdict(problem.hardware)}
        print(json.dumps(setting | dataclasses.asdict(plan) | hardware, indent=2))
    else:
        _describe(plan, problem.hardware)
        print(plan.reason)


@dataclasses.dataclass
class _Bump:
    """A product of half sine waves, made a region at a time. Each step only scales it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, region: tuple[slice, ...]) -> Array:
        places = (np.arange(*part.indices(n)) for part, n in zip(region, self.shape, strict=True))
        waves = (np.sin(x * angle) for x, angle in zip(places, self._angles(), strict=True))
        return np.asarray(math.prod(np.ix_(*waves)), self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[(slice(None),) * len(self.shape)], dtype)

    def _angles(self) -> list[float]:
        return [math.pi / max(n - 1, 1) for n in self.shape]

    def decay(self, steps: int) -> float:
        return (1 - 2 * _NEIGHBOUR * sum(1 - math.cos(a) for a in self._angles())) ** steps


class _Progress:
    """One line that is redrawn on a terminal; elsewhere, a line for each tenth."""

    def __init__(self, steps: int) -> None:
        self.steps, self.shown, self.redraw = steps, -1, sys.stderr.isatty()

    def __call__(self, done: float) -> None:
        percent = int(100 * done / self.steps)
        if (mark := percent if self.redraw else percent // 10) > self.shown:
            self.shown, end = mark, "\r" if self.redraw and percent < 100 else "\n"
            print(f"{percent:3d}% of {self.steps} steps", end=end, file=sys.stderr, flush=True)


def _open(arguments: argparse.Namespace, start: _Bump, plan: StencilPlan) -> MappedFlashArray:
    path = Path(arguments.d).expanduser()
    path = path / "stencil.ca" if path.is_dir() else path
    if not arguments.resume:
        storage: Any = {"tolerance": arguments.tolerance, "block_shape": plan.storage_block_shape}
        try:
            return MappedFlashArray.from_array(
                path, start, overwrite=arguments.overwrite, **storage
            )
        except FileExistsError as error:
            raise FileExistsError(f"{path} isn't free; add --overwrite or --resume") from error
    field = MappedFlashArray.open(path, "r+")
    found = field.shape, field.dtype, field.tolerance
    if found != (start.shape, start.dtype, arguments.tolerance):
        field.close()
        raise ValueError(
            f"{path} has -n {' '.join(map(str, found[0][::-1]))}, dtype {found[1]} and "
            f"tolerance {found[2]}; resume with the same"
        )
    return field


def _run(arguments: argparse.Namespace) -> None:
    problem, memory, plan = _plan(arguments)
    start, ndim = _Bump(problem.shape, np.dtype(arguments.dtype)), len(problem.shape)
    distance = np.abs(np.indices((3,) * ndim) - 1).sum(axis=0)
    weights = np.select([distance == 0, distance == 1], [1 - 2 * ndim * _NEIGHBOUR, _NEIGHBOUR])
    with options(memory=memory), _open(arguments, start, plan) as field:
        job = make_job(
            field, weights, problem.steps, algorithm=arguments.algorithm, resume=arguments.resume
        )
        job = dataclasses.replace(
            job,
            progress=_Progress(problem.steps),
            announce=lambda plan: _describe(plan, problem.hardware),
        )
        run = advance(field, (field,), job)
        line = (*(slice(n // 2, n // 2 + 1) for n in problem.shape[:-1]), slice(0, 2**16))
        error = np.abs(np.asarray(field[line]) - start[line] * start.decay(problem.steps)).max()
    rate = run.steps * math.prod(problem.shape) / run.seconds / 1e9
    read, written = format_size(run.bytes_read), format_size(run.bytes_written)
    print(f"time           {run.seconds:.3g} s for {run.steps} steps")
    print(f"rate           {rate:.3g} billion updates a second")
    print(f"traffic        {read} read, {written} written")
    print(f"error          {error:.2g} from the exact solution, along the middle row")
    print(f"result         {field.path}")

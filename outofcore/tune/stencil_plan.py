"""The shapes that Blk-Tune picks for a stencil."""

import dataclasses

from ..arguments import one_of, whole_number, whole_numbers
from ..sizes import format_size
from .stencil_model import SKEWED_AXES, Shape


@dataclasses.dataclass(frozen=True, kw_only=True)
class StencilPlan:
    """How a stencil is cut in space and time. Get one from `tune_stencil`, or build your own.

    Plans are equal if their first four attributes are. A run works the others out afresh.

    Attributes
    ----------
    block_shape : tuple of int
        The block that moves between storage and DRAM, without its halo. A run rounds it up to
        whole storage blocks.
    time_block : int
        The steps taken in one pass over the array.
    inner_shape : tuple of int
        The tile that stays in cache. It spans one core's, except in the ``paper`` preset.
    algorithm : {"wavefront", "skewed", "overlapped"}
        How neighbouring blocks get each other's edges.
    io_bytes : int
        The decoded bytes read and written, over all passes.
    memory_bytes : int
        The peak of buffers, saved halos and scratch.
    storage_block_shape : tuple of int
        The array's storage blocks or, if it has none yet, a ``block_shape`` that suits this plan.
    reason : str
        Why the tuner chose the plan.

    Examples
    --------
    >>> plan = ca.StencilPlan(block_shape=(8, 64), time_block=5, inner_shape=(8, 64))
    >>> ca.stencil(np.zeros((64, 64)), np.ones((3, 3)) / 9, 10, plan=plan).plan.io_bytes
    131072
    """

    block_shape: Shape
    time_block: int
    inner_shape: Shape
    algorithm: str = "wavefront"
    io_bytes: int = dataclasses.field(default=0, compare=False)
    memory_bytes: int = dataclasses.field(default=0, compare=False)
    storage_block_shape: Shape = dataclasses.field(default=(), compare=False)
    reason: str = dataclasses.field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        vars(self).update(
            block_shape=whole_numbers(self.block_shape, "block_shape", 1),
            time_block=whole_number(self.time_block, "time_block", 1),
            inner_shape=whole_numbers(self.inner_shape, "inner_shape", 1),
            algorithm=one_of(self.algorithm, "algorithm", *SKEWED_AXES),
        )

    def __str__(self) -> str:
        block, inner = (" x ".join(map(str, s)) for s in (self.block_shape, self.inner_shape))
        return (
            f"{self.algorithm} blocks of {block}, {self.time_block} steps a pass, in tiles of "
            f"{inner}: {format_size(self.io_bytes)} of traffic, "
            f"{format_size(self.memory_bytes)} of memory"
        )

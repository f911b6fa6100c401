"""The warps that work on a tile together."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from numba_tc import tma, warp
from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._staging.backend import active
from numba_tc._staging.control import require
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, constant, special_register, thread_in_block


@dataclass(frozen=True, repr=False)
class Team(Struct):
    """Consecutive warps of a block, which call every operation on their tiles together."""

    warp: Value
    """This warp's number in the team."""
    count: int
    barrier: Scalar
    grid: tuple[int, int] | None = None
    """How many warps go down the rows of a register tile, and how many across its columns."""

    @property
    def thread(self) -> Value:
        """This thread's number in the team."""
        return self.warp * 32 + warp.lane()

    @operation(scope="warp")
    def sync(self) -> None:
        """A barrier for the team."""
        if self.count == 1:
            warp.sync()
        else:
            warp.barrier_sync(self.barrier, 32 * self.count)

    def __repr__(self) -> str:
        return f"{self.grid[0]}×{self.grid[1]} warps" if self.grid else f"{self.count} warps"


def _count_and_grid(warps: Any) -> tuple[int, Any]:
    grid = tuple(constant(size, "warps") for size in warps) if isinstance(warps, tuple) else None
    count = math.prod(grid) if grid else constant(warps, "warps")
    if not 1 <= count <= 32 or (grid and (len(grid) != 2 or min(grid) < 1)):
        raise UsageError(f"needs 1 to 32 warps, as a number or as (down, across); got {warps}")
    return count, grid


@operation(scope="warp")
def team(warps: Any) -> Team:
    """The group of `warps` consecutive warps that this thread is in, for a block whose warps have roles.

    Pass it as `warps=`. The first team of a block starts at warp 0, and team `t` uses named barrier `t + 1`.

    Example:
        `acc = tile.zeros((64, 256), np.float32, warps=tile.team(4))`
    """
    count, grid = _count_and_grid(warps)
    if active().checked:
        threads = threads_of(None)[1]
        require(
            threads >= 32 * count, f"needs a block of {32 * count} threads or more, got one of {{}}", threads
        )
    if count == 1:
        return Team(cast(0, dtypes.int32), 1, 0, grid)
    index = warp.index()
    return Team(index % count, count, index // count + 1, grid)


def as_team(warps: Any) -> Team:
    """A team, or the whole block, which must then be launched with exactly that many warps."""
    if isinstance(warps, Team):
        return warps
    count, grid = _count_and_grid(warps)
    active().declare("threads", (32 * count,))
    return Team(warp.index() % count, count, 0, grid)


def threads_of(warps: Any) -> tuple[Value, Scalar]:
    """This thread's number and the count of threads, in a team or, for None, in a block of any size."""
    if warps is not None:
        members = as_team(warps)
        return members.thread, 32 * members.count
    width, height, depth = (special_register(f"ntid.{axis}") for axis in "xyz")
    return thread_in_block(), width * height * depth


def barrier(warps: Any) -> None:
    if warps is None:
        warp.barrier_sync(0, 32 * ceil_div(threads_of(None)[1], 32))
    else:
        as_team(warps).sync()


@operation(scope="warp")
def sync(warps: Any = None) -> None:
    """A barrier, after which `matmul` and TMA see what the block's threads, or a team's, wrote to tiles.

    It follows `pipeline.wait_prior`, `tile.write` and assignments to single elements.
    """
    if active().target.number >= 90:
        tma.fence()
    barrier(warps)

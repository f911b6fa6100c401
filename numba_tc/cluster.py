"""Thread block clusters: blocks that run at the same time and can reach each other's shared memory.

Everything here exists from sm_90 on. A kernel that is launched with no cluster is in clusters of one block.
"""

from __future__ import annotations

import math
from typing import Any

from numba_tc._isa import cluster as isa
from numba_tc._isa import targets
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction
from numba_tc._staging.backend import active
from numba_tc._staging.instructions import execute
from numba_tc._staging.memory import Array, as_array, to_address, to_pointer
from numba_tc._staging.operation import operation
from numba_tc._staging.peers import checked_rank
from numba_tc._staging.values import Scalar, Value, constant


@operation
def dims(x: int, y: int = 1, z: int = 1) -> None:
    """Declare that this kernel runs in clusters of `x` × `y` × `z` blocks, 8 at most.

    PTX `.reqnctapercluster`. Call it in the kernel itself, with constants that divide the grid's sizes.
    `tc.jit(cluster=...)` does the same.

    Example:
        `cluster.dims(2)`
    """
    sizes = constant(x, "x"), constant(y, "y"), constant(z, "z")
    if min(sizes) < 1 or math.prod(sizes) > isa.MOST_BLOCKS:
        raise UsageError(f"needs a cluster of 1 to {isa.MOST_BLOCKS} blocks, got {sizes}")
    if not active().target.has(isa.TARGETS):
        raise UsageError(
            f"clusters exist on {targets.describe(isa.TARGETS)}, and the target is {active().target}"
        )
    active().declare("cluster", sizes)


@operation
def rank() -> Value:
    """This block's place in its cluster, an int32 in which x varies fastest. PTX `%cluster_ctarank`."""
    return execute(isa.RANK)


@operation
def size() -> Value:
    """The number of blocks in the cluster, an int32. PTX `%cluster_nctarank`."""
    return execute(isa.SIZE)


@operation
def index(axis: str = "x") -> Value:
    """This cluster's place in the grid along "x", "y" or "z", an int32. PTX `%clusterid`."""
    return _along(isa.INDEX, axis)


@operation
def count(axis: str = "x") -> Value:
    """The number of clusters in the grid along "x", "y" or "z", an int32. PTX `%nclusterid`."""
    return _along(isa.COUNT, axis)


def _along(registers: dict[str, Instruction], axis: str) -> Value:
    if constant(axis, "axis", str) not in registers:
        raise UsageError(f'needs an axis of "x", "y" or "z", got "{axis}"')
    return execute(registers[axis])


@operation
def peer(array: Any, rank: Scalar) -> Array:
    """A view of a shared array as block `rank` of this cluster holds it. PTX `mapa`, for each thread.

    The peer must have started and must not end while the view is used: put `cluster.sync()` on both sides.

    Example:
        `cluster.peer(totals, 0)[cluster.rank()] = total`
    """
    array = as_array(array, "array")
    address = execute(isa.MAP_GENERIC, a=_generic_address(array), b=checked_rank(rank))
    return array.replaced(data=to_pointer(address, "generic"), space="generic")


@operation
def rank_of(array: Any) -> Value:
    """The rank of the block that holds a shared array or a view from `peer`. PTX `getctarank`."""
    return execute(isa.RANK_OF, a=_generic_address(as_array(array, "array")))


def _generic_address(array: Array) -> Value:
    if array.space == "global":
        raise UsageError(f"needs an array in shared memory, got {array}")
    return to_address(array.data, "generic")


@operation
def arrive(relaxed: bool = False) -> None:
    """Reach the cluster's barrier and go on. Every thread of every block calls it, and `wait` after it.

    PTX `barrier.cluster.arrive`. It publishes this thread's earlier writes, unless `relaxed`.
    """
    execute(isa.ARRIVE_RELAXED if constant(relaxed, "relaxed", bool) else isa.ARRIVE)


@operation
def wait() -> None:
    """Wait until every thread of the cluster has called `arrive`. PTX `barrier.cluster.wait`."""
    execute(isa.WAIT)


@operation
def sync() -> None:
    """`arrive()` and then `wait()`: `cuda.syncthreads` for a whole cluster."""
    arrive()
    wait()

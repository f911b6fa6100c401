"""Reaching the other blocks of a cluster."""

from __future__ import annotations

from numba_tc._isa import cluster as isa
from numba_tc._staging.backend import active
from numba_tc._staging.control import require
from numba_tc._staging.instructions import execute
from numba_tc._staging.values import Scalar, Value, narrowed


def checked_rank(rank: Scalar) -> Scalar:
    """`rank`, which must name a block of this cluster."""
    rank = narrowed(rank)
    require(rank >= 0, "needs a rank that is not negative, got {}", rank)
    if active().checked:
        size = execute(isa.SIZE)
        require(rank < size, "needs a rank below the cluster's size, {}, got {}", size, rank)
    return rank


def in_peer(address: Value, rank: Scalar) -> Value:
    """The shared address of the same place in another block."""
    return execute(isa.MAP_SHARED, a=address, b=checked_rank(rank))

"""The mbarriers of a kernel, as operations see them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._isa.mbarrier import ADD_TO_TALLY, NBYTES
from numba_tc._staging.control import require
from numba_tc._staging.instructions import execute
from numba_tc._staging.memory import Array, offset
from numba_tc._staging.peers import in_peer
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, narrowed

EXPECTED, COPIED = 0, 1
"""The tallies of bytes that follow a barrier in the checked mode. Hardware keeps only their difference."""


@dataclass(frozen=True, repr=False)
class Barriers(Struct):
    """mbarriers side by side in shared memory. `barriers[i]` is one of them."""

    address: Value
    """The shared address of the first, a uint32."""
    count: int
    has_tallies: bool

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Scalar) -> Barriers:
        index = narrowed(index)
        require((index >= 0) & (index < self.count), f"index {{}} is outside {self}", index)
        return self.replaced(address=offset(self.address, index * barrier_bytes(self.has_tallies)), count=1)

    def __repr__(self) -> str:
        return "one mbarrier" if self.count == 1 else f"{self.count} mbarriers"


def barrier_bytes(has_tallies: bool) -> int:
    return NBYTES * (3 if has_tallies else 1)


def barrier_address(barrier: Any) -> Value:
    """The shared address of `barriers[i]`, or of `(array, index)` in a uint64 shared array."""
    if isinstance(barrier, Barriers) and barrier.count == 1:
        return barrier.address
    array, index = barrier if isinstance(barrier, tuple) and len(barrier) == 2 else (None, None)
    if not (isinstance(array, Array) and array.dtype in (dtypes.uint64, dtypes.int64)):
        raise UsageError(
            "needs one barrier: barriers[i] from mbarrier.shared, or (array, index) in a uint64 shared "
            f"array; got {barrier}"
        )
    array.require_inside(index)
    return array.address(index, "shared", NBYTES)


def tallies(barrier: Any) -> list[Value]:
    """The shared addresses of a barrier's tallies, which are uint64, if it has them."""
    has_tallies = isinstance(barrier, Barriers) and barrier.has_tallies
    return [offset(barrier.address, NBYTES * (1 + which)) for which in (EXPECTED, COPIED) if has_tallies]


def add_to_tally(barrier: Any, which: int, nbytes: Scalar, rank: Scalar | None = None) -> None:
    if addresses := tallies(barrier):
        address = addresses[which] if rank is None else in_peer(addresses[which], rank)
        execute(ADD_TO_TALLY, a=address, b=cast(nbytes, dtypes.uint64))

"""The mbarriers of a kernel, as operations see them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._isa.mbarrier import NBYTES
from numba_tc._staging.control import require
from numba_tc._staging.memory import Array, offset
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, narrowed


@dataclass(frozen=True, repr=False)
class Barriers(Struct):
    """mbarriers side by side in shared memory. `barriers[i]` is one of them."""

    address: Value
    """The shared address of the first, a uint32."""
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Scalar) -> Barriers:
        index = narrowed(index)
        require((index >= 0) & (index < self.count), f"index {{}} is outside {self}", index)
        return Barriers(offset(self.address, index * NBYTES), 1)

    def __repr__(self) -> str:
        return "one mbarrier" if self.count == 1 else f"{self.count} mbarriers"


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

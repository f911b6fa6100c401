"""Where a run of bytes starts, in any of the ways that asynchronous instructions accept."""

from __future__ import annotations

import math
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Space
from numba_tc._staging.backend import active
from numba_tc._staging.control import require
from numba_tc._staging.memory import Array
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast


def array_of(place: Any) -> Array | None:
    """The array of `array` or of `(array, index)`."""
    array = place[0] if isinstance(place, tuple) and len(place) == 2 else place
    return array if isinstance(array, Array) else None


def dtype_of(place: Any) -> dtypes.DType | None:
    """The type of the elements at a place, unless it is a bare address."""
    return None if isinstance(place, Value) else getattr(array_of(place) or place, "dtype", None)


def address_of(place: Any, name: str, space: Space, alignment: int, nbytes: Scalar) -> Value:
    """The address of `nbytes` bytes that start at `place`.

    That is an array, or `(array, index)` with trailing zeros optional. In shared memory it may also be a
    struct with an `address`, such as a tile, or that uint32 itself.
    """
    if (array := array_of(place)) is not None:
        index = () if place is array else place[1]
        index = index if isinstance(index, tuple) else (index,)
        index += (0,) * (array.ndim - len(index))
        address = array.address(index, space, alignment)
        _require_room(array, index, name, nbytes)
        return address
    bare = getattr(place, "address", None) if isinstance(place, Struct) else place
    if space == "shared" and isinstance(bare, Value) and bare.dtype in (dtypes.uint32, dtypes.int32):
        return cast(bare, dtypes.uint32)
    others = ", a tile or a 32-bit address" if space == "shared" else ""
    raise UsageError(f"needs an array in {space} memory, (array, index){others} for {name}, got {place}")


def _require_room(array: Array, index: tuple[Scalar, ...], name: str, nbytes: Scalar) -> None:
    if not (active().checked or all(isinstance(size, int) for size in (*array.shape, nbytes))):
        return
    array.require_inside(index)
    start = array.byte_offset(index)
    if array.layout == "A":
        _require_unit_stride(array, name, nbytes)
        size = array.byte_offset(tuple(size - 1 for size in array.shape)) + array.dtype.nbytes
    else:
        size = math.prod(array.shape) * array.dtype.nbytes
    if isinstance(size, int) and isinstance(nbytes, int) and nbytes > size:
        raise UsageError(f"needs {nbytes} bytes for {name}, got {array}, which has {size}")
    require(start + nbytes <= size, f"needs {{}} bytes for {name}, but {{}} are left", nbytes, size - start)


def _require_unit_stride(array: Array, name: str, nbytes: Scalar) -> None:
    is_contiguous = nbytes <= array.dtype.nbytes
    for stride in array.strides:
        is_contiguous = is_contiguous | (stride == array.dtype.nbytes)
    require(is_contiguous, f"needs consecutive bytes for {name}, got an array with no axis of unit stride")

"""Where a run of bytes starts, in any of the ways that asynchronous instructions accept."""

from __future__ import annotations

import math
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Space
from numba_tc._staging.backend import active
from numba_tc._staging.control import require, require_always
from numba_tc._staging.memory import Array
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, select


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
    struct with an `address`, such as a tile, or that integer itself.
    """
    if (array := array_of(place)) is not None:
        index = () if place is array else place[1]
        index = index if isinstance(index, tuple) else (index,)
        index += (0,) * (array.ndim - len(index))
        address = array.address(index, space, alignment)
        _require_room(array, index, name, nbytes)
        if active().checked:
            excess = address % alignment
            require(excess == 0, f"needs {name} aligned to {alignment} bytes, got one {{}} past that", excess)
        return address
    bare = getattr(place, "address", None) if isinstance(place, Struct) else place
    if space == "shared" and isinstance(bare, Value) and bare.dtype.is_integer:
        return cast(bare, dtypes.uint32)
    others = ", a tile or a 32-bit address" if space == "shared" else ""
    raise UsageError(f"needs an array in {space} memory, (array, index){others} for {name}, got {place}")


def _require_room(array: Array, index: tuple[Scalar, ...], name: str, nbytes: Scalar) -> None:
    array.require_inside(index)
    rule = f"needs {{}} consecutive bytes for {name}, got {{}} in {array}"
    if array.layout == "A":  # a gap would give wrong data, so this is checked in every mode
        left = _consecutive_bytes(array, index)
        require_always(nbytes <= left, rule, nbytes, left)
    elif active().checked or all(isinstance(size, int) for size in (*array.shape, nbytes)):
        size = math.prod(array.shape) * array.dtype.nbytes
        if isinstance(size, int):
            require(nbytes <= size, rule, nbytes, size)
        left = size - array.byte_offset(index)
        require(nbytes <= left, rule, nbytes, left)


def _consecutive_bytes(array: Array, index: tuple[Scalar, ...]) -> Scalar:
    """How far the elements from `index` on, in C order, follow each other with no gap."""
    left = step = array.dtype.nbytes
    is_dense: Scalar = True
    for position, size, stride in reversed(list(zip(index, array.shape, array.strides))):
        is_dense = is_dense & ((stride == step) | (size == 1))
        left = select(is_dense, left + (size - 1 - position) * step, left)
        step = step * size
    return left

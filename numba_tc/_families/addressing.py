"""Where in an array the instructions find a row of elements, or a matrix."""

from __future__ import annotations

from typing import Any

from numba_tc._integers import ceil_div
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Space
from numba_tc._staging.backend import active
from numba_tc._staging.control import require, require_always, when
from numba_tc._staging.memory import Array
from numba_tc._staging.values import Scalar, Value


def require_unit_stride(array: Array, axis: int) -> None:
    """Stop the kernel, in every mode, unless an axis is contiguous: the wrong elements would be used."""
    if array.layout != "A":
        return
    stride = array.strides[axis]
    adjacent = (stride == array.dtype.nbytes) | (array.shape[axis] <= 1)
    rule = f"needs adjacent elements along axis {axis % array.ndim} of {array}, got a stride of {{}} bytes"
    require_always(adjacent, rule, stride)


def run_axis(array: Array) -> int:
    """The axis along which elements are adjacent: the last, or the first in Fortran order."""
    if array.ndim == 0:
        raise UsageError(f"needs an array with at least one axis, got {array}")
    return 0 if array.layout == "F" else array.ndim - 1


def matrix_order(array: Array) -> str | None:
    """The order, "row" or "col", of the matrix in the last two axes, where the array's type tells."""
    if array.layout == "F" and array.ndim > 2:
        raise UsageError(
            f"needs adjacent elements along one of the last two axes, got {array} in Fortran order"
        )
    return {"C": "row", "F": "col"}.get(array.layout)


def run_address(
    array: Array, index: Any, nbytes: int, space: Space | None = None, used_nbytes: Scalar = None
) -> Value:
    """The address of `nbytes` aligned, adjacent bytes, of which the first `used_nbytes` must exist."""
    axis, address = run_axis(array), array.address(index, space, nbytes)
    count = ceil_div(nbytes, array.dtype.nbytes)
    if count > 1:
        require_unit_stride(array, axis)
    if used_nbytes is None:
        array.require_inside(index, (count, *(1,) * (array.ndim - 1 - axis)))
    elif active().checked:
        with when(used_nbytes > 0):
            array.require_inside(index)
            left = (array.shape[axis] - array.indices(index)[axis]) * array.dtype.nbytes
            require(used_nbytes <= left, "reads {} bytes where {} are left in the row", used_nbytes, left)
    return address


def as_matrix(array: Any, name: str) -> Array:
    """`array`, whose last two axes must hold a matrix."""
    if not isinstance(array, Array) or array.ndim < 2:
        raise UsageError(f"needs an array of two or more axes for {name}, got {array}")
    return array


def moved(index: tuple[Scalar, ...], rows: Scalar, columns: Scalar) -> tuple[Scalar, ...]:
    return (*index[:-2], index[-2] + rows, index[-1] + columns)

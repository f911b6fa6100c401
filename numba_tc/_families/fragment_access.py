"""Fragments with a known layout, read and written by plain loads and stores that respect an array's edges."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from numba_tc._families.addressing import moved
from numba_tc._fragment import Fragment, FragmentType
from numba_tc._isa.dtypes import int64
from numba_tc._staging import memory
from numba_tc._staging.control import branch
from numba_tc._staging.memory import Array, offset
from numba_tc._staging.narrow_floats import cast_all
from numba_tc._staging.values import Scalar, Value, cast


def contains(array: Array, index: tuple[Scalar, ...], extent: tuple[int, int] = (1, 1)) -> Scalar:
    """Whether the block of `extent` elements from `index` on is in the array."""
    extents = (1,) * (array.ndim - 2) + extent
    along_axes = (
        (start >= 0) & (start <= size - needed) for start, needed, size in zip(index, extents, array.shape)
    )
    return reduce(operator.and_, along_axes)


def shifted(index: tuple[Scalar, ...], rows: Scalar, columns: Scalar) -> tuple[Scalar, ...]:
    """An index moved by a lane's own distances, in 64 bits so that one far outside stays outside."""
    return moved(index, cast(rows, int64), cast(columns, int64))


def load(fragment_type: FragmentType, array: Array, index: Any) -> Fragment:
    def read(accesses: list[tuple[Value, Scalar]], width: int) -> Fragment:
        runs = [memory.load(address, array.space, array.dtype, width, inside) for address, inside in accesses]
        return fragment_type.holding([element for run in runs for element in run])

    return _access(fragment_type, array, array.indices(index), read)


def store(array: Array, index: Any, fragment: Fragment) -> None:
    array.require_writable()
    elements = cast_all(fragment.elements, array.dtype)

    def write(accesses: list[tuple[Value, Scalar]], width: int) -> None:
        for start, (address, inside) in zip(range(0, len(elements), width), accesses):
            memory.store(address, array.space, elements[start : start + width], inside)

    _access(fragment.type, array, array.indices(index), write)


def _access[T](
    fragment_type: FragmentType,
    array: Array,
    index: tuple[Scalar, ...],
    move: Callable[[list[tuple[Value, Scalar]], int], T],
) -> T:
    """`move([(address, whether it is in the array), ...], elements at each)`, for this thread's elements.

    Away from the edges, and where the alignment allows it, adjacent elements share one unguarded access.
    """
    layout, thread = fragment_type.layout, fragment_type.thread()
    assert layout is not None
    along = -2 if layout.transposed else -1
    are_adjacent = isinstance(array.strides[along], int) and array.strides[along] == array.dtype.nbytes
    width = min(layout.run, 16 // array.dtype.nbytes) if are_adjacent else 1
    nbytes = width * array.dtype.nbytes
    origin = offset(array.address((0,) * array.ndim, alignment=nbytes), array.byte_offset(index))
    corner = (0,) * array.ndim
    own = layout(thread, 0)
    first = offset(origin, array.byte_offset(moved(corner, *own)))

    def accesses(step: int, guarded: bool) -> list[tuple[Value, Scalar]]:
        distances = [layout(0, element) for element in range(0, fragment_type.count, step)]
        return [
            (
                offset(first, array.byte_offset(moved(corner, *distance))),
                not guarded or contains(array, moved(shifted(index, *own), *distance)),
            )
            for distance in distances
        ]

    is_plain = contains(array, index, fragment_type.matrix_shape)
    if width > 1:
        is_plain = (origin % nbytes == 0) & (array.strides[-3 - along] % nbytes == 0) & is_plain
    return branch(is_plain, lambda: move(accesses(width, False), width), lambda: move(accesses(1, True), 1))

"""Loads and stores of up to 16 bytes in one instruction (`ld.v2`, `ld.v4`, `st.v2`, `st.v4`).

Each thread acts on its own, on all targets, in global or shared memory. The elements follow each other along
the last axis, or along the first of an array in Fortran order, and their address is a multiple of their size
in bytes. Where a slice has gaps between them, they are moved one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numba_tc._families.addressing import run_address, run_axis
from numba_tc._isa import dtypes
from numba_tc._isa import vector_mem as table
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.control import branch
from numba_tc._staging.instructions import execute
from numba_tc._staging.memory import Array, as_array, offset
from numba_tc._staging.narrow_floats import cast_all
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, constant, join, split

__all__ = ["View", "load", "store", "view"]


@operation
def load(
    array: Any,
    index: Any,
    count: int,
    nc: bool = False,
    evict: str | None = None,
    prefetch_bytes: int | None = None,
) -> tuple[Value, ...]:
    """A tuple of the `count` elements from `array[index]` on, which fill 1, 2, 4, 8 or 16 aligned bytes.

    PTX `ld`, with `.v2` or `.v4`. The three hints are for global memory.

    Args:
        nc: read through the cache that is not coherent, for data that nothing writes during the kernel.
        evict: the line's priority in L1: "normal", "first", "last", "unchanged" or "no_allocate".
        prefetch_bytes: 64, 128 or (from sm_80) 256, to bring that much of the neighbourhood into L2.

    Example:
        `a, b, c, d = vector_mem.load(x, 4 * i, 4)`
    """
    array = as_array(array, "array")
    nbytes = _access_bytes(array, count)

    def at_once(adjacent: Array) -> tuple[Value, ...]:
        if not constant(nc, "nc", bool) and evict is None and prefetch_bytes is None:
            return memory.load(run_address(adjacent, index, nbytes), array.space, array.dtype, count)
        record = table.load_record(nbytes, nc, evict, prefetch_bytes)
        return _regrouped(execute(record, a=run_address(adjacent, index, nbytes, "global")), array.dtype)

    def one_by_one() -> tuple[Value, ...]:
        return tuple(
            memory.load(each, array.space, array.dtype)[0] for each in _addresses(array, index, count)
        )

    return _by_stride(array, at_once, one_by_one)


@operation
def store(array: Any, index: Any, values: tuple[Scalar, ...], evict: str | None = None) -> None:
    """Write `values` from `array[index]` on, where they fill 1, 2, 4, 8 or 16 aligned bytes.

    PTX `st`, with `.v2` or `.v4`. `values` is what `load` gave, any tuple of numbers, or a vector such as
    `cuda.float32x4`; it is converted to the array's dtype. `evict` is as in `load`.

    Example:
        `vector_mem.store(y, 4 * i, (a, b, c, d))`
    """
    array = as_array(array, "array")
    if not isinstance(values, tuple):
        raise UsageError(f"needs a tuple of numbers or a vector such as cuda.float32x4, got {values}")
    array.require_writable()
    nbytes, elements = _access_bytes(array, len(values)), cast_all(values, array.dtype)

    def at_once(adjacent: Array) -> None:
        if evict is None:
            memory.store(run_address(adjacent, index, nbytes), array.space, elements)
        else:
            words = _regrouped(elements, table.words(nbytes)[0])
            execute(
                table.store_record(nbytes, evict), a=run_address(adjacent, index, nbytes, "global"), b=words
            )

    def one_by_one() -> None:
        for address, element in zip(_addresses(array, index, len(elements)), elements):
            memory.store(address, array.space, [element])

    _by_stride(array, at_once, one_by_one)


@dataclass(frozen=True)
class View(Struct):
    """An array seen as vectors. `v[i]` loads one, `v[i] = values` stores one, and `v.shape` counts them."""

    array: Array
    count: int

    @property
    def shape(self) -> tuple[Scalar, ...]:
        axis = run_axis(self.array)
        return tuple(size // self.count if i == axis else size for i, size in enumerate(self.array.shape))

    def __len__(self) -> Scalar:
        return self.shape[0]

    def _first_element(self, index: Any) -> tuple[Scalar, ...]:
        indices, axis = list(self.array.indices(index)), run_axis(self.array)
        vector = indices[axis]
        indices[axis] = (cast(vector, dtypes.int64) if isinstance(vector, Value) else vector) * self.count
        return tuple(indices)

    def __getitem__(self, index: Any) -> tuple[Value, ...]:
        return load(self.array, self._first_element(index), self.count)

    def __setitem__(self, index: Any, values: tuple[Scalar, ...]) -> None:
        if isinstance(values, tuple) and len(values) != self.count:
            raise UsageError(f"needs {self.count} values, got {len(values)}")
        store(self.array, self._first_element(index), values)


@operation
def view(array: Any, count: int) -> View:
    """The array as aligned vectors of `count` elements. Elements past the last whole vector are left out.

    Example:
        `vector_mem.view(y, 4)[i] = vector_mem.view(x, 4)[i]`
    """
    array = as_array(array, "array")
    array.address((0,) * array.ndim, alignment=_access_bytes(array, count))  # aligns a shared array
    return View(array, count)


def _access_bytes(array: Array, count: int) -> int:
    counts = [nbytes // array.dtype.nbytes for nbytes in table.ACCESS_BYTES if nbytes >= array.dtype.nbytes]
    if constant(count, "count") not in counts:
        raise UsageError(f"moves {' or '.join(map(str, counts))} {array.dtype} elements at once, got {count}")
    return count * array.dtype.nbytes


def _by_stride[T](array: Array, at_once: Callable[[Array], T], one_by_one: Callable[[], T]) -> T:
    """Only at run time does a slice tell whether its elements are adjacent."""
    if array.layout != "A":
        return at_once(array)
    are_adjacent = array.strides[run_axis(array)] == array.dtype.nbytes
    adjacent = array.replaced(strides=(*array.strides[:-1], array.dtype.nbytes))
    return branch(are_adjacent, lambda: at_once(adjacent), one_by_one)


def _addresses(array: Array, index: Any, count: int) -> list[Value]:
    array.require_inside(index, (count,))
    return [offset(array.address(index), step * array.strides[-1]) for step in range(count)]


def _regrouped(values: Sequence[Value], dtype: DType) -> tuple[Value, ...]:
    """The same bytes as values of another dtype."""
    given = values[0].dtype
    if given.kind == "complex":
        return _regrouped([part for value in values for part in split(value, dtypes.part_of(given))], dtype)
    if given is dtypes.boolean:
        return _regrouped(cast_all(values, dtypes.uint8), dtype)
    if dtype is dtypes.boolean:
        return cast_all(_regrouped(values, dtypes.uint8), dtype)
    if dtype.kind == "complex":
        values = _regrouped(values, dtypes.part_of(dtype))
    step = dtype.bits // values[0].dtype.bits
    if step <= 1:
        return tuple(part for value in values for part in split(value, dtype))
    return tuple(join(values[start : start + step], dtype) for start in range(0, len(values), step))

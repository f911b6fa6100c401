"""The part of a matrix that one thread holds for wmma, mma or wgmma."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Integral
from typing import Any, Literal

from numba_tc._isa import dtypes, layout_pictures, products
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._isa.layouts import LaneLayout
from numba_tc._staging.backend import active
from numba_tc._staging.control import require
from numba_tc._staging.elementwise import Elementwise
from numba_tc._staging.memory import Array
from numba_tc._staging.narrow_floats import cast_all
from numba_tc._staging.operation import Operation, operation
from numba_tc._staging.structs import Static
from numba_tc._staging.values import (
    Scalar,
    Value,
    bitcast,
    cast,
    narrowed,
    pack,
    select,
    special_register,
    thread_in_block,
    unpack,
)


@dataclass(frozen=True)
class FragmentType(Static):
    """What `wmma.fragment`, `mma.fragment` and `wgmma.fragment` return.

    Printing it shows which thread holds each element, and a notebook draws that as a picture.
    """

    family: Literal["wmma", "mma", "wgmma"]
    role: Literal["a", "b", "accumulator"]
    shape: tuple[int, int, int]
    dtype: DType
    count: int
    """The elements in each thread."""
    layout: LaneLayout | None
    """The row and column of a thread's element, where PTX defines them."""
    sparse: bool = False
    laid_out_for: int | None = None
    """For wmma's A and B: the bits of the dtype whose unknown layout this has. `astype` keeps it."""

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """The rows and columns that the threads hold together."""
        return products.matrix_shape(self.role, self.shape, self.sparse)

    @property
    def register_count(self) -> int:
        return products.register_count(self.dtype, self.count)

    @operation
    def from_registers(self, registers: Sequence[Scalar]) -> Fragment:
        """The fragment whose bits these registers hold; the inverse of `fragment.registers`."""
        if not isinstance(registers, tuple) or len(registers) != self.register_count:
            raise UsageError(f"needs a tuple of {self.register_count} registers for {self}, got {registers}")
        return Fragment(self, tuple(as_register(each, dtypes.register_of(self.dtype)) for each in registers))

    def holding(self, elements: Sequence[Value]) -> Fragment:
        """In a `staged.operation`: the fragment of these elements, converted to its dtype."""
        bits = self.dtype.bits
        if bits < 8:
            lowest = -(2 ** (bits - 1)) if self.dtype.kind == "int" else 0
            for number in (cast(each, dtypes.int64) for each in elements if active().checked):
                fits = (number >= lowest) & (number < lowest + 2**bits)
                require(fits, f"needs elements that fit {self.dtype}, got {{}}", number)
            fields = [cast(element, dtypes.uint32) % 2**bits for element in elements]
            words = (fields[start : start + 32 // bits] for start in range(0, len(fields), 32 // bits))
            shifted = ((field << bits * place for place, field in enumerate(word)) for word in words)
            return Fragment(self, tuple(reduce(operator.or_, word) for word in shifted))
        converted = cast_all(elements, self.dtype)
        padding = converted[:1] * (-len(converted) % max(1, 32 // bits))  # up to a whole register
        return Fragment(self, pack(converted + padding))

    def filled(self, scalar: Scalar) -> Fragment:
        return self.holding([cast(scalar, _scalar_dtype(self.dtype))] * self.count)

    def prototype(self) -> Fragment:
        return Fragment(self, (Value(dtypes.register_of(self.dtype), None),) * self.register_count)

    def thread(self) -> Value:
        """This thread's number among those that hold the fragment."""
        return thread_in_block() % 128 if self.family == "wgmma" else special_register("laneid")

    def require_array(self, array: Array) -> None:
        """Raise unless the array's elements are this fragment's."""
        if self.dtype.bits < 8:
            fits, needed = array.dtype.is_integer or array.dtype is dtypes.boolean, "integer"
        else:
            fits, needed = array.dtype.numpy == self.dtype.numpy, self.dtype.numpy.name
        if not fits:
            raise UsageError(f"needs {needed} elements for {self}, got {array}")

    def __repr__(self) -> str:
        options = ", sparse=True" * self.sparse
        return f'{self.family}.fragment("{self.role}", {self.shape}, {self.dtype}{options})'

    def __format__(self, specification: str) -> str:
        return format(repr(self), specification)  # messages name the type without drawing it

    def __str__(self) -> str:
        title = f"{self!r}: {self.count} elements in {self.register_count} register(s) of each thread"
        if self.layout is None:
            return f"{title}, in an order that PTX leaves open"
        return f"{title}\n{layout_pictures.text(self.layout, self.count)}"

    def _repr_svg_(self) -> str | None:
        return None if self.layout is None else layout_pictures.svg(self.layout, self.count, repr(self))


class TypeMaker(Operation):
    """A function of constants that makes a type, on the host as well as in a kernel."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.body(*args, **kwargs)


def as_shape(shape: Any) -> products.Shape:
    if not (
        isinstance(shape, tuple | list) and len(shape) == 3 and all(isinstance(n, Integral) for n in shape)
    ):
        raise UsageError(f"needs three constant integers (M, N, K) for shape, got {shape}")
    m, n, k = map(int, shape)
    return m, n, k


def _scalar_dtype(dtype: DType) -> DType:
    """How a kernel sees an element: those of less than a byte as a byte."""
    if dtype.bits >= 8:
        return dtype
    return dtypes.int8 if dtype.kind == "int" else dtypes.uint8


def as_register(scalar: Scalar, dtype: DType) -> Value:
    """The bits of a scalar as a register. Numba widens integers as it computes, so they are cut back."""
    if isinstance(scalar, Value) and scalar.dtype.bits == dtype.bits:
        return bitcast(scalar, dtype)
    if isinstance(scalar, int) or (isinstance(scalar, Value) and scalar.dtype.is_integer):
        return bitcast(cast(scalar, dtypes.unsigned(dtype.bits)), dtype)
    if dtype.kind != "float":
        raise UsageError(f"needs a register of {dtype.bits} bits, got {scalar}")
    return cast(scalar, dtype)


@dataclass(frozen=True, repr=False)
class Fragment(Elementwise):
    """An immutable value: `len(f)`, `f[i]`, arithmetic, and the methods below."""

    type: FragmentType
    registers: tuple[Value, ...]

    @property
    def elements(self) -> tuple[Value, ...]:
        """This thread's elements."""
        dtype = self.type.dtype
        if dtype.bits >= 8:
            return unpack(self.registers, dtype)[: self.type.count]
        words = (
            cast(each, dtypes.int32 if dtype.kind == "int" else dtypes.uint32) for each in self.registers
        )
        rest = 32 - dtype.bits
        return tuple(
            cast(word << (rest - start) >> rest, _scalar_dtype(dtype))
            for word in words
            for start in range(0, 32, dtype.bits)
        )

    def __len__(self) -> int:
        return self.type.count

    def __getitem__(self, index: Scalar) -> Value:
        index = self._checked(index)
        elements = self.elements
        if isinstance(index, int):
            return elements[index]
        chosen = elements[0]
        for position, element in enumerate(elements[1:], 1):  # folds away in an unrolled loop
            chosen = select(index == position, element, chosen)
        return chosen

    @operation
    def replace(self, index: Scalar, scalar: Scalar) -> Fragment:
        """A copy whose element `index` is `scalar`."""
        index, new = self._checked(index), cast(scalar, _scalar_dtype(self.type.dtype))
        return self.type.holding([select(index == i, new, old) for i, old in enumerate(self.elements)])

    @operation
    def position(self, index: Scalar) -> tuple[Scalar, Scalar]:
        """The row and column of this thread's element `index`."""
        if self.type.layout is None:
            raise UsageError(f"PTX does not define the layout of {self.type}; mma's fragments have one")
        return self.type.layout(self.type.thread(), self._checked(index))

    def _checked(self, index: Scalar) -> Scalar:
        index = narrowed(index)
        require((index >= 0) & (index < len(self)), f"index {{}} is outside {len(self)} elements", index)
        return index

    def _with_elements(self, elements: Sequence[Value]) -> Fragment:
        dtype = elements[0].dtype
        if dtype is dtypes.boolean:  # which has no bytes to pack
            dtype = dtypes.uint8
        changed = self.type if dtype is _scalar_dtype(self.type.dtype) else replace(self.type, dtype=dtype)
        return changed.holding(elements)

    def _broadcast(self, matrices: Sequence[Any]) -> tuple[Fragment, list[Sequence[Value]]]:
        for other in matrices:
            if not isinstance(other, Fragment) or replace(other.type, dtype=self.type.dtype) != self.type:
                raise UsageError(f"needs a scalar or a fragment laid out as {self.type}, got {other}")
        return self, [other.elements for other in matrices]

    def __repr__(self) -> str:
        return repr(self.type)


def as_fragment_type(item: Any, *families: str) -> FragmentType:
    """`item`, which must be a fragment type of one of the families."""
    if not isinstance(item, FragmentType) or item.family not in families:
        raise UsageError(f"needs a type that {families[0]}.fragment made, got {_described(item)}")
    return item


def as_fragment(item: Any, *families: str) -> Fragment:
    """`item`, which must be a fragment of one of the families."""
    if not isinstance(item, Fragment) or item.type.family not in families:
        raise UsageError(f"needs a filled or loaded fragment of {families[0]}, got {_described(item)}")
    return item


def _described(item: Any) -> str:
    return {Fragment: "a value of ", FragmentType: "the type "}.get(type(item), "") + format(item)

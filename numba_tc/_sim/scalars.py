"""Numbers as kernel code holds them, and vectors of them.

Floats are NumPy scalars. Integers are Python's, because Numba widens their arithmetic to 64 bits and NumPy
does not; one that is not an int64 remembers its type until it is computed with.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._sim.places import Vector

_UINT64_MASK = 2**64 - 1


class Integer(int):
    """Calling a subclass converts as C does."""

    __slots__ = ()
    element: ClassVar[DType]
    dtype: ClassVar[np.dtype[Any]]
    lowest: ClassVar[int]
    mask: ClassVar[int]

    def __new__(cls, number: Any = 0) -> Self:
        if not isinstance(number, int):
            number = int(convert(np.array([number]), cls.element)[0])
        return int.__new__(cls, ((number - cls.lowest) & cls.mask) + cls.lowest)

    def view(self, dtype: Any) -> Any:
        other = dtypes.of(dtype)
        return scalars_of(np.array([int(self)], self.dtype).view(other.numpy), other)[0]


def _wrapping(function: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    def method(left: Any, right: Any) -> Any:
        exact = function(int(left), int(right) if isinstance(right, int) else right)
        return integer_type(dtypes.uint64)(exact) if isinstance(right, Unsigned) else exact

    return method


class Unsigned(Integer):
    """Arithmetic between two of these gives a uint64."""

    __slots__ = ()
    __add__, __sub__, __mul__ = map(_wrapping, (operator.add, operator.sub, operator.mul))
    __and__, __or__, __xor__ = map(_wrapping, (operator.and_, operator.or_, operator.xor))
    __lshift__, __rshift__ = map(_wrapping, (operator.lshift, operator.rshift))

    def __invert__(self) -> Self:
        return type(self)(~int(self))


@cache
def integer_type(dtype: DType) -> type[Integer]:
    signed = dtype.kind == "int"
    facts = {"element": dtype, "dtype": dtype.numpy, "mask": 2**dtype.bits - 1, "__slots__": ()}
    facts["lowest"] = -(2 ** (dtype.bits - 1)) if signed else 0
    return type(dtype.name, (Integer if signed else Unsigned,), facts)


def scalar_type(dtype: DType) -> Callable[[Any], Any]:
    """What converts a number to `dtype` in kernel code."""
    return integer_type(dtype) if dtype.is_integer else dtype.numpy.type


def scalars_of(vector: Vector, dtype: DType) -> list[Any]:
    if dtype.kind in ("float", "complex"):
        return list(vector)
    if dtype is dtypes.int64 or dtype is dtypes.boolean:
        return vector.tolist()
    return list(map(partial(int.__new__, integer_type(dtype)), vector.tolist()))


@cache
def _dtype_of_type(kind: type) -> DType | None:
    """The dtype of numbers of a class, or None if it is no class of numbers."""
    if issubclass(kind, Integer):
        return kind.element
    if issubclass(kind, np.generic):
        return None if issubclass(kind, np.flexible) else dtypes.of(kind)
    builtins = {bool: dtypes.boolean, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}
    return next((dtype for builtin, dtype in builtins.items() if issubclass(kind, builtin)), None)


def dtype_of(item: object) -> DType | None:
    kind: Any = type(item)
    return _dtype_of_type(kind)


def is_weak(kind: type) -> bool:
    """Whether numbers of this class are Python's own, as literals are."""
    return not issubclass(kind, Integer | np.generic)


@cache
def unified(kinds: frozenset[type]) -> DType:
    """The dtype of a variable that holds numbers of these classes. Python's floats give way to NumPy's."""
    found: dict[type, Any] = {kind: _dtype_of_type(kind) for kind in kinds}
    inexact = {kind: dtype for kind, dtype in found.items() if dtype.kind in ("float", "complex")}
    typed = {dtype for kind, dtype in inexact.items() if not is_weak(kind)}
    candidates = typed or set(inexact.values()) or set(found.values())
    if complex in kinds:
        candidates.add(dtypes.complex64)
    if len(candidates) == 1:
        return candidates.pop()
    common = dtypes.of(np.result_type(*(np.float32 if d.is_narrow_float else d.numpy for d in candidates)))
    return common if inexact or common.is_integer else dtypes.int64


def vector_of(numbers: Sequence[Any], dtype: DType) -> Vector:
    """Numbers that `dtype` can hold, except that integers wrap."""
    if dtype.kind in ("float", "complex", "bool"):
        return np.array(numbers, dtype.numpy)
    try:
        return np.array(numbers, np.int64).astype(dtype.numpy, copy=False)
    except OverflowError:
        return np.array([int(number) & _UINT64_MASK for number in numbers], np.uint64).astype(dtype.numpy)


def convert(vector: Vector, dtype: DType) -> Vector:
    """A C cast as the GPU does it: a float saturates on its way to an integer, and NaN becomes zero."""
    if vector.dtype.kind in "iub" or not dtype.is_integer:
        return vector.astype(dtype.numpy, copy=False)
    register = np.iinfo(dtype.numpy if dtype.bits >= 16 else np.int16 if dtype.kind == "int" else np.uint16)
    wide = np.nan_to_num(vector.astype(np.float64))
    too_large = wide >= register.max
    inside = np.where(too_large, 0, np.maximum(wide, register.min)).astype(register.dtype)
    return np.where(too_large, register.max, inside).astype(dtype.numpy)


def unpack(registers: Vector, dtype: DType) -> Vector:
    """The elements in registers of shape (count, lanes), lowest first, with shape (elements, lanes)."""
    by_lane = np.ascontiguousarray(registers.T)
    if dtype.bits < 8:
        shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
        by_lane = (by_lane.view(np.uint8)[..., None] >> shifts & 2**dtype.bits - 1).reshape(len(by_lane), -1)
    return by_lane.view(dtype.numpy).T


def pack(elements: Vector, dtype: DType, register: DType) -> Vector:
    """The inverse of `unpack`."""
    by_lane = np.ascontiguousarray(elements.T)
    if dtype.bits < 8:
        shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
        fields = (by_lane.view(np.uint8) & 2**dtype.bits - 1).reshape(len(by_lane), -1, len(shifts))
        by_lane = (fields << shifts).sum(axis=-1, dtype=np.uint8)
    return by_lane.view(register.numpy).T

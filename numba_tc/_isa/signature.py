"""The types of a kernel's arguments, as plain data that needs no compiler."""

from __future__ import annotations

from dataclasses import dataclass

from numba_tc._isa.dtypes import DType
from numba_tc._isa.tensor_map import BoxLayout


@dataclass(frozen=True)
class ArrayType:
    dtype: DType
    ndim: int
    layout: str = "A"
    readonly: bool = False


@dataclass(frozen=True)
class TensorMapType:
    layout: BoxLayout
    readonly: bool = False


@dataclass(frozen=True)
class TupleType:
    kind: type
    """`tuple`, or a named tuple's class."""
    items: tuple[ArgumentType, ...]


ArgumentType = DType | ArrayType | TensorMapType | TupleType

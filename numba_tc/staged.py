"""Operations of your own: Python that runs while a kernel compiles, and leaves instructions behind.

Kernels call an `operation`. The other functions here are for its body, and for the plain functions that it
calls. The tiles and the bundled kernels are written with them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba_tc._integers import ceil_div, round_up
from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import (
    DType,
    boolean,
    complex64,
    complex128,
    complex_of,
    float32,
    float64,
    int32,
    int64,
    part_of,
    uint32,
    uint64,
)
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Space
from numba_tc._staging import memory, narrow_floats, values
from numba_tc._staging.control import branch, call, for_range, repeat_while, when
from numba_tc._staging.extremes import extreme, pairwise
from numba_tc._staging.memory import Array, offset, store, to_pointer
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Static, Struct
from numba_tc._staging.values import Scalar, Value, larger, narrowed, pack, select, smaller, special_register
from numba_tc._staging.windows import Window

__all__ = [
    "Array",
    "DType",
    "Scalar",
    "Space",
    "Static",
    "Struct",
    "UsageError",
    "Value",
    "Window",
    "bitcast",
    "boolean",
    "branch",
    "call",
    "cast",
    "cast_all",
    "ceil_div",
    "complex64",
    "complex128",
    "complex_of",
    "dtype_of",
    "extreme",
    "float32",
    "float64",
    "for_range",
    "int32",
    "int64",
    "join",
    "larger",
    "load",
    "narrowed",
    "offset",
    "operation",
    "pack",
    "pairwise",
    "part_of",
    "repeat_while",
    "round_all",
    "round_up",
    "select",
    "smaller",
    "special_register",
    "split",
    "store",
    "to_pointer",
    "uint32",
    "uint64",
    "unpack",
    "when",
]


def dtype_of(spelling: Any) -> DType:
    """The `DType` that a NumPy, ml_dtypes or Numba dtype stands for, to compare with a value's."""
    return dtypes.of(spelling)


def cast(number: Scalar, dtype: Any) -> Value:
    """Convert as C does: floats round to nearest even, integers wrap, and floats truncate to integers."""
    return values.cast(number, dtypes.of(dtype))


def cast_all(numbers: Sequence[Scalar], dtype: Any) -> tuple[Value, ...]:
    """`cast` each number, two at a time where one instruction does that."""
    return narrow_floats.cast_all(numbers, dtypes.of(dtype))


def round_all(numbers: Sequence[Value], dtype: Any) -> tuple[Value, ...]:
    """`cast_all`, but conversions to integers round to nearest and saturate, and NaN gives 0."""
    return narrow_floats.round_all(numbers, dtypes.of(dtype))


def bitcast(value: Value, dtype: Any) -> Value:
    """The same bits as another dtype of that width."""
    return join([value], dtype)


def join(parts: Sequence[Value], dtype: Any) -> Value:
    """The bits of `parts`, lowest first, as one value; or a complex number from its two parts."""
    dtype = dtypes.of(dtype)
    if sum(part.dtype.bits for part in parts) != dtype.bits:
        raise UsageError(f"needs {dtype.bits} bits for {dtype}, got {', '.join(map(str, parts))}")
    return values.join(parts, dtype)


def split(value: Value, dtype: Any) -> tuple[Value, ...]:
    """The inverse of `join`."""
    dtype = dtypes.of(dtype)
    if value.dtype.bits % dtype.bits:
        raise UsageError(f"cannot split {value} into parts of {dtype}")
    return values.split(value, dtype)


def unpack(registers: Sequence[Value], dtype: Any) -> tuple[Value, ...]:
    """The inverse of `pack`."""
    return tuple(element for register in registers for element in split(register, dtype))


def load(address: Value, space: Space, dtype: Any, count: int = 1, when: Scalar = True) -> tuple[Value, ...]:
    """`count` elements in one aligned access of at most 16 bytes; zeros in threads where `when` is false."""
    return memory.load(address, space, dtypes.of(dtype), count, when)

"""Conversions to and from the floats that have no arithmetic of their own."""

from __future__ import annotations

from collections.abc import Sequence

from numba_tc._isa import cvt
from numba_tc._isa.dtypes import DType, bfloat16, float16, float32, uint16, uint32
from numba_tc._staging.backend import active
from numba_tc._staging.instructions import execute
from numba_tc._staging.values import Value, bitcast, cast, split


def convert(value: Value, dtype: DType) -> Value:
    """Convert one value where either side is a narrow float."""
    if value.dtype is float16:
        return cast(execute(cvt.WIDEN_FLOAT16, a=value), dtype)
    if value.dtype is bfloat16:
        return cast(bitcast(cast(bitcast(value, uint16), uint32) << 16, float32), dtype)
    return execute(cvt.narrow(dtype), a=cast(value, float32))


def cast_all(values: Sequence[Value], dtype: DType) -> tuple[Value, ...]:
    """`cast` each value, two at a time where one instruction does that."""
    in_pairs = dtype in (float16, bfloat16) and values[0].dtype is float32 and len(values) % 2 == 0
    if not (in_pairs and active().target.has(cvt.narrow_pair(dtype).targets)):
        return tuple(cast(value, dtype) for value in values)
    pairs = (execute(cvt.narrow_pair(dtype), a=high, b=low) for low, high in zip(values[::2], values[1::2]))
    return tuple(half for pair in pairs for half in split(pair, dtype))

"""Conversions between float32 and the narrow floats (`cvt`).

Each thread converts on its own. Results are rounded once, to nearest even, and are the same on every target:
integer arithmetic takes the place of a missing instruction. fp8 saturates, and NaN stays NaN.
"""

from __future__ import annotations

from typing import Any

from numba_tc._fragment import as_register
from numba_tc._isa import cvt as table
from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._staging.narrow_floats import cast_all, round_all
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, cast, common_dtype, is_scalar, join, split

__all__ = ["nearest", "pack", "unpack"]


@operation
def nearest(value: Scalar, dtype: Any) -> Value:
    """The number of `dtype` that is nearest to `value`. Integers saturate too, and NaN gives the integer 0.

    PTX `cvt.rn`, or `cvt.rni` to an integer. For `tc.tfloat32` the result is a float32.

    Example:
        `y[i] = cvt.nearest(x[i] * scale, ml_dtypes.float8_e4m3fn)`
    """
    if not is_scalar(value):
        raise UsageError(f"needs a number, got {value}")
    (rounded,) = round_all([cast(value, common_dtype(value))], dtypes.of(dtype))
    return cast(rounded, dtypes.of(rounded.dtype.numpy))


@operation
def pack(values: tuple[Scalar, ...], dtype: Any) -> Value:
    """Round a tuple of two values, or of four for fp8, into one unsigned integer, the first lowest.

    PTX `cvt.rn.f16x2.f32` and `cvt.rn.bf16x2.f32` from sm_80; `cvt.rn.satfinite.e4m3x2.f32` and
    `cvt.rn.satfinite.e5m2x2.f32` from sm_89.

    Example:
        `register = cvt.pack((x, y), np.float16)`
    """
    narrow = _packed_dtype(dtype)
    if not isinstance(values, tuple) or len(values) not in (2, 32 // narrow.bits):
        raise UsageError(f"needs a tuple of two values, or of four for fp8, got {values}")
    return join(cast_all(values, narrow), dtypes.unsigned(len(values) * narrow.bits))


@operation
def unpack(register: Scalar, dtype: Any) -> tuple[Value, ...]:
    """The float32 values in a register, lowest first: the inverse of `pack`, and exact.

    A 16-bit register holds two fp8 values; any other is taken as 32 bits.

    Example:
        `x, y = cvt.unpack(register, np.float16)`
    """
    is_short = isinstance(register, Value) and register.dtype.bits == 16
    bits = as_register(register, dtypes.uint16 if is_short else dtypes.uint32)
    return cast_all(split(bits, _packed_dtype(dtype)), dtypes.float32)


def _packed_dtype(spelling: Any) -> DType:
    dtype = dtypes.of(spelling)
    if dtype not in table.PAIR_SINCE:
        raise UsageError(f"needs one of {', '.join(map(str, table.PAIR_SINCE))}, got {dtype}")
    return dtype

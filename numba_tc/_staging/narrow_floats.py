"""Conversions to and from the floats that have no arithmetic of their own, and the rounding of results.

Each rounds once, to nearest even, and gives the same number on every target: where an instruction is missing,
integer arithmetic takes its place. fp8 saturates, infinities included, and NaN stays NaN.
"""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from numba_tc._isa import cvt, dtypes
from numba_tc._isa.dtypes import (
    DType,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    tfloat32,
    uint8,
    uint16,
    uint32,
)
from numba_tc._staging.instructions import available, execute
from numba_tc._staging.values import Scalar, Value, bitcast, cast, larger, select, smaller, split

_FRACTION_BITS = {float32: 23, float64: 52, tfloat32: 10, bfloat16: 7, float8_e4m3fn: 3, float8_e5m2: 2}
_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000  # as the bits of a float32


def convert(value: Value, dtype: DType) -> Value:
    """Convert one value where either side is a narrow float."""
    if not dtype.is_narrow_float:
        return cast(_widened(value), dtype)
    single = _before_rounding(value, dtype)
    if dtype.bits == 8:
        if available(cvt.narrow_pair(dtype)):
            return split(execute(cvt.narrow_pair(dtype), a=0.0, b=single), dtype)[0]
        return _to_float8(single, dtype)
    if available(cvt.narrow(dtype)):
        return execute(cvt.narrow(dtype), a=single)
    return _to_shorter_fraction(single, dtype)


def cast_all(values: Sequence[Scalar], dtype: DType) -> tuple[Value, ...]:
    """`cast` each value, two at a time where one instruction does that."""
    need_conversion = all(isinstance(value, Value) and value.dtype is not dtype for value in values)
    if not (need_conversion and dtype in cvt.PAIR_SINCE and available(cvt.narrow_pair(dtype))):
        return tuple([cast(value, dtype) for value in values])
    converted: list[Value] = []
    for pair in zip(values[::2], values[1::2]):
        low, high = (_before_rounding(value, dtype) for value in pair)
        converted += split(execute(cvt.narrow_pair(dtype), a=high, b=low), dtype)
    return (*converted, *(cast(odd_one, dtype) for odd_one in values[len(converted) :]))


def round_all(values: Sequence[Value], dtype: DType) -> tuple[Value, ...]:
    """The nearest number of `dtype` to each value. Integers round and saturate too, and NaN gives 0."""
    if not dtype.is_integer:
        return cast_all(values, dtype)
    return tuple([_saturated(_nearest_integer(value, dtype), dtype) for value in values])


def _nearest_integer(value: Value, dtype: DType) -> Value:
    """A float as an integer that is at least as wide as `dtype`."""
    if value.dtype.kind != "float":
        return value
    real = _widened(value) if value.dtype.is_narrow_float else value
    integer = dtype if dtype.bits >= 32 else dtypes.int32
    rounded = execute(cvt.nearest_integer(integer, real.dtype), a=real)
    return rounded if real.dtype is float32 and integer.bits == 32 else select(real == real, rounded, 0)


def _saturated(value: Value, dtype: DType) -> Value:
    if value.dtype.is_integer:
        has, allowed = np.iinfo(value.dtype.numpy), np.iinfo(dtype.numpy)
        if has.min < allowed.min:
            value = larger(value, allowed.min)
        if has.max > allowed.max:
            value = smaller(value, allowed.max)
    return cast(value, dtype)


def _widened(value: Value) -> Value:
    """A narrow float as the float32 that equals it."""
    if value.dtype is tfloat32:
        return bitcast(value, float32)
    if value.dtype is bfloat16:
        return bitcast(cast(bitcast(value, uint16), uint32) << 16, float32)
    if value.dtype is float16:
        return execute(cvt.WIDEN_FLOAT16, a=value)
    byte = cast(bitcast(value, uint8), uint16)
    if value.dtype is float8_e5m2:  # the upper half of a float16
        return _widened(bitcast(byte << 8, float16))
    if available(cvt.WIDEN_E4M3_PAIR):
        return _widened(split(execute(cvt.WIDEN_E4M3_PAIR, a=byte), float16)[0])
    # In the fields of a float16, whose exponent's bias is greater by 8, subnormals come out right too.
    magnitude = byte & 0x7F
    half = select(magnitude == 0x7F, 0x7FFF, magnitude << 7 | (byte & 0x80) << 8)
    return _widened(bitcast(half, float16)) * 256.0


def _before_rounding(value: Value, dtype: DType) -> Value:
    """A float32 that rounds to the same `dtype` as `value` does.

    What float32 cannot hold is rounded to odd, which never lands on a tie of the second rounding.
    """
    if value.dtype.is_narrow_float:
        return _widened(value)
    if value.dtype.is_integer and value.dtype.bits >= 32 and dtype in (bfloat16, tfloat32):
        value = _integer_rounded_to_odd(value)  # the other types overflow before float32 is inexact
    if value.dtype is not float64:
        return cast(value, float32)
    nearest = cast(value, float32)
    bits, widened = bitcast(nearest, uint32), cast(nearest, float64)
    is_above, is_below = widened > value, widened < value
    toward_zero = bits - cast(select(value < 0.0, is_below, is_above), uint32)
    return bitcast(toward_zero | cast(is_above | is_below, uint32), float32)


def _integer_rounded_to_odd(value: Value) -> Value:
    """An integer as the float of its own width."""
    real = float32 if value.dtype.bits == 32 else float64
    limit = 2 << _FRACTION_BITS[real]
    last_bit = 2**value.dtype.bits // limit
    is_exact = (value < limit) & (value > -limit) if value.dtype.kind == "int" else value < limit
    dropped = value & (last_bit - 1)
    return cast(select(is_exact | (dropped == 0), value, (value - dropped) | last_bit), real)


def _shifted_to_nearest_even(bits: Value, shift: int) -> Value:
    return (bits + ((1 << shift - 1) - 1) + (bits >> shift & 1)) >> shift


def _to_shorter_fraction(single: Value, dtype: DType) -> Value:
    """bfloat16 and tfloat32 share float32's exponent, into which a carry may run."""
    bits, shift = bitcast(single, uint32), _FRACTION_BITS[float32] - _FRACTION_BITS[dtype]
    kept = select((bits & _MAGNITUDE) > _INFINITY, _MAGNITUDE >> shift, _shifted_to_nearest_even(bits, shift))
    return bitcast(kept << shift if dtype is tfloat32 else cast(kept, uint16), dtype)


def _to_float8(single: Value, dtype: DType) -> Value:
    limits = ml_dtypes.finfo(dtype.numpy)
    bits, shift = bitcast(single, uint32), _FRACTION_BITS[float32] - _FRACTION_BITS[dtype]
    magnitude = smaller(bits & _MAGNITUDE, _bits_of(limits.max))
    bias_difference = _bits_of(limits.smallest_normal) - (1 << _FRACTION_BITS[float32])
    normal = _shifted_to_nearest_even(magnitude - bias_difference, shift)
    # Added to this number, whose last bit is worth one subnormal step, a value is rounded to such steps.
    rounder = float(limits.smallest_subnormal) * 2 ** _FRACTION_BITS[float32]
    subnormal = bitcast(bitcast(magnitude, float32) + rounder, uint32) - _bits_of(rounder)
    byte = select(magnitude < _bits_of(limits.smallest_normal), subnormal, normal) | (bits >> 24 & 0x80)
    return bitcast(cast(select((bits & _MAGNITUDE) > _INFINITY, 0x7F, byte), uint8), dtype)


def _bits_of(number: float) -> int:
    return int(np.float32(number).view(np.uint32))

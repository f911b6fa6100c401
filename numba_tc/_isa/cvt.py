"""Conversions to and from the narrow floats, and from floats to the nearest integer."""

from collections.abc import Iterable
from functools import cache
from itertools import product

from numba_tc._isa import dtypes, targets
from numba_tc._isa.dtypes import DType, bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, tfloat32
from numba_tc._isa.instruction import Instruction, result, source

_SINGLE_SINCE = {float16: "sm_75", bfloat16: "sm_80", tfloat32: "sm_90a"}
PAIR_SINCE = {float16: "sm_80", bfloat16: "sm_80", float8_e4m3fn: "sm_89", float8_e5m2: "sm_89"}


def _unary(name: str, to: DType, of: DType, since: str = "sm_75") -> Instruction:
    return Instruction(
        f"{name} $d, $a;", {"d": result(to), "a": source(of)}, targets.since(since), effects=False
    )


WIDEN_FLOAT16 = _unary("cvt.f32.f16", float32, float16)
WIDEN_E4M3_PAIR = _unary("cvt.rn.f16x2.e4m3x2", dtypes.uint32, dtypes.uint16, "sm_89")


@cache
def narrow(dtype: DType) -> Instruction:
    """Round one float32 to float16, bfloat16 or tfloat32."""
    return _unary(f"cvt.rn.{dtype.ptx}.f32", dtype, float32, _SINGLE_SINCE[dtype])


@cache
def narrow_pair(dtype: DType) -> Instruction:
    """Round two float32 values into one register; `a` goes to its upper half. fp8 saturates."""
    operands = {"d": result(dtypes.unsigned(2 * dtype.bits)), "a": source(float32), "b": source(float32)}
    text = f"cvt.rn{'.satfinite' * (dtype.bits == 8)}.{dtype.ptx}x2.f32 $d, $a, $b;"
    return Instruction(text, operands, targets.since(PAIR_SINCE[dtype]), effects=False)


@cache
def nearest_integer(integer: DType, real: DType) -> Instruction:
    """Round and saturate. NaN gives 0 from float32 to 32 bits, and otherwise only the top bit set."""
    return _unary(f"cvt.rni.{integer.ptx}.{real.ptx}", integer, real)


def records() -> Iterable[Instruction]:
    integers = (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64)
    return (
        WIDEN_FLOAT16,
        WIDEN_E4M3_PAIR,
        *map(narrow, _SINGLE_SINCE),
        *map(narrow_pair, PAIR_SINCE),
        *(nearest_integer(*types) for types in product(integers, (float32, dtypes.float64))),
    )

"""Conversions to and from the narrow floats."""

from functools import cache

from numba_tc._isa import dtypes, targets
from numba_tc._isa.dtypes import DType, bfloat16, float16, float32
from numba_tc._isa.instruction import Instruction, result, source

_TARGETS = {float16: targets.ALL, bfloat16: targets.since("sm_80")}


@cache
def narrow(dtype: DType) -> Instruction:
    """Round one float32."""
    operands = {"d": result(dtype), "a": source(float32)}
    return Instruction(f"cvt.rn.{dtype.ptx}.f32 $d, $a;", operands, _TARGETS[dtype], effects=False)


@cache
def narrow_pair(dtype: DType) -> Instruction:
    """Round two float32 values into one register; `a` goes to its upper half."""
    operands = {"d": result(dtypes.unsigned(2 * dtype.bits)), "a": source(float32), "b": source(float32)}
    text = f"cvt.rn.{dtype.ptx}x2.f32 $d, $a, $b;"
    return Instruction(text, operands, targets.since("sm_80"), effects=False)


WIDEN_FLOAT16 = Instruction(
    "cvt.f32.f16 $d, $a;", {"d": result(float32), "a": source(float16)}, effects=False
)

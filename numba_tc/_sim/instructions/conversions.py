"""cvt."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Instruction
from numba_tc._sim import scalars
from numba_tc._sim.instructions.opcodes import Opcode, handles, parse
from numba_tc._sim.places import Vector

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

TFLOAT32_MASK = np.uint32(0xFFFFE000)
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


@handles("cvt.rn", "cvt.rna", "cvt.f32", *(f"cvt.{rounding}" for rounding in _ROUNDINGS))
def _convert(batch: Batch, instruction: Instruction, *sources: Vector) -> Vector:
    opcode = parse(instruction.name)
    to, of = opcode.types
    register = instruction.operands[instruction.outputs[0]].dtype
    # The first of two sources goes to the upper half.
    elements = scalars.unpack(np.array(sources[::-1]), of)
    return scalars.pack(_converted(elements, to, opcode), to, register)[0]


def _converted(elements: Vector, to: DType, opcode: Opcode) -> Vector:
    if rounding := opcode.choice(*_ROUNDINGS):
        rounded = scalars.convert(_ROUNDINGS[rounding](elements), to)
        if to.is_integer and (to.bits == 64 or elements.dtype == np.float64):
            rounded[np.isnan(elements)] = scalars.integer_type(to)(1 << to.bits - 1)
        return rounded
    if "relu" in opcode:
        elements = np.maximum(elements, 0)
    if "satfinite" in opcode:
        largest = float(ml_dtypes.finfo(to.numpy).max)
        elements = np.clip(elements, -largest, largest)
    if to is not dtypes.tfloat32:
        return elements.astype(to.numpy)
    bits = elements.view(np.uint32)
    half = 0x1000 if "rna" in opcode else 0xFFF + (bits >> 13 & 1)
    return np.where(np.isnan(elements), np.float32(np.nan), (bits + half & TFLOAT32_MASK).view(np.float32))

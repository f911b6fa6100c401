"""wgmma. A product is computed at once, but its shared operands stay in use until it is waited for."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Instruction
from numba_tc._sim import memory
from numba_tc._sim.hazards import Access, Kind, report
from numba_tc._sim.instructions.bulk import swizzled
from numba_tc._sim.instructions.matrices import lane_map, matrix_of, registers_of, widened
from numba_tc._sim.instructions.meetings import uniform, warpgroup_of
from numba_tc._sim.instructions.opcodes import handles, parse
from numba_tc._sim.memory import GRANULE
from numba_tc._sim.places import Vector

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

_PRODUCT = Kind("wgmma", "wgmma.commit() and wgmma.wait()", async_proxy=True, uses_banks=False)
_SWIZZLES = (None, 128, 64, 32)
_K_GRANULES = 2
_FP8_SUM_FRACTION_BITS = 13
"""Hopper keeps no more of a sum of fp8 products, even in a float32 accumulator."""


@cache
def _offsets(size: int, leading: int, stride: int, swizzle: int | None, transposed: bool) -> Vector:
    """Of each 16 bytes of an operand whose M or N is `size`, before the swizzle: PTX's canonical layouts."""
    pitch = swizzle or GRANULE
    if not transposed:
        row, piece = np.ogrid[:size, :_K_GRANULES]
        return (row % 8 * pitch + row // 8 * stride + piece * (GRANULE if swizzle else leading)).ravel()
    k, piece = np.ogrid[:16, : size // 8]
    along_size, along_k = (leading, stride) if swizzle else (stride, leading)
    atom, within = np.divmod(piece * GRANULE, pitch)
    return (within + atom * along_size + k % 8 * pitch + k // 8 * along_k).ravel()


def _described(
    batch: Batch, access: Access, bits: Vector, size: int, dtype: DType, transposed: int
) -> Vector:
    """The operand that a descriptor points at, with K last."""
    descriptor = uniform(batch, bits, "a descriptor")
    start, leading, stride = (GRANULE * (descriptor >> shift & 0x3FFF) for shift in (0, 16, 32))
    swizzle, pattern_start = _SWIZZLES[descriptor >> 62], (descriptor >> 49 & 7) << 7
    linear = start + _offsets(size, leading, stride, swizzle, bool(transposed))
    addresses = (swizzled(linear - pattern_start, swizzle) + pattern_start) % memory.WINDOW
    lanes = np.zeros(len(addresses), np.int64)
    found = memory.read(access, "shared", addresses + batch.block.rank * memory.WINDOW, GRANULE, lanes)
    elements = widened(found.view(dtype.numpy), dtype)
    return elements.reshape(-1, size).T if transposed else elements.reshape(size, -1)


@handles("wgmma.mma_async")
def _product(batch: Batch, instruction: Instruction, *inputs: Any) -> Vector:
    opcode, given = parse(instruction.name), dict(zip(instruction.inputs, inputs))
    (m, n, k), (d_type, a_type, b_type) = opcode.shape, opcode.types
    warps = warpgroup_of(batch.warp)
    access = batch.access(_PRODUCT, warps)
    if not warps[0].has_fenced_wgmma:
        problem = "missing fence: a warpgroup's first product follows no wgmma.fence"
        report(problem, access.describe("issued"), cure="call wgmma.fence() first")
    if given["a"].ndim == 1:
        a = _described(batch, access, given["a"], m, a_type, given.get("trans_a", 0))
    else:
        a = matrix_of(given["a"], a_type, lane_map("a", m, k, a_type), (m, k))
    b = _described(batch, access, given["b"], n, b_type, given.get("trans_b", 0))
    warps[0].groups["products"].add(access)
    sums, places = given.get("scale_a", 1) * given.get("scale_b", 1) * a @ b.T, lane_map("c", m, n, d_type)
    if uniform(batch, given["scale_d"], "whether to accumulate"):
        sums += matrix_of(given["d"], d_type, places, (m, n))
    if a_type.kind == "float" and a_type.bits == 8:
        return registers_of(sums, d_type, places, opcode, _FP8_SUM_FRACTION_BITS)
    return registers_of(sums, d_type, places, opcode)


@handles("wgmma.fence")
def _fence(batch: Batch, instruction: Instruction) -> None:
    warpgroup_of(batch.warp)[0].has_fenced_wgmma = True


@handles("wgmma.commit_group")
def _commit(batch: Batch, instruction: Instruction) -> None:
    warpgroup_of(batch.warp)[0].groups["products"].commit(batch.lanes)


@handles("wgmma.wait_group")
def _wait(batch: Batch, instruction: Instruction, allowed: int) -> None:
    warps = warpgroup_of(batch.warp)
    warps[0].groups["products"].wait(warps, batch.lanes, allowed)

"""mma and wmma, and the arithmetic of the tensor cores."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Instruction
from numba_tc._sim import memory, scalars
from numba_tc._sim.hazards import Kind, report
from numba_tc._sim.instructions.conversions import TFLOAT32_MASK
from numba_tc._sim.instructions.meetings import uniform
from numba_tc._sim.instructions.opcodes import Opcode, handles, parse
from numba_tc._sim.places import WARP, Vector

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

_WMMA = Kind("wmma", uses_banks=False)
_FLOAT32_FRACTION_BITS, _FLOAT64_FRACTION_BITS = 23, 52


def dimensions(role: str, shape: tuple[int, ...]) -> tuple[int, int]:
    m, n, k = shape
    return {"a": (m, k), "b": (k, n)}.get(role, (m, n))


@cache
def lane_map(role: str, rows: int, columns: int, dtype: DType) -> Vector:
    """For element i of thread t, at [i, t], its index in the flattened matrix of mma or wgmma."""
    threads = max(WARP, 2 * rows) if role != "b" else WARP
    element, thread = np.ogrid[: rows * columns // threads, :threads]
    warp, group, member = thread // WARP, thread % WARP >> 2, thread % 4
    # Each thread holds runs of neighbours along K, or along N in an accumulator; a quad's runs adjoin.
    run = 2 if role == "c" else max(1, 32 // dtype.bits)
    which, within = np.divmod(element, run)
    if role == "b":
        return ((4 * which + member) * run + within) * columns + group
    which, half = np.divmod(which, min(rows // 8, 2))
    return (16 * warp + 8 * half + group) * columns + (4 * which + member) * run + within


@cache
def _wmma_map(count: int, size: int) -> Vector:
    """PTX leaves this layout open. Ours is unlike any GPU's, so that code which assumes one fails here."""
    element, lane = np.ogrid[:count, :WARP]
    return (element * WARP + lane) % size


def widened(elements: Vector, dtype: DType) -> Vector:
    """As float64, which holds the products of all narrower types exactly."""
    if dtype is dtypes.tfloat32:
        elements = (elements.view(np.uint32) & TFLOAT32_MASK).view(np.float32)
    return elements.astype(np.float64)


def matrix_of(registers: Vector, dtype: DType, places: Vector, size: tuple[int, int]) -> Vector:
    matrix = np.empty(size[0] * size[1])
    matrix[places] = widened(scalars.unpack(registers, dtype), dtype)
    return matrix.reshape(size)


def registers_of(
    sums: Vector, dtype: DType, places: Vector, opcode: Opcode, fraction_bits: int = _FLOAT32_FRACTION_BITS
) -> Vector:
    """The registers of an accumulator. Tensor cores truncate a float32 sum, rather than round it."""
    sums = sums.ravel()[places]
    if dtype is dtypes.int32:
        sums = (np.clip(sums, -(2**31), 2**31 - 1) if "satfinite" in opcode else sums).astype(np.int64)
    elif dtype is dtypes.float32:
        sums = (sums.view(np.int64) & -(1 << _FLOAT64_FRACTION_BITS - fraction_bits)).view(np.float64)
    return scalars.pack(sums.astype(dtype.numpy), dtype, dtypes.register_of(dtype))


@handles("mma")
def _mma(batch: Batch, instruction: Instruction, a: Vector, b: Vector, c: Vector, *sparsity: Any) -> Vector:
    opcode = parse(instruction.name)
    (m, n, k), (d_type, a_type, b_type, c_type) = opcode.shape, opcode.types
    stored = k // 2 if sparsity else k
    left = matrix_of(a, a_type, lane_map("a", m, stored, a_type), (m, stored))
    if sparsity:
        left = _expanded(batch, left, a_type, *sparsity)
    right = matrix_of(b, b_type, lane_map("b", k, n, b_type), (k, n))
    product = left @ (1 - right) + (1 - left) @ right if "xor" in opcode else left @ right
    places = lane_map("c", m, n, c_type)
    return registers_of(product + matrix_of(c, c_type, places, (m, n)), d_type, places, opcode)


def _expanded(batch: Batch, kept: Vector, dtype: DType, metadata: Vector, selector: int) -> Vector:
    """The whole of a 2:4 sparse A. Each value has two bits that give its column among four."""
    row, value = np.ogrid[: kept.shape[0], : kept.shape[1]]
    suppliers = kept.shape[1] // 8
    if dtype.bits == 16:
        member, field = value // 8, row // 8 * 8 + value % 8
    else:
        member, field = value // 16 * 2 + row // 8, value % 16
    within = metadata[4 * (row % 8) + selector * suppliers + member].astype(np.int64) >> 2 * field & 3
    if (within[:, ::2] >= within[:, 1::2]).any():
        problem = "sparse metadata must name two columns of each four, in rising order"
        report(problem, batch.access().describe("given"), cure="make the metadata with mma.pack_sparse")
    whole = np.zeros((kept.shape[0], 2 * kept.shape[1]))
    whole[row, value // 2 * 4 + within] = kept
    return whole


def _wmma_places(role: str, opcode: Opcode, dtype: DType, registers: int) -> Vector:
    rows, columns = dimensions(role, opcode.shape)
    return _wmma_map(registers * dtypes.register_of(dtype).bits // dtype.bits, rows * columns)


@handles("wmma.mma")
def _wmma_product(batch: Batch, instruction: Instruction, *operands: Vector) -> Vector:
    opcode = parse(instruction.name)
    d_type, *types = opcode.types
    a, b, c = (
        matrix_of(given, dtype, _wmma_places(role, opcode, dtype, len(given)), dimensions(role, opcode.shape))
        for role, given, dtype in zip("abc", operands, [dtypes.float16, dtypes.float16, *types][-3:])
    )
    return registers_of(a @ b + c, d_type, _wmma_places("c", opcode, d_type, len(operands[2])), opcode)


@handles("wmma.load", "wmma.store")
def _wmma_access(batch: Batch, instruction: Instruction, *inputs: Vector) -> Vector | None:
    opcode, given = parse(instruction.name), dict(zip(instruction.inputs, inputs))
    role, (dtype,) = opcode.modifiers[2], opcode.types
    rows, columns = dimensions(role, opcode.shape)
    lines, length = (rows, columns) if "row" in opcode else (columns, rows)
    stride = uniform(batch, given["stride"], "the stride") * dtype.nbytes
    starts = uniform(batch, given["p"], "the index") + stride * np.arange(lines)
    places = _wmma_places(role, opcode, dtype, instruction.operands["r"].count or 1)
    if "col" in opcode:
        places = places % columns * rows + places // columns
    access, lanes = batch.access(_WMMA), np.zeros(lines, np.int64)
    if "load" in opcode:
        found = memory.read(access, opcode.space, starts, length * dtype.nbytes, lanes)
        return scalars.pack(found.view(dtype.numpy).ravel()[places], dtype, dtypes.register_of(dtype))
    matrix = np.empty(rows * columns, dtype.numpy)
    matrix[places] = scalars.unpack(given["r"], dtype)
    memory.write(access, opcode.space, starts, matrix.reshape(lines, length).view(np.uint8), lanes)
    return None

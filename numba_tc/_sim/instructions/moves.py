"""ld and st with hints, ldmatrix and its relatives, and cp.async."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from numba_tc._isa.instruction import Instruction
from numba_tc._sim import memory
from numba_tc._sim.hazards import Kind, report
from numba_tc._sim.instructions.opcodes import handles, parse
from numba_tc._sim.places import LANE_IDS, WARP, Vector
from numba_tc._staging.values import Value

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

_LDMATRIX, _STMATRIX = Kind("ldmatrix"), Kind("stmatrix")
_COPY = Kind("cp.async", wait="pipeline.commit() and pipeline.wait_prior()")
_ROWS, _ROW_BYTES = 8, 16


@handles("ld.global", "ld.shared")
def _load(batch: Batch, instruction: Instruction, addresses: Vector) -> Vector:
    (address, *_), (output,) = instruction.inputs, instruction.outputs
    result, pointer = instruction.operands[output], Value(instruction.operands[address].dtype, addresses)
    loaded = np.array(batch.load(pointer, parse(instruction.name).space, result.dtype, result.count or 1))
    return loaded if result.count else loaded[0]


@handles("st.global", "st.shared")
def _store(batch: Batch, instruction: Instruction, addresses: Vector, registers: Vector) -> None:
    address, stored = (instruction.operands[name] for name in instruction.inputs)
    values = [Value(stored.dtype, register) for register in np.atleast_2d(registers)]
    batch.store(Value(address.dtype, addresses), parse(instruction.name).space, values)


def _transposed(registers: Vector) -> Vector:
    """Each register of the warp holds an 8×8 matrix of 16-bit elements, in the order of its rows."""
    matrices = np.ascontiguousarray(registers).view(np.uint16).reshape(-1, _ROWS, _ROWS)
    return np.ascontiguousarray(matrices.swapaxes(1, 2)).view(np.uint32).reshape(registers.shape)


def _addressing_lanes(instruction: Instruction) -> Vector:
    """Eight lanes for each matrix, of which each names one row."""
    count = parse(instruction.name).choice("x1", "x2", "x4") or ""
    return LANE_IDS[: _ROWS * int(count[1:])]


@handles("ldmatrix")
def _ldmatrix(batch: Batch, instruction: Instruction, addresses: Vector) -> Vector:
    lanes = _addressing_lanes(instruction)
    rows = memory.read(
        batch.access(_LDMATRIX), "shared", addresses[lanes].astype(np.int64), _ROW_BYTES, lanes
    )
    registers = rows.view(np.uint32).reshape(-1, WARP)
    return _transposed(registers) if "trans" in parse(instruction.name) else registers


@handles("stmatrix")
def _stmatrix(batch: Batch, instruction: Instruction, addresses: Vector, registers: Vector) -> None:
    lanes = _addressing_lanes(instruction)
    matrices = _transposed(registers) if "trans" in parse(instruction.name) else registers
    rows = np.ascontiguousarray(matrices).view(np.uint8).reshape(-1, _ROW_BYTES)
    memory.write(batch.access(_STMATRIX), "shared", addresses[lanes].astype(np.int64), rows, lanes)


@handles("movmatrix")
def _movmatrix(batch: Batch, instruction: Instruction, register: Vector) -> Vector:
    return _transposed(register)


@handles("cp.async.ca", "cp.async.cg")
def _copy(
    batch: Batch, instruction: Instruction, destination: Vector, source: Vector, sizes: Vector | None = None
) -> None:
    """The bytes arrive at once, but nothing may touch them until the copy has been waited for."""
    nbytes = int(re.findall(r"\], (\d+)", instruction.text)[0])
    lanes, access, sources = batch.lanes.ids, batch.access(_COPY), batch.addresses(source)
    wanted = np.full(len(lanes), nbytes) if sizes is None else sizes[lanes]
    rows = np.zeros((len(lanes), nbytes), np.uint8)
    for size in set(wanted.tolist()) - {0}:
        if size > nbytes:
            problem = f"cp.async of {nbytes} bytes is told to read {size}"
            report(problem, access.describe("read"), cure=f"keep src_nbytes from 0 to {nbytes}")
        chosen = wanted == size
        rows[chosen, :size] = memory.read(access, "global", sources[chosen], size, lanes[chosen])
    memory.write(access, "shared", batch.addresses(destination), rows, lanes)
    batch.warp.groups["copies"].add(access)


@handles("cp.async.commit_group")
def _commit(batch: Batch, instruction: Instruction) -> None:
    batch.warp.groups["copies"].commit(batch.lanes)


@handles("cp.async.wait_group")
def _wait(batch: Batch, instruction: Instruction, allowed: int) -> None:
    batch.warp.groups["copies"].wait([batch.warp], batch.lanes, allowed)

"""What each PTX instruction does, by opcode.

Shapes, types and lane maps are read from the opcode and written from the PTX manual, never taken from the
tables in `_isa`, so that a mistake there cannot agree with itself.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction
from numba_tc._sim.instructions import bulk, conversions, matrices, mbarriers, meetings, moves, threads, wgmma
from numba_tc._sim.instructions.opcodes import Inputs, handler_for
from numba_tc._sim.places import WARP

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

__all__ = ["bulk", "conversions", "execute", "matrices", "mbarriers", "moves", "threads", "wgmma"]


def execute(batch: Batch, instruction: Instruction, inputs: Inputs) -> dict[str, Any]:
    """An input or output is a vector of lanes, a matrix of registers by lanes, or an immediate."""
    if not batch.lanes.bits:
        operands = {name: instruction.operands[name] for name in instruction.outputs}
        return {
            name: np.zeros((operand.count, WARP) if operand.count else WARP, operand.dtype.numpy)
            for name, operand in operands.items()
        }
    handler = _as_given if instruction.simulate else handler_for(instruction.name)
    if handler is None:
        raise UsageError(f"the simulator does not know {instruction.name}; give ptx.instruction a simulate=")

    def run(given: Inputs) -> tuple[Any, ...]:
        outputs = handler(batch, instruction, *[given[name] for name in instruction.inputs])
        return (outputs,) if len(instruction.outputs) == 1 else outputs or ()

    meet = {"warp": meetings.whole_warp, "warpgroup": meetings.whole_warpgroup}.get(instruction.scope)
    outputs = meet(batch, instruction, inputs, run) if meet else run(inputs)
    return dict(zip(instruction.outputs, outputs))


def _as_given(batch: Batch, instruction: Instruction, *inputs: Any) -> Any:
    """The instruction's own `simulate`. It gets copies, since raw values are shared."""
    results = instruction.simulate(*[np.copy(x) if isinstance(x, np.ndarray) else x for x in inputs])  # type: ignore[misc]
    if not instruction.outputs:
        return None
    lanes = meetings.WARPGROUP if instruction.scope == "warpgroup" else WARP
    outputs = []
    for name, result in zip(
        instruction.outputs, results if instruction.outputs[1:] else [results], strict=True
    ):
        operand = instruction.operands[name]
        shape = (operand.count, lanes) if operand.count else lanes
        outputs.append(np.broadcast_to(result, shape).astype(operand.dtype.numpy))
    return tuple(outputs) if outputs[1:] else outputs[0]

"""Executing an instruction record."""

from __future__ import annotations

from typing import Any

from numba_tc._isa import targets
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, Operand
from numba_tc._staging.backend import active
from numba_tc._staging.memory import require_aligned
from numba_tc._staging.values import Value, cast, constant


def available(instruction: Instruction) -> bool:
    """Whether the target that is being compiled for has the instruction."""
    return active().target.has(instruction.targets)


def execute(instruction: Instruction, /, **inputs: Any) -> Any:
    """Run an instruction on named inputs. Returns its output, a tuple of several outputs, or None."""
    backend = active()
    if not available(instruction):
        exists_on = targets.describe(instruction.targets)
        raise UsageError(f"{instruction.name} exists on {exists_on}, and the target is {backend.target}")
    operands = instruction.operands
    converted = {name: _input(instruction, name, inputs[name]) for name in instruction.inputs}
    raw = backend.execute(instruction, converted)
    outputs = tuple(_output(operands[name], raw[name]) for name in instruction.outputs)
    return outputs[0] if len(outputs) == 1 else outputs or None


def _input(instruction: Instruction, name: str, given: Any) -> Any:
    operand = instruction.operands[name]
    if operand.role == "immediate":
        return int(constant(given, name))
    if operand.count is not None:
        if not isinstance(given, tuple | list) or len(given) != operand.count:
            raise UsageError(f"needs {operand.count} registers for {name}, got {given}")
        return tuple([cast(register, operand.dtype) for register in given])
    value = cast(given, operand.dtype)
    require_aligned(value, operand.alignment, instruction.name)
    return value


def _output(operand: Operand, raw: Any) -> Any:
    if operand.count is None:
        return Value(operand.dtype, raw)
    return tuple([Value(operand.dtype, register) for register in raw])

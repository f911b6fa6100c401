"""An instruction record as LLVM inline assembly."""

from __future__ import annotations

from collections.abc import Mapping
from string import Template
from typing import Any

from llvmlite import ir

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Instruction

_FLOATS = {dtypes.float32: ir.FloatType(), dtypes.tfloat32: ir.FloatType(), dtypes.float64: ir.DoubleType()}


def llvm_type(dtype: DType) -> Any:
    """How a value is held: as Numba holds it, so narrow floats are integers."""
    if dtype.kind == "complex":
        return ir.LiteralStructType([llvm_type(dtypes.part_of(dtype))] * 2)
    if dtype is dtypes.pointer:
        return ir.IntType(8).as_pointer()
    return _FLOATS.get(dtype) or ir.IntType(1 if dtype is dtypes.boolean else max(dtype.bits, 8))


def _register(dtype: DType) -> tuple[str, Any]:
    """The constraint letter and the LLVM type of the PTX register that holds a dtype."""
    if dtype in (dtypes.float32, dtypes.float64):
        return {dtypes.float32: "f", dtypes.float64: "d"}[dtype], llvm_type(dtype)
    bits = 32 if dtype is dtypes.boolean else max(dtype.bits, 16)
    return {16: "h", 32: "r", 64: "l"}[bits], ir.IntType(bits)


def _retyped(builder: Any, value: Any, wanted: Any, dtype: DType) -> Any:
    if value.type == wanted:
        return value
    if dtype is dtypes.tfloat32:
        return builder.bitcast(value, wanted)
    if wanted.width < value.type.width:
        return builder.trunc(value, wanted)
    return builder.sext(value, wanted) if dtype.kind == "int" else builder.zext(value, wanted)


def emit(builder: Any, instruction: Instruction, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Emit the instruction, and return the LLVM values of its outputs."""
    constraints: list[str] = []
    numbers: dict[str, range] = {}
    result_types, arguments, texts = [], [], {}

    for name in instruction.outputs:
        operand = instruction.operands[name]
        letter, register = _register(operand.dtype)
        numbers[name] = range(len(constraints), len(constraints) + (operand.count or 1))
        constraints += ["=" + letter] * len(numbers[name])
        result_types += [register] * len(numbers[name])

    for name in instruction.inputs:
        operand = instruction.operands[name]
        if operand.role == "immediate":
            texts[name] = str(inputs[name])
            continue
        letter, register = _register(operand.dtype)
        values = (inputs[name],) if operand.count is None else inputs[name]
        arguments += [_retyped(builder, value.raw, register, operand.dtype) for value in values]
        if operand.role == "inout":
            constraints += map(str, numbers[name])
        else:
            numbers[name] = range(len(constraints), len(constraints) + len(values))
            constraints += [letter] * len(values)

    before = after = ""  # NVVM has no constraint for a predicate, so each passes through a register
    for name, positions in numbers.items():
        operand = instruction.operands[name]
        is_predicate = operand.dtype is dtypes.boolean
        listed = ", ".join(f"{'predicate' if is_predicate else '$'}{position}" for position in positions)
        texts[name] = listed if operand.count is None else "{" + listed + "}"
        for position in positions if is_predicate else ():
            before += f".reg .pred predicate{position}; "
            before += f"setp.ne.b32 predicate{position}, ${position}, 0; " * (operand.role != "out")
            after += f" selp.b32 ${position}, 1, 0, predicate{position};" * (operand.role != "in")
    text = Template(instruction.text).substitute(texts).replace("\n", " ")
    if before:
        text = f"{{ {before}{text}{after} }}"

    if instruction.effects:
        constraints.append("~{memory}")
    together = instruction.scope != "thread"
    is_struct = len(result_types) > 1
    result_type = ir.LiteralStructType(result_types) if is_struct else next(iter(result_types), ir.VoidType())
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    assembly = ir.InlineAsm(function_type, text, ",".join(constraints), instruction.effects or together)
    attributes = ["convergent"] if together else [] if instruction.effects else ["readnone"]
    result = builder.call(assembly, arguments, attrs=[*attributes, "nounwind"])

    outputs = {}
    for name in instruction.outputs:
        operand = instruction.operands[name]
        registers = [
            builder.extract_value(result, number) if is_struct else result for number in numbers[name]
        ]
        held = [_retyped(builder, value, llvm_type(operand.dtype), operand.dtype) for value in registers]
        outputs[name] = held[0] if operand.count is None else held
    return outputs


class _LoopNode(ir.MDValue):
    """Metadata that may contain itself."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment,unused-ignore]


def loop_hint(module: Any, request: str) -> Any:
    """The "llvm.loop" metadata for the branches back to one loop's start."""
    loop = module.add_metadata([f"loop {len(module.metadata)}"])
    loop.operands = (loop, module.add_metadata([request]))  # a loop's node names itself
    loop.__class__ = _LoopNode
    return loop

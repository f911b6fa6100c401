"""The backend for lowering: it emits LLVM IR."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, nvvmutils, types
from numba.cuda.typing import signature

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Instruction, Space
from numba_tc._numba import assembly, checks, declarations
from numba_tc._numba.assembly import llvm_type
from numba_tc._numba.boxing import BYTE_POINTER, box, type_of, unbox
from numba_tc._numba.dry_run import compile_settings
from numba_tc._numba.functions import resolve_call
from numba_tc._numba.numba_types import scalar_type
from numba_tc._staging.backend import Backend
from numba_tc._staging.memory import address_dtype
from numba_tc._staging.values import Value, cast

_ADDRESS_SPACES = {"generic": 0, "global": 1, "shared": 3}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FLOAT_METHODS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_INTEGER_METHODS = {"floordiv": "udiv", "mod": "urem", "lshift": "shl", "rshift": "lshr"}
_shared_numbers = itertools.count()


class LlvmBackend(Backend):
    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder
        self.target, self.checked = compile_settings()
        # What each run of parts was split from: packing unpacked elements then costs nothing.
        self._wholes: dict[tuple[int, ...], tuple[Any, Sequence[Any]]] = {}

    def constant(self, number: Any, dtype: DType) -> Any:
        if dtype.kind == "complex":
            parts = [self.constant(part, dtypes.part_of(dtype)) for part in (number.real, number.imag)]
            return ir.Constant(llvm_type(dtype), parts)
        if dtype.kind == "float":
            with np.errstate(over="ignore"):
                return ir.Constant(llvm_type(dtype), float(dtype.numpy.type(number)))
        return ir.Constant(llvm_type(dtype), bool(number) if dtype is dtypes.boolean else int(number))

    def binary(self, name: str, left: Value, right: Value) -> Any:
        builder, kind, operands = self.builder, left.dtype.kind, (left.raw, right.raw)
        if kind == "complex":
            numba_type = scalar_type(left.dtype)
            result_type = scalar_type(dtypes.boolean) if name in _COMPARISONS else numba_type
            typed = signature(result_type, numba_type, numba_type)
            return self.context.get_function(getattr(operator, name), typed)(builder, operands)
        if name in _COMPARISONS:
            if kind == "float":
                compare = builder.fcmp_unordered if name == "ne" else builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if kind == "int" else builder.icmp_unsigned
            return compare(_COMPARISONS[name], *operands)
        if kind == "float":
            return getattr(builder, _FLOAT_METHODS[name])(*operands)
        method = "ashr" if name == "rshift" and kind == "int" else _INTEGER_METHODS.get(name, name)
        return getattr(builder, method)(*operands)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Any:
        return self.builder.select(condition.raw, if_true.raw, if_false.raw)

    def convert(self, value: Value, dtype: DType) -> Any:
        builder, source, wanted = self.builder, value.dtype, llvm_type(dtype)
        if dtype is dtypes.boolean:
            return self.binary("ne", value, Value(source, self.constant(0, source)))
        if source.kind == "float":
            if dtype.kind == "float":
                return (builder.fpext if dtype.bits > source.bits else builder.fptrunc)(value.raw, wanted)
            return (builder.fptosi if dtype.kind == "int" else builder.fptoui)(value.raw, wanted)
        if dtype.kind == "float":
            return (builder.sitofp if source.kind == "int" else builder.uitofp)(value.raw, wanted)
        return self._resized(value.raw, wanted.width, signed=source.kind == "int")

    def _resized(self, integer: Any, bits: int, signed: bool = False) -> Any:
        if bits < integer.type.width:
            return self.builder.trunc(integer, ir.IntType(bits))
        return (self.builder.sext if signed else self.builder.zext)(integer, ir.IntType(bits))

    def _bits(self, value: Value) -> Any:
        return self.builder.bitcast(value.raw, ir.IntType(max(value.dtype.bits, 8)))

    def join(self, parts: Sequence[Value], dtype: DType) -> Any:
        builder = self.builder
        if dtype.kind == "complex":
            return cgutils.make_anonymous_struct(builder, [part.raw for part in parts])
        whole, _ = self._wholes.get(tuple(id(part.raw) for part in parts), (None, ()))
        if whole is None:
            for position, part in enumerate(parts):
                field = self._resized(self._bits(part), max(dtype.bits, 8))
                if part.dtype.bits < 8:
                    field = builder.and_(field, field.type(2**part.dtype.bits - 1))
                whole = (
                    builder.or_(whole, builder.shl(field, field.type(position * part.dtype.bits)))
                    if position
                    else field
                )
        return builder.bitcast(whole, llvm_type(dtype))

    def split(self, value: Value, dtype: DType) -> Sequence[Any]:
        builder = self.builder
        if value.dtype.kind == "complex":
            return cgutils.unpack_tuple(builder, value.raw, 2)
        whole, parts = self._bits(value), []
        for start in range(0, value.dtype.bits, dtype.bits):
            part = self._resized(builder.lshr(whole, whole.type(start)), max(dtype.bits, 8))
            if dtype.bits < 8:
                spare = part.type(8 - dtype.bits)
                part = (builder.ashr if dtype.kind == "int" else builder.lshr)(
                    builder.shl(part, spare), spare
                )
            parts.append(builder.bitcast(part, llvm_type(dtype)))
        self._wholes[tuple(map(id, parts))] = whole, parts
        return parts

    def special_register(self, name: str) -> Any:
        return nvvmutils.call_sreg(self.builder, name)

    def execute(self, instruction: Instruction, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        return assembly.emit(self.builder, instruction, inputs)

    def allocate_shared(self, nbytes: int | None, alignment: int) -> Any:
        storage = ir.ArrayType(ir.IntType(8), nbytes or 0)
        name = f"_numba_tc_shared_{next(_shared_numbers)}"
        variable = cgutils.add_global_variable(self.builder.module, storage, name, _ADDRESS_SPACES["shared"])
        variable.align = alignment
        if nbytes is None:
            variable.linkage = "external"
        else:
            variable.initializer = ir.Constant(storage, ir.Undefined)
        return self.builder.addrspacecast(variable, BYTE_POINTER)

    def to_address(self, pointer: Value, space: Space) -> Any:
        placed = self.builder.addrspacecast(pointer.raw, ir.IntType(8).as_pointer(_ADDRESS_SPACES[space]))
        return self.builder.ptrtoint(placed, llvm_type(address_dtype(space)))

    def to_pointer(self, address: Value, space: Space) -> Any:
        return self.builder.addrspacecast(self._pointer(address, space, ir.IntType(8)), BYTE_POINTER)

    def _pointer(self, address: Value, space: Space, pointee: Any) -> Any:
        return self.builder.inttoptr(address.raw, pointee.as_pointer(_ADDRESS_SPACES[space]))

    def _access(self, address: Value, space: Space, dtype: DType, count: int) -> tuple[Any, DType, int]:
        """A pointer to `count` elements as a vector of words, the dtype of a word, and their number."""
        nbytes = count * dtype.nbytes
        word = dtypes.part_of(dtype) if dtype.nbytes >= 4 else dtypes.unsigned(8 * min(nbytes, 4))
        words = nbytes // word.nbytes
        pointee = ir.VectorType(llvm_type(word), words) if words > 1 else llvm_type(word)
        return self._pointer(address, space, pointee), word, words

    def load(self, address: Value, space: Space, dtype: DType, count: int) -> Sequence[Any]:
        if dtype is dtypes.boolean:
            loaded_bytes = self.load(address, space, dtypes.uint8, count)
            return [self.convert(Value(dtypes.uint8, byte), dtype) for byte in loaded_bytes]
        pointer, word, words = self._access(address, space, dtype, count)
        loaded = self.builder.load(pointer, align=count * dtype.nbytes)
        raws = (
            [self.builder.extract_element(loaded, cgutils.int32_t(i)) for i in range(words)]
            if words > 1
            else [loaded]
        )
        values = [Value(word, raw) for raw in raws]
        if dtype.kind == "complex":
            return [self.join(values[start : start + 2], dtype) for start in range(0, words, 2)]
        return (
            [part for value in values for part in self.split(value, dtype)]
            if word.bits > dtype.bits
            else raws
        )

    def store(self, address: Value, space: Space, values: Sequence[Value]) -> None:
        dtype, count = values[0].dtype, len(values)
        if dtype is dtypes.boolean:
            values = [Value(dtypes.uint8, self.convert(value, dtypes.uint8)) for value in values]
        pointer, word, words = self._access(address, space, dtype, count)
        if dtype.kind == "complex":
            raws = [part for value in values for part in self.split(value, word)]
        else:
            raws = [
                self.join(values[start : start + count // words], word)
                for start in range(0, count, count // words)
            ]
        stored = raws[0]
        if words > 1:
            stored = ir.Constant(pointer.type.pointee, ir.Undefined)
            for position, raw in enumerate(raws):
                stored = self.builder.insert_element(stored, raw, cgutils.int32_t(position))
        self.builder.store(stored, pointer, align=count * dtype.nbytes)

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.raw)  # type: ignore[no-any-return,unused-ignore]

    def branch(self, condition: Value, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        arrivals = []
        with self.builder.if_else(condition.raw) as sides:
            for side, run in zip(sides, (if_true, if_false)):
                with side:
                    arrivals.append((run(), self.builder.block))
        merged = self._merge(*arrivals[0])
        self._arrive(merged, *arrivals[1])
        return merged

    def loop(
        self,
        condition: Callable[..., Any],
        body: Callable[..., Any],
        carried: Sequence[Value],
        may_unroll: bool,
    ) -> Any:
        builder, before = self.builder, self.builder.block
        head, inside, after = (builder.append_basic_block(name) for name in ("loop", "loop.body", "loop.end"))
        builder.branch(head)
        builder.position_at_end(head)
        current = self._merge(carried, before)
        builder.cbranch(condition(current).raw, inside, after)
        builder.position_at_end(inside)
        self._arrive(current, body(current), builder.block)
        back = builder.branch(head)
        if not may_unroll:
            back.set_metadata("llvm.loop", assembly.loop_hint(builder.module, "llvm.loop.unroll.disable"))
        builder.position_at_end(after)
        return current

    def _merge(self, values: Sequence[Value], block: Any) -> list[Value]:
        phis = [Value(value.dtype, self.builder.phi(value.raw.type)) for value in values]
        self._arrive(phis, values, block)
        return phis

    def _arrive(self, phis: Sequence[Value], values: Sequence[Value], block: Any) -> None:
        for phi, value in zip(phis, values):
            phi.raw.add_incoming(value.raw, block)

    def call(self, function: Any, args: Sequence[Any]) -> Any:
        function_type, typed = resolve_call(function, args)
        if typed.args and isinstance(typed.args[-1], types.StarArgTuple | types.StarArgUniTuple):
            args = (*args[: len(typed.args) - 1], tuple(args[len(typed.args) - 1 :]))
        arguments = [
            self.context.cast(self.builder, box(argument, type_of(argument)), type_of(argument), wanted)
            for argument, wanted in zip(args, typed.args)
        ]
        arguments += [self.context.get_dummy_value()] * (len(typed.args) - len(args))  # those with defaults
        result = self.context.get_function(function_type, typed)(self.builder, arguments)
        return unbox(typed.return_type, result)

    def require(self, condition: Value, message: str, details: Sequence[Value]) -> None:
        numbers = [cast(detail, dtypes.int64).raw for detail in details]
        checks.require(self.context, self.builder, condition.raw, message, numbers, can_raise=self.checked)

    def declare(self, name: str, value: tuple[int, ...]) -> None:
        declarations.declare(self.context.active_code_library, name, value)

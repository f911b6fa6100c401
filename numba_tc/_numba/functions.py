"""Users' functions of scalars as device functions, in which float32 stays float32.

Numba makes every literal a 64-bit number, so `0.5 * x` and `x + 1` would run in float64. A function that is
given no float64, and names none, is typed in a context that takes float32 wherever Numba would widen.
"""

from __future__ import annotations

import inspect
import linecache
import operator
import re
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from llvmlite import ir as llvm
from numba import cuda
from numba.cuda import types, utils
from numba.cuda.core import errors, ir
from numba.cuda.core.rewrites import Rewrite, register_rewrite
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import intrinsic

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._numba import folding
from numba_tc._numba.boxing import type_of
from numba_tc._numba.constants import UNKNOWN, Constants, is_expression
from numba_tc._numba.numba_types import has_type
from numba_tc._numba.stand_ins import stand_in_for
from numba_tc._numba.typing_context import LocatedErrors
from numba_tc._staging.values import Value

_NARROWER = {types.float64: types.float32, types.complex128: types.complex64}
_POWERS = (operator.pow, operator.ipow, pow)


class _Family:
    """The device functions for one function and all that it calls, with the values that they read now."""

    def __init__(self, is_single: bool) -> None:
        self.is_single = is_single
        self._members: dict[Any, Any] = {}

    def device_function(self, given: Any) -> Any:
        """`given` itself if Numba has its own meaning for it, as for `math.exp` or a fixed signature."""
        given = stand_in_for(given)
        is_lazy = isinstance(getattr(given, "py_func", None), FunctionType) and given._can_compile
        if not is_lazy and (not isinstance(given, FunctionType) or has_type(given)):
            return given
        if given not in self._members:
            clone = _clone(given.py_func if is_lazy else given)
            clone._numba_tc_family = self  # type: ignore[attr-defined]
            fastmath = is_lazy and bool(given.targetoptions.get("fastmath"))
            self._members[given] = cuda.jit(clone, device=True, forceinline=True, fastmath=fastmath)
        return self._members[given]


def _clone(function: FunctionType) -> FunctionType:
    """Numba mixes up the defaults of keyword-only parameters, so those become ordinary ones."""
    code, defaults, keywords = function.__code__, function.__defaults__ or (), function.__kwdefaults__ or {}
    names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    if names and all(name in keywords for name in names) and not code.co_flags & inspect.CO_VARARGS:
        code = code.replace(co_argcount=code.co_argcount + len(names), co_kwonlyargcount=0)
        defaults, keywords = (*defaults, *(keywords[name] for name in names)), {}
    clone = FunctionType(code, function.__globals__, None, defaults or None, function.__closure__)
    clone.__kwdefaults__ = keywords or None
    return clone


_latest: list[Any] = [None, {}]
"""The flags of the function that is being compiled, and its families. The compiler's lock guards it."""


def _family(is_single: bool) -> _Family:
    """Globals may change between two compiles, so a family serves one only."""
    flags = ConfigStack.top_or_none()
    if flags is None or flags is not _latest[0]:
        _latest[:] = flags, {}
    return _latest[1].setdefault(is_single, _Family(is_single))


def _narrowed(numba_type: Any) -> Any:
    if isinstance(numba_type, types.BaseAnonymousTuple):
        members = [_narrowed(member) for member in numba_type]
        return numba_type if members == list(numba_type) else types.BaseTuple.from_types(members)
    return _NARROWER.get(numba_type, numba_type)


def _has_wide(numba_types: Sequence[Any]) -> bool:
    return any(_narrowed(item) != item for item in numba_types)


class _SinglePrecision(LocatedErrors):
    """A typing context in which a float64 only ever comes from another."""

    def resolve_value_type(self, value: Any) -> Any:
        return _narrowed(self._context.resolve_value_type(value))

    def resolve_value_type_prefer_literal(self, value: Any) -> Any:
        return _narrowed(self._context.resolve_value_type_prefer_literal(value))

    def unify_pairs(self, *pair: Any) -> Any:
        return self.unify_types(*pair)

    def unify_types(self, *given: Any) -> Any:
        unified = self._context.unify_pairs(*given) if len(given) == 2 else self._context.unify_types(*given)
        return unified if _has_wide(given) else _narrowed(unified)

    def resolve_function_type(self, function: Any, args: Sequence[Any], keywords: Any) -> Any:
        signature = super().resolve_function_type(function, args, keywords)
        is_explicit = isinstance(function, types.Dispatcher | types.NumberClass) or _has_wide(args)
        if signature is None or is_explicit or not _has_wide((signature.return_type, *signature.args)):
            return signature
        narrow = [types.float32 if isinstance(arg, types.Integer | types.Boolean) else arg for arg in args]
        if getattr(function, "typing_key", function) in _POWERS and isinstance(args[1], types.Integer):
            narrow[1] = types.int32
        try:
            return super().resolve_function_type(function, tuple(narrow), keywords) or signature
        except errors.TypingError:
            return signature


@register_rewrite("before-inference")
class _Adopt(Rewrite):
    """Works on the whole function at once, so no block ever matches."""

    def __init__(self, state: Any) -> None:
        family, function_ir = getattr(state.func_id.func, "_numba_tc_family", None), state.func_ir
        if family is None:
            return
        constants = folding.prune(function_ir)
        for block in function_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                value = constants[statement.target]
                _require_defined(statement, constants)
                if (adopted := family.device_function(value)) is not value:
                    statement.value = ir.Global(value.__name__, adopted, statement.loc)
        folding.fold(function_ir)
        names_wide = _has_wide(state.args) or not dtypes.DOUBLE_NAMES.isdisjoint(state.func_id.code.co_names)
        state.typingctx = (_SinglePrecision if family.is_single and not names_wide else LocatedErrors)(
            state.typingctx
        )


def _require_defined(statement: Any, constants: Constants) -> None:
    """Numba reports these two with no line."""
    node, place = statement.value, f'File "{statement.loc.filename}", line {statement.loc.line}:'
    if isinstance(node, ir.global_types) and node.value is ir.UNDEFINED:
        raise UsageError(f"name {node.name!r} is not defined\n{place}")
    owner = constants[node.value] if is_expression(node, "getattr") else UNKNOWN
    if isinstance(owner, ModuleType) and not hasattr(owner, node.attr):
        raise UsageError(f"module {owner.__name__} has no attribute {node.attr!r}\n{place}")


_DIVISION = """{
    .reg .b32 scale, a, b;
    not.b32 scale, $2;
    and.b32 scale, scale, 0x7f800000;
    sub.s32 scale, scale, 0x01000000;
    max.s32 scale, scale, 0x00800000;
    mul.rn.f32 a, $1, scale;
    mul.rn.f32 b, $2, scale;
    rcp.approx.ftz.f32 b, b;
    mul.rn.f32 $0, a, b;
}"""
"""A power of two brings the divisor just below 1, so that nothing overflows unless the quotient does.

That has the range of div.full, in six instructions where that takes eight. A subnormal `a` costs a unit more.
"""


@intrinsic
def _divide(context: Any, dividend: Any, divisor: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = llvm.FunctionType(llvm.FloatType(), [llvm.FloatType()] * 2)
        return builder.asm(function_type, _DIVISION, "=f,f,f", values, False)

    return types.float32(types.float32, types.float32), emit


@register_rewrite("after-inference")
class _Cheapen(Rewrite):
    """Divide by a float32 that varies with no branch, and keep a constant power in float32."""

    def __init__(self, state: Any) -> None:
        if not hasattr(state.func_id.func, "_numba_tc_family"):
            return
        constants = Constants(state.func_ir)
        for block in state.func_ir.blocks.values():
            for node in (*block.find_exprs("binop"), *block.find_exprs("inplace_binop")):
                if state.calltypes[node].return_type != types.float32:
                    continue
                varies = state.typemap[node.rhs.name] == types.float32 and constants[node.rhs] is UNKNOWN
                if node.fn in (operator.truediv, operator.itruediv) and varies:
                    node.fn = _divide
                    if node.op == "inplace_binop":
                        node.immutable_fn = _divide
                elif node.fn in _POWERS:
                    node.static_lhs = node.static_rhs = ir.UNDEFINED


def resolve_call(function: Any, args: Sequence[Any]) -> tuple[Any, Any]:
    """The Numba type of a user's function, and its signature for these arguments."""
    context, argument_types = cuda_target.typing_context, tuple(type_of(argument) for argument in args)
    is_single = not _has_wide([type_of(argument) for argument in args if isinstance(argument, Value)])
    if is_single:
        argument_types = tuple(map(_narrowed, argument_types))
    callee = _family(is_single).device_function(function)
    described = f"{_where(function)} on ({', '.join(map(str, argument_types))})"
    if not has_type(callee):
        raise UsageError(f"cannot compile {described}: it is no plain function, lambda or device function")
    function_type = context.resolve_value_type(callee)
    try:
        if isinstance(written := getattr(function, "py_func", function), FunctionType):
            inspect.signature(written).bind(*args)
        signature = (_SinglePrecision(context) if is_single else context).resolve_function_type(
            function_type, argument_types, {}
        )
    except Exception as error:  # Numba and numba-cuda have five unrelated classes for this.
        raise UsageError(f"cannot compile {described}: {_shortened(error)}") from None
    if signature is None:
        raise UsageError(f"cannot call {described}")
    return function_type, signature


def _where(function: Any) -> str:
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else repr(function)


def _shortened(error: Exception) -> str:
    """The cause and the first place that Numba names, without its pipelines and its lists of candidates."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
    lines.append(type(error).__name__)
    missing = re.search(r">>> (.*)", text)
    cause = (
        f"there is no {missing[1]} on the GPU" if missing and "No implementation" in lines[0] else lines[0]
    )
    places = re.findall(r'File "([^"]*)", line (\d+):', text)
    for file, line in places:
        if "site-packages/numba" not in file:
            return f'{cause}\n  File "{file}", line {line}\n    {linecache.getline(file, int(line)).strip()}'
    return cause


def returned_names(function: Any, arguments: Sequence[DType]) -> str | list[str]:
    """The name of the dtype that a function returns, or a list of them for a tuple."""
    with utils.numba_target_override():
        cuda_target.typing_context.refresh()
        cuda_target.target_context.refresh()
        returned = resolve_call(function, [Value(dtype, None) for dtype in arguments])[1].return_type
    members = [
        types.unliteral(item) for item in (returned if isinstance(returned, types.BaseTuple) else [returned])
    ]
    if not members or not all(isinstance(item, types.Number | types.Boolean) for item in members):
        raise UsageError(f"{_where(function)} must return a number or a tuple of numbers, got {returned}")
    names = [dtypes.of(item).name for item in members]
    return names if isinstance(returned, types.BaseTuple) else names[0]

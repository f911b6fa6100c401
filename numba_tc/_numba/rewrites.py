"""What happens before type inference to a function that uses numba_tc. Others are left alone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numba import cuda
from numba.cuda import types
from numba.cuda.core import ir, ir_utils, typeinfer
from numba.cuda.core.analysis import compute_cfg_from_blocks
from numba.cuda.core.rewrites import Rewrite, rewrite_registry

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._numba import folding, markers
from numba_tc._numba.numba_types import StagedType
from numba_tc._staging.structs import Static
from numba_tc._staging.unroll import unroll


class _Prepare(Rewrite):
    """Works on the whole function at once, so no block ever matches."""

    def __init__(self, state: Any) -> None:
        function_ir = state.func_ir
        if not (_holds_staged(state.args) or _uses_library(state.func_id.func, set())):
            return
        _replace_calls(function_ir, folding.prune(function_ir))
        folding.fold(function_ir, folding.Constants(function_ir), state.typingctx)
        # Device functions with a signature are the only others that are compiled with a known result.
        if state.return_type == types.void and not (
            typeinfer._temporary_dispatcher_map or state.typingctx.callstack
        ):
            _mark_kernel(function_ir)
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)


# First, so that Numba's own rewrites see the folded constants.
rewrite_registry.rewrites["before-inference"].insert(0, _Prepare)


def _holds_staged(numba_types: Any) -> bool:
    return any(
        isinstance(getattr(item, "dtype", item), StagedType)
        or isinstance(item, StagedType)
        or (isinstance(item, types.BaseTuple) and _holds_staged(item))
        for item in numba_types
    )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            yield from _names(nested)


def _uses_library(function: FunctionType, seen: set[int]) -> bool:
    """Whether a function, or a device function that it calls, names something of ours."""
    names = set(_names(function.__code__))
    pending = [function.__globals__[name] for name in names & function.__globals__.keys()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a cell that is still empty
            pending.append(cell.cell_contents)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Static) or value is unroll:
            return True
        if isinstance(value, ModuleType):
            pending += [vars(value)[name] for name in names & vars(value).keys()]
        elif isinstance(value, cuda.dispatcher.CUDADispatcher) and _uses_library(value.py_func, seen):
            return True
    return False


def _assign_global(body: list[Any], scope: Any, value: Any, loc: Any) -> Any:
    variable = scope.make_temp(loc)
    body.append(ir.Assign(ir.Global(value.__name__, value, loc), variable, loc))
    return variable


def _assign_call(body: list[Any], scope: Any, function: Any, args: list[Any], target: Any, loc: Any) -> None:
    call = ir.Expr.call(_assign_global(body, scope, function, loc), args, (), loc)
    body.append(ir.Assign(call, target or scope.make_temp(loc), loc))


def _replace_calls(function_ir: Any, constants: folding.Constants) -> None:
    """Make `tc.unroll` a marked `range`, and give shared arrays a type that says where they are."""

    def callee(node: Any) -> Any:
        return constants[node.func] if getattr(node, "op", None) == "call" else None

    def looped_over(node: Any) -> Any:
        """The function in `for ... in function(...)`, if `node` fetches that loop's next value."""
        iterator: Any = constants.definition(node.value) if getattr(node, "op", None) == "iternext" else None
        is_loop = getattr(iterator, "op", None) == "getiter"
        return callee(constants.definition(iterator.value)) if is_loop else None

    def has_numeric_dtype(call: Any) -> bool:
        dtype = constants[call.args[1] if len(call.args) > 1 else dict(call.kws).get("dtype", call.func)]
        with contextlib.suppress(UsageError):
            return dtype is folding.UNKNOWN or bool(dtypes.of(dtype))
        return False

    replacements, unrolled = [], []
    for label, block in function_ir.blocks.items():
        body: list[Any] = []
        for statement in block.body:
            node: Any = statement.value if isinstance(statement, ir.assign_types) else None
            if looped_over(node) is unroll:
                unrolled.append(label)
            if looped_over(node) is unroll or looped_over(node) is range:
                advance = _assign_global(body, block.scope, markers.next_in_range, statement.loc)
                statement.value = ir.Expr.call(advance, [statement.value.value], (), statement.loc)
            elif callee(node) is unroll:
                replacements.append((node, _assign_global(body, block.scope, range, statement.loc)))
            elif callee(node) is cuda.shared.array and has_numeric_dtype(node):
                replacements.append(
                    (node, _assign_global(body, block.scope, markers.shared_array, statement.loc))
                )
            body.append(statement)
        block.body = body
    for call, function in replacements:
        call.func = function
    _mark_unrolled(function_ir, unrolled)


def _mark_unrolled(function_ir: Any, labels: list[int]) -> None:
    """Mark the head of the loop around each block, which is an earlier block if the loop is long."""
    graph = compute_cfg_from_blocks(function_ir.blocks)
    for label in labels:
        if loops := graph.in_loops(label):
            head = function_ir.blocks[min(loops, key=lambda loop: len(loop.body)).header]
            marker: list[Any] = []
            _assign_call(marker, head.scope, markers.unroll_this_loop, [], None, head.loc)
            head.body[:0] = marker


def _mark_kernel(function_ir: Any) -> None:
    """Note that the arguments are in global memory, and that declarations end up here."""
    block = function_ir.blocks[min(function_ir.blocks)]
    body: list[Any] = []
    for statement in block.body:
        if statement.is_terminator:
            _assign_call(body, block.scope, markers.this_is_a_kernel, [], None, statement.loc)
        body.append(statement)
        if isinstance(statement, ir.assign_types) and isinstance(statement.value, ir.arg_types):
            argument, statement.target = statement.target, block.scope.make_temp(statement.loc)
            _assign_call(
                body, block.scope, markers.in_global_memory, [statement.target], argument, statement.loc
            )
    block.body = body

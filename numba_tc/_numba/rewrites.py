"""What happens before type inference to a function that uses numba_tc. Others are left alone."""

from __future__ import annotations

import enum
from typing import Any

from numba import cuda
from numba.cuda import types
from numba.cuda.core import ir, typeinfer
from numba.cuda.core.analysis import compute_cfg_from_blocks
from numba.cuda.core.rewrites import Rewrite, rewrite_registry

from numba_tc._numba import folding, markers, reach
from numba_tc._numba.constants import Constants, is_expression
from numba_tc._numba.operators import ShortErrors
from numba_tc._staging.operation import Operation
from numba_tc._staging.unroll import unroll


class _Prepare(Rewrite):
    """Works on the whole function at once, so no block ever matches."""

    def __init__(self, state: Any) -> None:
        if not (reach.holds_staged(state.args) or reach.names_library(state.func_id.func, set())):
            return
        function_ir = state.func_ir
        constants = folding.prune(function_ir)
        _mark_unrolled_loops(function_ir, constants)
        _count_loops(function_ir, constants)
        _replace_callees(function_ir, constants)
        _unwrap_enums(function_ir, constants)
        if _is_kernel(state):
            _mark_kernel(function_ir)
        folding.fold(function_ir)
        state.typingctx = ShortErrors(state.typingctx)


# First, so that Numba's own rewrites see the folded constants.
rewrite_registry.rewrites["before-inference"].insert(0, _Prepare)


def _is_kernel(state: Any) -> bool:
    """Device functions with a signature are the only others that are compiled with a known result."""
    is_device_function = typeinfer._temporary_dispatcher_map or state.typingctx.callstack
    return state.return_type == types.void and not is_device_function


def _insert(block: Any, before: Any, node: Any) -> Any:
    """Assign `node` to a new variable just before a statement, and return that variable."""
    variable = block.scope.make_temp(before.loc)
    position = next(index for index, statement in enumerate(block.body) if statement is before)
    block.body.insert(position, ir.Assign(node, variable, before.loc))
    return variable


def _name(block: Any, before: Any, function: Any) -> Any:
    return _insert(block, before, ir.Global(function.__name__, function, before.loc))


def _call(block: Any, before: Any, function: Any, *args: Any) -> Any:
    """An expression that calls `function`, for use in or just before a statement."""
    return ir.Expr.call(_name(block, before, function), list(args), (), before.loc)


def _assignments(function_ir: Any, kind: str) -> list[tuple[int, Any, Any]]:
    """The assignments of one kind of expression, each after its block's label and its block."""
    return [
        (label, block, statement)
        for label, block in function_ir.blocks.items()
        for statement in block.find_insts(ir.assign_types)
        if is_expression(statement.value, kind)
    ]


def _looped_over(fetch: Any, constants: Constants) -> Any:
    """The function in `for ... in function(...)`, given the statement that fetches the loop's next value."""
    iterator = constants.definition(fetch.value.value)
    iterable = constants.definition(iterator.value) if is_expression(iterator, "getiter") else None
    return constants[iterable.func] if is_expression(iterable, "call") else None  # type: ignore[union-attr]


def _mark_unrolled_loops(function_ir: Any, constants: Constants) -> None:
    """A long loop's head is an earlier block than the one that fetches. One that always breaks has none."""
    graph = compute_cfg_from_blocks(function_ir.blocks)
    for label, block, fetch in _assignments(function_ir, "iternext"):
        if _looped_over(fetch, constants) is not unroll or not (loops := graph.in_loops(label)):
            continue
        loop = min(loops, key=lambda loop: len(loop.body))
        if not loop.body.issuperset(block.terminator.get_targets()):  # or else it is the loop around ours
            head = function_ir.blocks[loop.header]
            first = head.body[0]
            _insert(head, first, _call(head, first, markers.unroll_this_loop))


def _count_loops(function_ir: Any, constants: Constants) -> None:
    for _, block, fetch in _assignments(function_ir, "iternext"):
        function = _looped_over(fetch, constants)
        if function is range or function is unroll:
            fetch.value = _call(block, fetch, markers.next_in_range, fetch.value.value)


def _replace_callees(function_ir: Any, constants: Constants) -> None:
    """Make `tc.unroll` a plain `range`, and give shared arrays a type that says where they are."""
    for _, block, statement in _assignments(function_ir, "call"):
        call = statement.value
        if constants[call.func] is unroll:
            call.func = _name(block, statement, range)
        elif constants[call.func] is cuda.shared.array:
            dtype = call.args[1] if len(call.args) > 1 else dict(call.kws).get("dtype")
            if dtype is not None:
                call.func = _insert(block, statement, _call(block, statement, markers.allocator_for, dtype))


def _unwrap_enums(function_ir: Any, constants: Constants) -> None:
    """An operation takes a member of an `IntEnum` or `StrEnum` as its value. Elsewhere it keeps its type."""

    def unwrapped(block: Any, statement: Any, argument: Any) -> Any:
        member = constants[argument]
        is_plain = isinstance(member, enum.Enum) and isinstance(member, int | str)
        return _insert(block, statement, ir.Const(member.value, statement.loc)) if is_plain else argument

    for _, block, statement in _assignments(function_ir, "call"):
        call = statement.value
        if isinstance(constants[call.func], Operation):
            call.args = [unwrapped(block, statement, argument) for argument in call.args]
            call.kws = [(name, unwrapped(block, statement, argument)) for name, argument in call.kws]


def _mark_kernel(function_ir: Any) -> None:
    """Note that the arguments are in global memory, and that declarations end up here."""
    entry = function_ir.blocks[min(function_ir.blocks)]
    for statement in list(entry.find_insts(ir.assign_types)):
        if isinstance(statement.value, ir.arg_types):
            argument = _insert(entry, statement, statement.value)
            statement.value = _call(entry, statement, markers.in_global_memory, argument)
    _insert(entry, entry.terminator, _call(entry, entry.terminator, markers.this_is_a_kernel))

"""Puts values in place of `STAGES - 1`, `config.m` and `module.X`, so that typing sees literals."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numba.cuda import types
from numba.cuda.core import ir, ir_utils
from numba.cuda.core.analysis import compute_cfg_from_blocks

from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._numba.constants import UNKNOWN, Constants, is_expression
from numba_tc._numba.numba_types import has_type, staged_type
from numba_tc._staging.operation import Method
from numba_tc._staging.structs import Static


def prune(function_ir: Any) -> Constants:
    """Drop the branches that constants rule out, which may make further variables constant."""
    while True:
        constants, pruned = Constants(function_ir), False
        for block in function_ir.blocks.values():
            branch = block.terminator
            if isinstance(branch, ir.branch_types) and isinstance(taken := constants[branch.cond], bool):
                block.body[-1] = ir.Jump(branch.truebr if taken else branch.falsebr, branch.loc)
                pruned = True
        if not pruned:
            return constants
        for label in compute_cfg_from_blocks(function_ir.blocks).dead_nodes():
            del function_ir.blocks[label]


def fold(function_ir: Any) -> None:
    """Replace each constant expression by its value."""
    constants, blocks = Constants(function_ir), function_ir.blocks.values()
    called = {call.func.name for block in blocks for call in block.find_exprs("call")}
    for block in blocks:
        statements, block.body = block.body, []
        for statement in statements:
            if isinstance(statement, ir.assign_types) and _is_folded(statement, constants, called):
                statement.value = _node_for(constants[statement.target], statement.target, block)
            block.body.append(statement)
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)


def _is_folded(assignment: Any, constants: Constants, called: set[str]) -> bool:
    node, value = assignment.value, constants[assignment.target]
    if value is UNKNOWN or value is ir.UNDEFINED or isinstance(node, (*ir.const_types, *ir.var_types)):
        return False
    if _is_literal(value) or isinstance(value, Static | Method):
        return True
    if is_expression(node, "getattr") and _is_numbas(constants[node.value]):
        return False  # it types `cuda.atomic.add` and the like as attributes, not by their values
    if has_type(value):
        return isinstance(node, ir.expr_types)  # a global is as good as its value already
    return assignment.target.name not in called  # Numba says best why it cannot call a plain function


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(_is_literal(item) or isinstance(item, Static) or _is_dtype(item) for item in value)
    return value is None or type(value) in (bool, int, float, complex, str)


def _is_dtype(value: Any) -> bool:
    is_scalar_class = isinstance(value, type) and issubclass(value, np.generic)
    return is_scalar_class or isinstance(value, DType | np.dtype | types.Number)


def _is_numbas(owner: Any) -> bool:
    is_namespace = isinstance(owner, ModuleType | type)
    return is_namespace and getattr(owner, "__module__", owner.__name__).startswith("numba.")


def _node_for(value: Any, variable: Any, block: Any) -> Any:
    """What to assign to `variable`. The items of a tuple are first appended to the block."""
    loc = variable.loc
    if type(value) is tuple:
        items = [block.scope.make_temp(loc) for _ in value]
        for item, member in zip(items, value):
            block.body.append(ir.Assign(_node_for(member, item, block), item, loc))
        return ir.Expr.build_tuple(items, loc)
    if _is_literal(value):
        return ir.Const(value, loc)
    try:
        return ir.Global(variable.name, value if has_type(value) else _Known(value), loc)
    except TypeError:
        return ir.Global(variable.name, _Known(_Unhashable(type(value).__name__)), loc)


@dataclass(frozen=True, repr=False)
class _Unhashable:
    """Stands for an object that serves only for its items and attributes, which are folded."""

    kind: str

    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("_") else UsageError)(f"cannot read {name} of {self}")

    def __repr__(self) -> str:
        return f"a {self.kind}, which is no constant as a tuple or a frozen dataclass is"


class _Known:
    """A global that Numba has no type for, such as a plain function or a configuration."""

    def __init__(self, value: Any) -> None:
        self._numba_type_ = staged_type(value)

"""Evaluates `STAGES - 1`, `config.m` and `module.X` before typing, so that they arrive as literals."""

from __future__ import annotations

import enum
import numbers
import operator
from types import ModuleType
from typing import Any

import numpy as np
from numba.cuda.core import ir, ir_utils
from numba.cuda.core.analysis import compute_cfg_from_blocks

from numba_tc._numba.numba_types import staged_type
from numba_tc._staging.operation import Method
from numba_tc._staging.structs import Static

UNKNOWN = object()
_PURE_FUNCTIONS = (abs, bool, divmod, int, len, max, min)


class _Known:
    """A global that Numba has no type for, such as a plain function or a configuration."""

    def __init__(self, value: Any) -> None:
        self._numba_type_ = staged_type(value)


class Constants:
    """The values that the variables of a function have at compile time."""

    def __init__(self, function_ir: Any) -> None:
        self.definitions = ir_utils.build_definitions(function_ir.blocks)
        self._values: dict[str, Any] = {}

    def definition(self, variable: Any) -> Any:
        """The only expression that is ever assigned to a variable, or None."""
        seen = set()
        while isinstance(variable, ir.var_types) and variable.name not in seen:
            seen.add(variable.name)
            found = self.definitions[variable.name]
            variable = found[0] if len(found) == 1 else None
        return variable

    def __getitem__(self, variable: Any) -> Any:
        if variable.name not in self._values:
            self._values[variable.name] = UNKNOWN  # in case it is defined by itself
            try:
                self._values[variable.name] = self._evaluate(self.definition(variable))
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                return UNKNOWN  # the branch may be dead; if it is not, typing reports it
        return self._values[variable.name]

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, (*ir.const_types, *ir.global_types, *ir.freevar_types)):
            return node.value
        if not isinstance(node, ir.expr_types) or any(_is_run_time(self[used]) for used in node.list_vars()):
            return UNKNOWN
        if node.op == "getattr":
            owner = self[node.value]
            is_special_register = isinstance(owner, ModuleType) and node.attr in ("laneid", "warpsize")
            return UNKNOWN if is_special_register else getattr(owner, node.attr)
        if node.op == "binop":
            return node.fn(self[node.lhs], self[node.rhs])
        if node.op == "unary":
            return node.fn(self[node.value])
        if node.op == "build_tuple":
            return tuple(self[item] for item in node.items)
        if node.op == "exhaust_iter" and isinstance(self[node.value], tuple):
            return self[node.value] if len(self[node.value]) == node.count else UNKNOWN
        if node.op in ("getitem", "static_getitem"):
            return operator.getitem(
                self[node.value], self[node.index] if node.op == "getitem" else node.index
            )
        if node.op == "call" and self[node.func] in _PURE_FUNCTIONS and not (node.kws or node.vararg):
            return self[node.func](*(self[argument] for argument in node.args))
        return UNKNOWN


def _is_run_time(value: Any) -> bool:
    """Arrays can change, NumPy scalars follow Numba's arithmetic, and stubs stand for registers."""
    is_stub = isinstance(value, type) and value.__module__ == "numba.cuda.stubs" and "Idx" in value.__name__
    is_array = isinstance(value, np.ndarray) or hasattr(type(value), "__cuda_array_interface__")
    return value is UNKNOWN or is_stub or is_array or isinstance(value, np.generic | property)


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(_is_literal(item) or isinstance(item, Static) for item in value)
    is_number = isinstance(value, numbers.Number) and not isinstance(value, np.generic | enum.Enum)
    return value is None or is_number or isinstance(value, str)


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


def fold(function_ir: Any, constants: Constants, typing_context: Any) -> None:
    """Replace each constant expression by its value."""
    calls = [call for block in function_ir.blocks.values() for call in block.find_exprs("call")]
    callees = {call.func.name for call in calls}

    def has_type(value: Any) -> bool:
        try:
            typing_context.resolve_value_type(value)
        except (ValueError, NotImplementedError):
            return False
        return True

    def node_for(value: Any, name: str, scope: Any, loc: Any, body: list[Any]) -> Any:
        if type(value) is tuple:
            items = [scope.make_temp(loc) for _ in value]
            for item, member in zip(items, value):
                body.append(ir.Assign(node_for(member, name, scope, loc, body), item, loc))
            return ir.Expr.build_tuple(items, loc)
        if _is_literal(value):
            return ir.Const(value, loc)
        if has_type(value):
            return ir.Global(name, value, loc)
        try:
            return ir.Global(name, _Known(value), loc)
        except TypeError:  # an unhashable object serves only for its attributes, which are folded
            return ir.Const(None, loc)

    def is_replaced(statement: Any, value: Any) -> bool:
        node = statement.value
        if value is UNKNOWN or value is ir.UNDEFINED or isinstance(node, (*ir.const_types, *ir.var_types)):
            return False
        if _is_literal(value) or isinstance(value, Static | Method):
            return True
        owner = constants[node.value] if getattr(node, "op", None) == "getattr" else None
        if isinstance(owner, ModuleType | type) and owner_is_numbas(owner):
            return False
        is_global = not isinstance(node, ir.expr_types)
        return (statement.target.name not in callees and not has_type(value)) or (
            has_type(value) and not is_global
        )

    def owner_is_numbas(owner: Any) -> bool:
        return getattr(owner, "__module__", owner.__name__).startswith("numba.")

    for block in function_ir.blocks.values():
        body: list[Any] = []
        for statement in block.body:
            if isinstance(statement, ir.assign_types) and is_replaced(
                statement, value := constants[statement.target]
            ):
                statement.value = node_for(value, statement.target.name, block.scope, statement.loc, body)
            body.append(statement)
        block.body = body

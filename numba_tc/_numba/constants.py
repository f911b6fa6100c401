"""Which variables of a function have a value at compile time, and what it is.

An expression is evaluated only where Python and Numba agree on its value. The rest is left to Numba.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.core import ir, ir_utils
from numba.cuda.typing.typeof import typeof_impl

UNKNOWN: Any = object()

_NAMED_VALUES = (*ir.const_types, *ir.global_types, *ir.freevar_types)
_PURE_FUNCTIONS = (abs, bool, divmod, int, len, max, min)
_REGISTERS = (cuda.threadIdx, cuda.blockIdx, cuda.blockDim, cuda.gridDim, cuda.laneid, cuda.warpsize)
_INT64 = range(-(2**63), 2**63)


def is_expression(node: Any, *kinds: str) -> bool:
    return isinstance(node, ir.expr_types) and node.op in kinds


class Constants:
    """`constants[variable]` is its value, or `UNKNOWN`. A variable that is assigned twice has none."""

    def __init__(self, function_ir: Any) -> None:
        self._definitions = ir_utils.build_definitions(function_ir.blocks)
        self._values: dict[str, Any] = {}

    def definition(self, variable: Any) -> Any:
        """The only expression that is ever assigned to a variable, or None."""
        seen = set()
        while isinstance(variable, ir.var_types) and variable.name not in seen:
            seen.add(variable.name)
            found = self._definitions[variable.name]
            variable = found[0] if len(found) == 1 else None
        return variable

    def __getitem__(self, variable: Any) -> Any:
        if variable.name not in self._values:
            self._values[variable.name] = UNKNOWN  # in case it is defined by itself
            try:
                value = self._evaluate(self.definition(variable))
            except Exception:  # The branch may be dead. If it is not, Numba meets the expression itself.
                return UNKNOWN
            if not any(value is register for register in _REGISTERS):
                self._values[variable.name] = value
        return self._values[variable.name]

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, _NAMED_VALUES):
            return node.value
        if not isinstance(node, ir.expr_types) or any(_is_opaque(self[used]) for used in node.list_vars()):
            return UNKNOWN
        match node.op:
            case "getattr":
                return getattr(self[node.value], node.attr)
            case "getitem":
                return self[node.value][self[node.index]]
            case "static_getitem":
                return self[node.value][node.index]
            case "build_tuple":
                return tuple(self[item] for item in node.items)
            case "exhaust_iter" if isinstance(items := self[node.value], tuple) and len(items) == node.count:
                return items
            case "unary":
                return _computed(node.fn, self[node.value])
            case "binop":
                return _computed(node.fn, self[node.lhs], self[node.rhs])
            case "call" if self[node.func] in _PURE_FUNCTIONS and not (node.kws or node.vararg):
                return _computed(self[node.func], *(self[argument] for argument in node.args))
        return UNKNOWN


def _is_opaque(value: Any) -> bool:
    """Arrays can change, NumPy scalars follow Numba's arithmetic, and an extension type has its own rules."""
    is_array = isinstance(value, np.ndarray) or hasattr(type(value), "__cuda_array_interface__")
    is_extension = not typeof_impl.dispatch(type(value)).__module__.startswith(("numba.", "numba_tc."))
    return value is UNKNOWN or is_array or is_extension or isinstance(value, np.generic)


def _computed(function: Callable[..., Any], *operands: Any) -> Any:
    result = function(*operands) if _agree_on(function, operands) else UNKNOWN
    return UNKNOWN if any(map(_overflows, (*operands, result))) else result


def _overflows(value: Any) -> bool:
    return isinstance(value, int) and int(value) not in _INT64


def _agree_on(function: Callable[..., Any], operands: tuple[Any, ...]) -> bool:
    """Numba's result types follow from the operands' types alone, where Python's depend on their values."""
    if function is operator.pow:  # 2 ** -1 is an integer there, and (-8.0) ** 0.5 is real
        base, exponent = operands
        return 0 <= exponent < 64 if isinstance(exponent, int) else base >= 0
    if function in (min, max):
        return len(set(map(type, operands if len(operands) > 1 else operands[0]))) == 1
    return not (function is operator.invert and isinstance(operands[0], bool))

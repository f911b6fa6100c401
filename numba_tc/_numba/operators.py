"""Operators on staged objects, and errors about them that are as short as those of calls."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError
from numba.cuda.core.imputils import builtin_registry as lowering_registry
from numba.cuda.typing import signature
from numba.cuda.typing.templates import AbstractTemplate
from numba.cuda.typing.templates import builtin_registry as typing_registry

from numba_tc._numba.calls import lower, result_type
from numba_tc._numba.numba_types import StagedType
from numba_tc._numba.typing_context import LocatedErrors


def _register_operator(key: Any, action: Callable[..., Any], arity: int) -> None:
    @typing_registry.register_global(key)
    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: tuple[Any, ...], kws: Any) -> Any:
            if len(args) == arity and any(isinstance(argument, StagedType) for argument in args):
                return signature(result_type(action, args), *args)
            return None

    pairs = [(StagedType, types.Any), (types.Any, StagedType), (StagedType, StagedType)]
    for pattern in pairs if arity == 2 else [(StagedType, *[types.Any] * (arity - 1))]:
        lowering_registry.lower(key, *pattern)(lambda *arguments: lower(action, *arguments))


def _len(item: Any) -> Any:
    """Python's `len` refuses a length that is known only at run time."""
    return item.__len__() if hasattr(item, "__len__") else len(item)


_ARITHMETIC = ("add", "sub", "mul", "truediv")
_OPERATORS: dict[Any, Callable[..., Any]] = {
    **{getattr(operator, form + name): getattr(operator, name) for name in _ARITHMETIC for form in ("", "i")},
    **{same: same for same in (operator.getitem, operator.setitem, operator.neg)},
    len: _len,
}
"""What each operator does to staged objects. They are immutable, so `+=` is `+`."""

for _key, _action in _OPERATORS.items():
    _register_operator(_key, _action, len(inspect.signature(_action).parameters))


class ShortErrors(LocatedErrors):
    """A typing context that gives the cause alone, where Numba would list every candidate for an operator."""

    def resolve_function_type(self, function: Any, args: Sequence[Any], keywords: Any) -> Any:
        key = getattr(function, "typing_key", function)
        if key is operator.getitem and isinstance(args[0], StagedType):
            result_type(key, tuple(args))  # Numba would retry a bad constant index as a run-time one
        try:
            return super().resolve_function_type(function, args, keywords)
        except TypingError as error:
            failure = error
        if any(isinstance(argument, StagedType) for argument in args):
            _explain(key, tuple(args))
        raise failure

    def resolve_setitem(self, target: Any, index: Any, value: Any) -> Any:
        return self.resolve_function_type(operator.setitem, (target, index, value), {})


def _explain(function: Any, args: tuple[Any, ...]) -> None:
    """Raise our own error if `function` is an operator or a built-in function."""
    if function is operator.setitem and not isinstance(args[0], StagedType):
        raise TypingError(f"cannot store {args[2]} in {args[0]}")
    if function in _OPERATORS:
        result_type(_OPERATORS[function], args)
    if getattr(function, "__module__", None) in ("_operator", "builtins", "math"):
        raise TypingError(f"{function.__name__}: cannot take {', '.join(map(str, args))}")

"""Typing and lowering of the calls and the attributes of staged objects."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError
from numba.cuda.core.imputils import builtin_registry as lowering_registry
from numba.cuda.typing import signature
from numba.cuda.typing.templates import AttributeTemplate
from numba.cuda.typing.templates import builtin_registry as typing_registry
from numba.cuda.typing.typeof import typeof_impl

from numba_tc._isa.dtypes import DType
from numba_tc._numba.boxing import box, type_of, unbox
from numba_tc._numba.dry_run import DryRun, compile_settings
from numba_tc._numba.llvm_backend import LlvmBackend
from numba_tc._numba.numba_types import Callee, StagedType, staged_type
from numba_tc._staging.operation import Method
from numba_tc._staging.structs import Static, placeholder

Keywords = tuple[str, ...]


def _run(action: Callable[..., Any], arguments: Sequence[Any], keywords: Keywords) -> Any:
    positional = len(arguments) - len(keywords)
    return action(*arguments[:positional], **dict(zip(keywords, arguments[positional:])))


def result_type(action: Callable[..., Any], argument_types: tuple[Any, ...], keywords: Keywords = ()) -> Any:
    """The type of what `action` returns for staged arguments of these types, found by a dry run."""
    return _dry_run(action, argument_types, keywords, compile_settings())


@functools.lru_cache(maxsize=4096)  # inference asks many times
def _dry_run(
    action: Callable[..., Any], argument_types: tuple[Any, ...], keywords: Keywords, settings: Any
) -> Any:
    try:
        with DryRun().activated():
            return type_of(_run(action, [unbox(numba_type, None) for numba_type in argument_types], keywords))
    except TypeError as error:  # a broken rule, or arguments that do not fit the signature
        name = argument_types[0] if action is operator.call else action.__name__.lstrip("_")
        raise TypingError(f"{name}: {error}") from None


def lower(
    action: Callable[..., Any], context: Any, builder: Any, typed: Any, values: Any, keywords: Keywords = ()
) -> Any:
    """Emit what `action` does to the staged objects that `values` hold, and return the LLVM result."""
    with LlvmBackend(context, builder).activated():
        result = _run(action, [unbox(*pair) for pair in zip(typed.args, values)], keywords)
        return box(result, typed.return_type)


@lowering_registry.lower(StagedType, Callee, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, typed: Any, values: Any) -> Any:
    callee, *argument_types = typed.args
    typed = signature(typed.return_type, callee.called, *argument_types)
    return lower(operator.call, context, builder, typed, values, callee.keywords)


@functools.cache
def _getter(name: str) -> Callable[[Any], Any]:
    def get(item: Any) -> Any:
        if not hasattr(item, name):
            raise TypeError(f"{item} has no such attribute")
        return getattr(item, name)

    get.__name__ = name
    return get


@typing_registry.register_attr
class _Attributes(AttributeTemplate):
    key = StagedType

    def generic_resolve(self, owner: StagedType, name: str) -> Any:
        return None if name.startswith("_") else result_type(_getter(name), (owner,))


@lowering_registry.lower_getattr_generic(StagedType)
def _lower_attribute(context: Any, builder: Any, owner: StagedType, value: Any, name: str) -> Any:
    found = result_type(_getter(name), (owner,))
    is_method = isinstance(found, StagedType) and isinstance(placeholder(found.form), Method)
    if is_method and found.runs == owner.runs:  # it holds the same registers
        return value
    return lower(_getter(name), context, builder, signature(found, owner), [value])


@lowering_registry.lower_cast(StagedType, StagedType)
def _cast_to_unified(context: Any, builder: Any, source: Any, wanted: Any, value: Any) -> Any:
    return lower(placeholder(wanted.form).adopted, context, builder, signature(wanted, source), [value])


@lowering_registry.lower_constant(StagedType)
def _lower_static(context: Any, builder: Any, numba_type: StagedType, item: Any) -> Any:
    return context.get_constant_undef(numba_type)


for _class in (Static, DType, Method):
    typeof_impl.register(_class)(lambda item, purpose: staged_type(item))

"""Whether a function uses numba_tc. One that does not is compiled exactly as it would be without us."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from numba.cuda import types
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import CUDADispatcher

from numba_tc._numba.numba_types import StagedType
from numba_tc._python import names_in
from numba_tc._staging.structs import Static
from numba_tc._staging.unroll import unroll


def holds_staged(numba_types: Iterable[Any]) -> bool:
    """Whether one of these types is ours, or is a tuple or an array of ours."""
    return any(
        isinstance(item, StagedType)
        or isinstance(getattr(item, "dtype", None), StagedType)
        or (isinstance(item, types.BaseTuple) and holds_staged(item))
        for item in numba_types
    )


def names_library(function: FunctionType, seen: set[FunctionType]) -> bool:
    """Whether a function names something of ours, or a device function or an overload that it calls does."""
    if function in seen:
        return False
    seen.add(function)
    return any(
        isinstance(value, Static)
        or value is unroll
        or any(names_library(body, seen) for body in _bodies(value))
        for value in _named(function)
    )


def _named(function: FunctionType) -> Iterator[Any]:
    """Its globals and closure cells, and what it can take from the modules and tuples among them."""
    names, seen = set(names_in(function.__code__)), set()
    pending = [function.__globals__[name] for name in names & function.__globals__.keys()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a cell that is still empty
            pending.append(cell.cell_contents)
    while pending:
        value = pending.pop()
        if isinstance(value, ModuleType) and value not in seen:
            seen.add(value)
            pending += [vars(value)[name] for name in names & vars(value).keys()]
        elif isinstance(value, tuple):
            pending += value
        yield value


def _bodies(value: Any) -> list[FunctionType]:
    """The Python functions that a call of `value` would compile."""
    if isinstance(value, CUDADispatcher):
        return [value.py_func]
    if not isinstance(value, FunctionType):
        return []
    templates = getattr(cuda_target.typing_context._lookup_global(value), "templates", ())
    choosers = [template._overload_func for template in templates if hasattr(template, "_overload_func")]
    return [
        body
        for chooser in choosers
        if isinstance(chooser, FunctionType)
        for body in (chooser, *_named(chooser))  # an implementation may be nested in it, or named by it
        if isinstance(body, FunctionType) and not str(body.__module__).startswith("numba.")
    ]

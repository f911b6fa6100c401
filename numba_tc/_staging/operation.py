"""Functions that kernels call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from numba_tc._isa.instruction import Scope
from numba_tc._staging.backend import caller
from numba_tc._staging.structs import Static, Struct


class Operation(Static):
    """A function or method that expands where a kernel calls it."""

    def __init__(self, body: Callable[..., Any], scope: Scope = "thread") -> None:
        functools.update_wrapper(self, body)
        self.body = body
        self.scope = scope

    @property
    def name(self) -> str:
        """As a user writes it: `mma.sync`, or `Fragment.map`."""
        name, module = self.body.__qualname__.rpartition("<locals>.")[2], self.body.__module__.split(".")
        is_family_function = module[0] == "numba_tc" and "." not in name
        return f"{module[1]}.{name}" if is_family_function and not module[1].startswith("_") else name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        answering = caller.get(None)
        if answering is None:
            raise RuntimeError(f"{self.name} runs on the GPU: call it in a kernel, or under tc.simulate")
        return answering.invoke(self, args, kwargs)

    def __get__(self, receiver: Any, owner: type | None = None) -> Any:
        return self if receiver is None else Method(self, receiver)

    def __reduce_ex__(self, protocol: Any) -> Any:
        importable = self.body.__module__ != "__main__" and "<locals>" not in self.body.__qualname__
        return self.body.__qualname__ if importable else (Operation, (self.body, self.scope))

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Method(Struct):
    """An operation bound to the object that it was looked up on."""

    operation: Operation
    receiver: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.operation(self.receiver, *args, **kwargs)

    def __str__(self) -> str:
        return self.operation.name


@overload
def operation(body: Callable[..., Any], /) -> Operation: ...
@overload
def operation(*, scope: Scope) -> Callable[[Callable[..., Any]], Operation]: ...
def operation(body: Callable[..., Any] | None = None, /, *, scope: Scope = "thread") -> Any:
    """Make a function or a method callable from kernels. `scope` names the threads that call it together."""
    return functools.partial(Operation, scope=scope) if body is None else Operation(body, scope)

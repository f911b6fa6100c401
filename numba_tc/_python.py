"""Python's own objects, as the compiler, the launcher and the simulator all have to walk them."""

from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any


def tuple_like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A named tuple if `model` is one, and otherwise a plain one."""
    return model._make(items) if hasattr(model, "_make") else tuple(items)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def names_in(code: CodeType) -> list[str]:
    """The globals and the attributes that it names."""
    return [name for inner in nested_code(code) for name in inner.co_names]

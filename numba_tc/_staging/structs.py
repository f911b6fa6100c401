"""Compound values: what of them lives in registers, and what in the type."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from numba_tc._isa.dtypes import DType
from numba_tc._staging.values import Value


class Static:
    """A hashable object that kernels may name as a global, pass around and call operations on."""

    def prototype(self) -> Struct | None:
        """An element, with no contents, if this object can be the dtype of a local array."""
        return None


class Struct:
    """A frozen dataclass that kernels hold as a value.

    The `Value`s in its fields, tuples and nested structs live in registers. Every other field is part of
    its type, so a field that changes at run time must always be a `Value`. Kernels can use its fields,
    properties, operators and `@operation` methods.
    """

    def unified(self, other: Self) -> Self | None:
        """Whichever of the two a variable becomes if it can hold either. Both have the same registers."""
        return None

    def adopted(self, other: Any) -> Any:
        """The registers of a variable of this form once it is assigned `other`, which it unifies with."""
        return other

    def replaced(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


@dataclass(frozen=True)
class Constant:
    """The form of an object that is known at compile time."""

    value: Any = dataclasses.field(compare=False)
    key: Any


@dataclass(frozen=True)
class Node:
    """The form of a tuple or a struct."""

    kind: type
    children: tuple[Form, ...]


Form = DType | Constant | Node
"""Everything about an object but the contents of its registers. Forms are hashable."""


def flatten(item: Any) -> tuple[Form, list[Value]]:
    """Take an object apart into its form and its values."""
    leaves: list[Value] = []
    return _form(item, leaves), leaves


def _form(item: Any, leaves: list[Value]) -> Form:
    if isinstance(item, Value):
        leaves.append(item)
        return item.dtype
    if isinstance(item, Struct):
        children: Iterable[Any] = [getattr(item, name) for name in item.__dataclass_fields__]  # type: ignore[attr-defined]
    elif isinstance(item, tuple):
        children = item
    else:
        # 1, 1.0 and True are equal in Python, and so are 0.0 and -0.0.
        return Constant(item, (type(item), repr(item) if isinstance(item, float | complex) else item))
    return Node(type(item), tuple([_form(child, leaves) for child in children]))


def unflatten(form: Form, leaves: Iterator[Value]) -> Any:
    """Put together what `flatten` took apart."""
    if isinstance(form, DType):
        return next(leaves)
    if isinstance(form, Constant):
        return form.value
    children = [unflatten(child, leaves) for child in form.children]
    return tuple(children) if form.kind is tuple else form.kind(*children)


def leaf_dtypes(form: Form) -> list[DType]:
    if isinstance(form, Node):
        return [dtype for child in form.children for dtype in leaf_dtypes(child)]
    return [form] if isinstance(form, DType) else []


def placeholder(form: Form) -> Any:
    """An object of a form whose values have no contents."""
    return unflatten(form, (Value(dtype, None) for dtype in leaf_dtypes(form)))

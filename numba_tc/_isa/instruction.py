"""The record that describes one variant of a PTX instruction."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from numba_tc._isa import dtypes, targets
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError

Scope = Literal["thread", "warp", "warpgroup"]
Space = Literal["global", "shared", "generic"]


@dataclass(frozen=True)
class Operand:
    """One `$name` in an instruction's text."""

    dtype: DType
    role: Literal["in", "out", "inout", "immediate"] = "in"
    count: int | None = None
    """A number of registers, written `{a, b, ...}`; None for one bare register."""
    space: Space | None = None
    """Where an address points."""
    alignment: int = 1
    """The number of bytes that an address must be a multiple of."""


def source(dtype: Any, count: int | None = None) -> Operand:
    """A register, or `count` of them, that the instruction reads."""
    return Operand(dtypes.of(dtype), "in", count)


def result(dtype: Any, count: int | None = None) -> Operand:
    """A register, or `count` of them, that the instruction writes."""
    return Operand(dtypes.of(dtype), "out", count)


def updated(dtype: Any, count: int | None = None) -> Operand:
    """A register, or `count` of them, that the instruction reads and writes."""
    return Operand(dtypes.of(dtype), "inout", count)


def immediate() -> Operand:
    """An integer that is known at compile time and written into the text."""
    return Operand(dtypes.int64, "immediate")


def address_dtype(space: Space) -> DType:
    return dtypes.uint32 if space == "shared" else dtypes.uint64


def address(space: Space, alignment: int = 1) -> Operand:
    """An address in global, shared or generic memory, a multiple of `alignment` bytes."""
    if space not in get_args(Space):
        raise UsageError(f'needs the space "global", "shared" or "generic", got {space!r}')
    return Operand(address_dtype(space), "in", None, space, alignment)


@dataclass(frozen=True, eq=False)
class Instruction:
    """One variant: its PTX, its operands, and where it exists. Families subclass it to add their facts."""

    text: str
    """PTX with `$name` for each operand. An operand that the text omits only passes through it."""
    operands: Mapping[str, Operand]
    targets: frozenset[str] = targets.ALL
    scope: Scope = "thread"
    """The threads that must execute it together."""
    effects: bool = True
    """Whether it touches memory or synchronises. Without effects it may be moved, merged or dropped."""
    simulate: Callable[..., Any] | None = field(default=None, repr=False)
    """What it does, for an instruction that the simulator does not know."""
    name: str = ""
    """The opcode with its modifiers. It defaults to the first word of the text."""

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", re.split(r"[\s;]", self.text.lstrip("{ \n"), maxsplit=1)[0])

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name, operand in self.operands.items() if operand.role != "out")

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(name for name, operand in self.operands.items() if operand.role in ("out", "inout"))

    def __repr__(self) -> str:
        return f"<{self.name} on {targets.describe(self.targets)}>"

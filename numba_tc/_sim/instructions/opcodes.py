"""The handlers of opcodes, and what an opcode's modifiers say."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType

Inputs = dict[str, Any]
Handler = Callable[..., Any]
"""Takes the batch, the instruction and its inputs in order. Returns the output, or a tuple of several."""

_HANDLERS: dict[str, Handler] = {}
_TYPES = {
    dtype.ptx: dtype
    for dtype in vars(dtypes).values()
    if isinstance(dtype, DType) and dtype.kind != "pointer"
}


def handles(*prefixes: str) -> Callable[[Handler], Handler]:
    """The handler with the longest prefix of whole modifiers gets an opcode."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(prefixes, handler))
        return handler

    return register


@cache
def handler_for(name: str) -> Handler | None:
    matching = [prefix for prefix in _HANDLERS if re.match(rf"{re.escape(prefix)}($|[.:])", name)]
    return _HANDLERS[max(matching, key=len)] if matching else None


@dataclass(frozen=True)
class Opcode:
    modifiers: tuple[str, ...]
    types: tuple[DType, ...]
    """Those that it names, in order. A pair such as f16x2 counts as its element."""
    shape: tuple[int, ...]

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def choice(self, *modifiers: str) -> str | None:
        return next((modifier for modifier in self.modifiers if modifier in modifiers), None)

    @property
    def space(self) -> Any:
        return self.choice("global", "shared") or "generic"


@cache
def parse(name: str) -> Opcode:
    modifiers = tuple(name.split("."))
    elements = [modifier.removesuffix("x2") for modifier in modifiers]
    shape = re.search(r"\.m(\d+)n(\d+)k(\d+)", name)
    types = tuple(_TYPES[element] for element in elements if element and element in _TYPES)
    return Opcode(modifiers, types, tuple(map(int, shape.groups())) if shape else ())

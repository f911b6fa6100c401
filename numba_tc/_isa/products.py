"""What the tables of wmma and mma share: the record of a product, and errors that offer the nearest ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes, targets
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, Operand, result, source

Shape = tuple[int, int, int]
ROLES = ("a", "b", "accumulator")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Product(Instruction):
    """`d = a @ b + c`. The fields `a`, `b` and `accumulator` are the types of the elements."""

    shape: Shape
    a: DType
    b: DType
    accumulator: DType
    satfinite: bool = False
    combine: str | None = None
    """For single bits, "and" or "xor": what takes the place of the multiplication."""


def shape_name(shape: Shape) -> str:
    return "m{}n{}k{}".format(*shape)


def matrix_shape(role: str, shape: Shape, sparse: bool = False) -> tuple[int, int]:
    """The rows and columns of one operand. A sparse A keeps half of its columns."""
    m, n, k = shape
    return {"a": (m, k // 2 if sparse else k), "b": (k, n), "accumulator": (m, n)}[role]


def register_count(dtype: DType, element_count: int) -> int:
    return ceil_div(element_count * dtype.bits, dtypes.register_of(dtype).bits)


def operands(a: tuple[DType, int], b: tuple[DType, int], c: tuple[DType, int]) -> dict[str, Operand]:
    """The operands d, a, b and c, from the type and the number of each one's elements in a lane."""
    registers = [(dtypes.register_of(dtype), register_count(dtype, count)) for dtype, count in (a, b, c)]
    return {"d": result(*registers[2]), **{name: source(*each) for name, each in zip("abc", registers)}}


def _listed(items: Iterable[Any]) -> str:
    *first, last = dict.fromkeys(map(str, items))
    return f"{', '.join(first)} or {last}" if first else last


class Table:
    """The products of one family."""

    def __init__(self, records: Iterable[Product]) -> None:
        self._records = {(r.shape, r.a, r.b, r.accumulator, r.satfinite, r.combine): r for r in records}

    def __iter__(self) -> Iterator[Product]:
        return iter(self._records.values())

    def has_operand(self, role: str, shape: Shape, dtype: DType) -> bool:
        return any(record.shape == shape and getattr(record, role) is dtype for record in self)

    def require_operand(self, role: str, shape: Shape, dtype: DType) -> None:
        """Raise unless some product has such an operand."""
        if role not in ROLES:
            raise UsageError(f'needs the role "a", "b" or "accumulator", got {role!r}')
        if self.has_operand(role, shape, dtype):
            return
        if shapes := [record.shape for record in self if getattr(record, role) is dtype]:
            raise UsageError(
                f'needs the shape {_listed(shapes)} for a {dtype} "{role}" fragment, got {shape}'
            )
        choices = _listed(getattr(record, role) for record in self)
        raise UsageError(f'needs {choices} for an "{role}" fragment, got {dtype}')

    def find(
        self,
        shape: Shape,
        a: DType,
        b: DType,
        accumulator: DType,
        satfinite: bool = False,
        combine: str | None = None,
    ) -> Product:
        if found := self._records.get((shape, a, b, accumulator, satfinite, combine)):
            return found
        self.require_operand("a", shape, a)
        near = [record for record in self if (record.shape, record.a) == (shape, a)]
        if not any((record.b, record.accumulator) == (b, accumulator) for record in near):
            choices = _listed(f"{a} × {record.b} + {record.accumulator}" for record in near)
            raise UsageError(f"needs {choices} in the shape {shape}, got {a} × {b} + {accumulator}")
        if satfinite and not any(record.satfinite for record in near):
            raise UsageError(f"has satfinite for integers of 4 and 8 bits, got {a}")
        raise UsageError(f"needs combine={_listed(repr(r.combine) for r in near)} for {a}, got {combine!r}")

    def alternatives(self, record: Product, target: targets.Target) -> str:
        """What `target` has in the place of `record`, as the end of a sentence."""
        present = [other for other in self if target.has(other.targets)]
        if same := [other for other in present if (other.a, other.combine) == (record.a, record.combine)]:
            return f"which multiplies {record.a} in the shape {_listed(other.shape for other in same)}"
        if same := [other for other in present if other.a is record.a]:
            return f"which has combine={same[0].combine!r} in the shape {same[0].shape}"
        return f"which multiplies {_listed(other.a for other in present)}" if present else "which has none"

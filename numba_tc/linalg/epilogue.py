"""What happens to each element after the product, or before it, as staged code that any kernel can run."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numba_tc import staged
from numba_tc.linalg.access import Position, load_element, store_element
from numba_tc.staged import DType, Scalar, Static, UsageError, Value, cast, join, round_all, select, split


class Index(enum.Enum):
    """An extra that gives a fused function the int32 row or column of its element."""

    ROW = "row"
    COLUMN = "column"

    def __repr__(self) -> str:
        return f"tc.{self.name}"


class Kind(enum.Enum):
    """What an operand depends on, which decides how a kernel best loads it."""

    SCALAR = "scalar"
    """A kernel argument."""
    BATCH = "batch"
    """One value in device memory for each matrix of the batch."""
    ROW = "row"
    """One value for each row."""
    COLUMN = "column"
    """One value for each column, as a bias has."""
    MATRIX = "matrix"
    ROW_INDEX = "row index"
    """The element's row. The kernel argument is unused."""
    COLUMN_INDEX = "column index"

    @property
    def is_array(self) -> bool:
        """Whether the kernel argument is an array broadcast to (batch, m, n)."""
        return self in (Kind.BATCH, Kind.ROW, Kind.COLUMN, Kind.MATRIX)

    def transposed(self) -> Kind:
        pairs = ((Kind.ROW, Kind.COLUMN), (Kind.ROW_INDEX, Kind.COLUMN_INDEX))
        return next((pair[1 - pair.index(self)] for pair in pairs if self in pair), self)


@dataclass(frozen=True)
class Operand:
    """What is known of one operand at compile time."""

    kind: Kind
    dtype: DType

    def fetch(self, argument: Any, batch: Scalar, row: Scalar, column: Scalar) -> Value:
        """Its value at one element, which must be inside the matrix."""
        if self.kind is Kind.SCALAR:
            return argument
        if not self.kind.is_array:
            return cast(row if self.kind is Kind.ROW_INDEX else column, staged.int32)
        row = row if self.kind in (Kind.ROW, Kind.MATRIX) else 0
        column = column if self.kind in (Kind.COLUMN, Kind.MATRIX) else 0
        return load_element(argument, (batch, row, column))


@dataclass(frozen=True, eq=False)
class Function:
    """A user's function. There is one of these for equal code that reads equal values."""

    callable: Callable[..., Any]


@dataclass(frozen=True)
class Epilogue(Static):
    """`function(alpha * product + beta * c, *extras)`, with the parts that a call does not use left out."""

    working: DType
    results: tuple[DType, ...]
    """The types that `apply` returns, before a kernel rounds them to what it stores."""
    operands: tuple[Operand, ...] = ()
    """alpha if it `scales`, then beta and c if it `adds`, then the function's extras."""
    scales: bool = False
    adds: bool = False
    function: Function | None = None

    @classmethod
    def identity(cls, dtype: DType) -> Epilogue:
        return cls(dtype, (dtype,))

    @property
    def is_identity(self) -> bool:
        return not (self.scales or self.adds or self.function)

    def transposed(self) -> Epilogue:
        operands = tuple(replace(operand, kind=operand.kind.transposed()) for operand in self.operands)
        return replace(self, operands=operands)

    def fetch(self, arguments: Sequence[Any], batch: Scalar, row: Scalar, column: Scalar) -> list[Value]:
        """The operands' values at one element, from the kernel's arguments, with one load for each."""
        return [operand.fetch(given, batch, row, column) for operand, given in zip(self.operands, arguments)]

    def apply(self, product: Value, operands: Sequence[Value]) -> tuple[Value, ...]:
        """The results for one element. Operands come in their own dtypes."""
        value = cast(product, self.working)
        remaining = (cast(given, operand.dtype) for given, operand in zip(operands, self.operands))
        if self.scales:
            value = self._times(next(remaining), value)
        if self.adds:
            beta = next(remaining)
            term = self._times(beta, cast(next(remaining), self.working))
            is_known_nonzero = self.operands[self.scales].kind is Kind.SCALAR
            value = value + (term if is_known_nonzero else _unless_zero(beta, term))
        if self.function is None:
            return (value,)
        extras = [cast(extra, argument_dtype(extra.dtype, self.working)) for extra in remaining]
        returned = staged.call(self.function.callable, value, *extras)
        returned = returned if isinstance(returned, tuple) else (returned,)
        return tuple(_as_planned(item, dtype) for item, dtype in zip(returned, self.results, strict=True))

    def evaluate(
        self, products: Sequence[Value], arguments: Sequence[Any], positions: Sequence[Position]
    ) -> list[tuple[Value, ...]]:
        """`fetch` and `apply` at several positions. For each result, its values at all of them."""
        operands = [self.fetch(arguments, *position) for position in positions]
        return list(zip(*map(self.apply, products, operands)))

    def prepare(
        self, elements: Sequence[Value], arguments: Sequence[Any], positions: Sequence[Position], dtype: DType
    ) -> tuple[Value, ...]:
        """As a prologue: elements of a factor, mapped and rounded to the type that they are multiplied in."""
        mapped = elements if self.is_identity else self.evaluate(elements, arguments, positions)[0]
        return rounded(mapped, dtype)

    def store(
        self,
        results: Sequence[Any],
        products: Sequence[Value],
        arguments: Sequence[Any],
        positions: Sequence[Position],
        inside: Sequence[Scalar],
    ) -> None:
        """Evaluate at positions in the matrix, and write each result where `inside` holds."""
        for array, values in zip(results, self.evaluate(products, arguments, positions)):
            for position, value, is_inside in zip(positions, rounded(values, array.dtype), inside):
                store_element(array, position, value, is_inside)

    def _times(self, factor: Value, value: Value) -> Value:
        if self.working.kind == "complex" and factor.dtype.kind != "complex":
            # A complex product with a zero imaginary part would turn infinities into NaN.
            part = staged.part_of(self.working)
            return join([cast(factor, part) * half for half in split(value, part)], self.working)
        return cast(factor, self.working) * value


def rounded(values: Sequence[Value], dtype: DType) -> tuple[Value, ...]:
    return tuple(values) if values[0].dtype is dtype else round_all(values, dtype)


def argument_dtype(dtype: DType, working: DType) -> DType:
    """The type in which an extra reaches the function: narrower floats arrive in the working precision."""
    precision = staged.float32 if working.is_integer else staged.part_of(working)
    if dtype.kind == "float" and dtype.bits < precision.bits:
        return precision
    return staged.complex128 if dtype.kind == "complex" and precision is staged.float64 else dtype


def _unless_zero(factor: Value, term: Value) -> Value:
    """`term`, or zero where `factor` is, even if the term is NaN."""
    if factor.dtype.kind == "complex":
        real, imaginary = split(factor, staged.part_of(factor.dtype))
        return select((real != 0) | (imaginary != 0), term, 0)
    return select(factor != 0, term, cast(0, term.dtype))


def _as_planned(value: Scalar, dtype: DType) -> Value:
    if isinstance(value, Value) and value.dtype.kind == "float" and dtype.is_integer:
        raise UsageError("needs a function that returns floats for all elements or for none")
    return cast(value, dtype)

"""One batch of products, described without addresses, as the kernels' plans receive it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from numba_tc._isa.dtypes import DType, float32
from numba_tc._runtime.tensor import Scalar, Tensor
from numba_tc.linalg.epilogue import Epilogue, Kind
from numba_tc.linalg.reduction import Reduction

Precision = Literal["full", "ieee", "tf32", "fast"]
Arguments = tuple[Tensor | Scalar | int, ...]
"""What a kernel is given for each operand of an epilogue: arrays are broadcast to the matrix's shape."""


Change = Callable[[Tensor], Tensor]


def changed(arguments: Arguments, change: Change) -> Arguments:
    return tuple(change(item) if isinstance(item, Tensor) else item for item in arguments)


def _transposed(arguments: Arguments) -> Arguments:
    return changed(arguments, lambda tensor: tensor.swapaxes(-2, -1))


@dataclass(frozen=True)
class Prologue:
    """A function of each element of a factor. Its result is rounded to the type of the multiplication."""

    step: Epilogue
    operands: Arguments

    def transposed(self) -> Prologue:
        return Prologue(self.step.transposed(), _transposed(self.operands))

    def changed(self, change: Change) -> Prologue:
        return Prologue(self.step, changed(self.operands, change))


@dataclass(frozen=True)
class Factor:
    """`a`, or `b` transposed, with all that belongs to it. Its shape is (batch, m or n, k)."""

    tensor: Tensor
    dtype: DType
    """The type in which it is multiplied."""
    prologue: Prologue | None = None

    @property
    def step(self) -> Epilogue:
        return self.prologue.step if self.prologue else Epilogue.identity(self.dtype)

    @property
    def operands(self) -> Arguments:
        return self.prologue.operands if self.prologue else ()

    @property
    def is_shared(self) -> bool:
        """Whether it is the same matrix throughout the batch."""
        inputs = (self.tensor, *self.operands)
        return self.tensor.shape[0] == 1 or not any(isinstance(x, Tensor) and x.strides[0] for x in inputs)

    @property
    def distinct(self) -> Tensor:
        """The tensor, with a batch of one if it is shared."""
        return self.tensor[:1] if self.is_shared else self.tensor


@dataclass(frozen=True)
class Splitting:
    """Says that `a` and `b` are real factors that stand for wider or complex ones, for the tensor cores.

    Such a problem is already `along_rows`. If its accumulator is complex, the columns of `b` go in turns of
    8 that give real parts and 8 that give imaginary parts.
    """

    columns: int
    """Of the result."""
    pieces: int = 1
    """K goes in turns through this many ever smaller pieces of the same numbers, `piece_depth` of each."""
    promotes: bool = False
    """Whether partial sums are added on the ordinary cores."""
    piece_depth: int = 64


@dataclass(frozen=True)
class Problem:
    """`epilogue(a @ b)`, stored in `results` or reduced into them. Any strides, zero and negative too.

    Results overlap nothing that is read, but for an operand whose elements lie exactly where theirs do.
    Any size may exceed 2³¹. Only `plans.cores` is asked about a problem with a size of zero.
    """

    a: Tensor
    """(batch, m, k)"""
    b: Tensor
    """(batch, k, n)"""
    a_dtype: DType
    """The type in which `a` is multiplied. It differs from `b_dtype` only for two 8-bit types."""
    b_dtype: DType
    accumulator: DType
    epilogue: Epilogue
    operands: Arguments
    results: tuple[Tensor, ...]
    """(batch, m, n) for each result of the epilogue, or (batch, the axis that is kept) for each reduction."""
    precision: Precision = "full"
    prologue_a: Prologue | None = None
    prologue_b: Prologue | None = None
    reduction: Reduction | None = None
    axis: int = -1
    """The axis that `reduction` removes: -1 or -2."""
    splitting: Splitting | None = None
    gate: tuple[Tensor, ...] = ()
    """At most one array of one int32. Where that is zero, "hopper", "mma" and "cores" write no result."""
    is_in_place: bool = False
    """Whether a result does lie on an operand. Only who writes an element may then read it."""

    @property
    def batch(self) -> int:
        return self.a.shape[0]

    @property
    def m(self) -> int:
        return self.a.shape[1]

    @property
    def n(self) -> int:
        return self.splitting.columns if self.splitting else self.b.shape[2]

    @property
    def k(self) -> int:
        return self.a.shape[2]

    @property
    def rounds_to_tf32(self) -> bool:
        """Whether the factors lose 13 bits. The ordinary cores imitate that, so that plans agree."""
        return self.precision == "tf32" and self.a_dtype is float32

    @property
    def counts_rows(self) -> bool:
        """Whether a fused function is given the product's rows, which must then keep their numbers."""
        steps = self.epilogue, *([self.prologue_a.step] if self.prologue_a else [])
        return any(operand.kind is Kind.ROW_INDEX for step in steps for operand in step.operands)

    @property
    def factors(self) -> tuple[Factor, Factor]:
        b = Factor(self.b.swapaxes(-2, -1), self.b_dtype, self.prologue_b and self.prologue_b.transposed())
        return Factor(self.a, self.a_dtype, self.prologue_a), b

    def transposed(self) -> Problem:
        """The same problem as BᵀAᵀ."""
        return replace(
            self,
            a=self.b.swapaxes(-2, -1),
            b=self.a.swapaxes(-2, -1),
            a_dtype=self.b_dtype,
            b_dtype=self.a_dtype,
            epilogue=self.epilogue.transposed(),
            operands=_transposed(self.operands),
            results=self.results if self.reduction else tuple(item.swapaxes(-2, -1) for item in self.results),
            prologue_a=self.prologue_b and self.prologue_b.transposed(),
            prologue_b=self.prologue_a and self.prologue_a.transposed(),
            axis=-3 - self.axis,
        )

    def along_rows(self) -> Problem:
        """The problem, perhaps transposed so that results are reduced, or lie closest, along their rows."""
        if self.reduction:
            return self if self.axis == -1 else self.transposed()
        return self if fast_axis(self.results[0]) == 2 else self.transposed()

    def storing(self, products: Tensor) -> Problem:
        """The problem of storing the bare products, with no epilogue and no reduction."""
        identity = Epilogue.identity(self.accumulator)
        return replace(self, epilogue=identity, operands=(), results=(products,), reduction=None)

    def __str__(self) -> str:
        factors = f"{self.a.dtype} @ {self.b.dtype} -> {', '.join(str(item.dtype) for item in self.results)}"
        return f"{self.batch} × ({self.m}×{self.n}×{self.k}), {factors}"


def fast_axis(matrices: Tensor) -> int:
    """Whichever of the axes 1 and 2 has its elements closer together."""
    (_, rows, columns), (_, row_stride, column_stride) = matrices.shape, matrices.strides
    if rows == 1 or columns == 1:
        return 2 if rows == 1 else 1
    return 1 if 0 < abs(row_stride) < abs(column_stride) or column_stride == 0 else 2

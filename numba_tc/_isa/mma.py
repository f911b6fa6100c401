"""The warp-wide products of `mma.sync`, dense and 2:4 sparse."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

from numba_tc._isa import products, targets
from numba_tc._isa.dtypes import (
    DType,
    bfloat16,
    bit,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int4,
    int8,
    int32,
    tfloat32,
    uint4,
    uint8,
    uint32,
)
from numba_tc._isa.instruction import immediate, source
from numba_tc._isa.products import Product, Shape

# The types that A and B may each have, those of the accumulator, and the first target of each shape.
_Rows = list[tuple[tuple[DType, ...], tuple[DType, ...], dict[Shape, str]]]

_DENSE: _Rows = [
    ((float16,), (float32, float16), {(16, 8, 8): "sm_75", (16, 8, 16): "sm_80"}),
    ((bfloat16,), (float32,), {(16, 8, 8): "sm_80", (16, 8, 16): "sm_80"}),
    ((tfloat32,), (float32,), {(16, 8, 4): "sm_80", (16, 8, 8): "sm_80"}),
    (
        (float64,),
        (float64,),
        {(8, 8, 4): "sm_80", (16, 8, 4): "sm_90a", (16, 8, 8): "sm_90a", (16, 8, 16): "sm_90a"},
    ),
    ((float8_e4m3fn, float8_e5m2), (float32, float16), {(16, 8, 16): "sm_89", (16, 8, 32): "sm_89"}),
    ((int8, uint8), (int32,), {(8, 8, 16): "sm_75", (16, 8, 16): "sm_80", (16, 8, 32): "sm_80"}),
    ((int4, uint4), (int32,), {(8, 8, 32): "sm_75", (16, 8, 32): "sm_80", (16, 8, 64): "sm_80"}),
    ((bit,), (int32,), {(8, 8, 128): "sm_75", (16, 8, 128): "sm_80", (16, 8, 256): "sm_80"}),
]
_SPARSE: _Rows = [
    ((float16,), (float32, float16), {(16, 8, 16): "sm_80", (16, 8, 32): "sm_80"}),
    ((bfloat16,), (float32,), {(16, 8, 16): "sm_80", (16, 8, 32): "sm_80"}),
    ((int8, uint8), (int32,), {(16, 8, 32): "sm_80", (16, 8, 64): "sm_80"}),
]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SparseProduct(Product):
    """Beside d, a, b and c, it takes the metadata e and the selector f."""

    @property
    def selector_count(self) -> int:
        """Among how many sets of lanes `f` chooses the one that supplies the metadata."""
        return 64 // self.shape[2]


def element_count(role: str, shape: Shape, sparse: bool = False) -> int:
    """How many elements of an operand each lane holds."""
    rows, columns = products.matrix_shape(role, shape, sparse)
    return rows * columns // 32


def _variants(
    shape: Shape, a: DType, b: DType, accumulator: DType, first_target: str, sparse: bool
) -> Iterator[Product]:
    operands = products.operands(
        (a, element_count("a", shape, sparse)),
        (b, element_count("b", shape)),
        (accumulator, element_count("accumulator", shape)),
    )
    if sparse:
        operands |= {"e": source(uint32), "f": immediate()}
    opcode = "mma.sp::ordered_metadata" if sparse else "mma"
    for satfinite, combine in product(
        (False, True) if a.is_integer and a is not bit else (False,), ("and", "xor") if a is bit else (None,)
    ):
        name = (
            f"{opcode}.sync.aligned.{products.shape_name(shape)}.row.col{'.satfinite' * satfinite}"
            f".{accumulator.ptx}.{a.ptx}.{b.ptx}.{accumulator.ptx}{f'.{combine}.popc' if combine else ''}"
        )
        exists_on = targets.since(first_target) & (
            targets.since("sm_80") if combine == "and" else targets.ALL
        )
        yield (SparseProduct if sparse else Product)(
            f"{name} {', '.join(f'${operand}' for operand in operands)};",
            operands,
            exists_on,
            scope="warp",
            effects=False,
            shape=shape,
            a=a,
            b=b,
            accumulator=accumulator,
            satfinite=satfinite,
            combine=combine,
        )


@cache
def table(sparse: bool) -> products.Table:
    return products.Table(
        record
        for inputs, accumulators, shapes in (_SPARSE if sparse else _DENSE)
        for (shape, first_target), a, b, accumulator in product(shapes.items(), inputs, inputs, accumulators)
        for record in _variants(shape, a, b, accumulator, first_target, sparse)
    )


def dense(shape: Shape, a_dtype: DType, b_dtype: DType, accumulator_dtype: DType) -> Product:
    """The record of `d = a @ b + c`, whose operands are tuples of registers."""
    return table(False).find(shape, a_dtype, b_dtype, accumulator_dtype)


def records() -> Iterable[Product]:
    return (*table(False), *table(True))

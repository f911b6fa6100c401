"""The loads, stores and products of wmma, whose fragments are opaque."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import product

from numba_tc._isa import dtypes, products, targets
from numba_tc._isa.dtypes import DType, bfloat16, float16, float32, float64, int8, int32, tfloat32, uint8
from numba_tc._isa.instruction import Instruction, Space, address, result, source
from numba_tc._isa.products import Product, Shape

ORDERS = ("row", "col")
_SPACES: tuple[Space, ...] = ("global", "shared", "generic")
_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))

# The type of A and B, that of the accumulator, the shapes, and the first target.
_PRODUCTS: list[tuple[DType, DType, tuple[Shape, ...], str]] = [
    (float16, float32, _SHAPES, "sm_75"),
    (float16, float16, _SHAPES, "sm_75"),
    (bfloat16, float32, _SHAPES, "sm_80"),
    (tfloat32, float32, ((16, 16, 8),), "sm_80"),
    (float64, float64, ((8, 8, 4),), "sm_80"),
    (int8, int32, _SHAPES, "sm_75"),
    (uint8, int32, _SHAPES, "sm_75"),
]


def element_count(role: str, shape: Shape, dtype: DType) -> int:
    """How many elements of an operand each lane holds. A float16 A or B has 16, with repeats."""
    rows, columns = products.matrix_shape(role, shape)
    return 16 if dtype is float16 and role != "accumulator" else rows * columns // 32


def _product(shape: Shape, operand: DType, accumulator: DType, since: str, satfinite: bool) -> Product:
    # A load leaves the same registers in either order, so one pair of orders serves all four.
    types = [accumulator] * 2 if operand is float16 else [accumulator, operand, operand, accumulator]
    name = f"wmma.mma.sync.aligned.row.col.{products.shape_name(shape)}.{'.'.join(t.ptx for t in types)}"
    roles = zip(products.ROLES, (operand, operand, accumulator))
    return Product(
        f"{name}{'.satfinite' * satfinite} $d, $a, $b, $c;",
        products.operands(*((dtype, element_count(role, shape, dtype)) for role, dtype in roles)),
        targets.since(since),
        scope="warp",
        effects=False,
        shape=shape,
        a=operand,
        b=operand,
        accumulator=accumulator,
        satfinite=satfinite,
    )


@cache
def table() -> products.Table:
    return products.Table(
        _product(shape, operand, accumulator, since, satfinite)
        for operand, accumulator, shapes, since in _PRODUCTS
        for shape, satfinite in product(shapes, (False, True) if operand.is_integer else (False,))
    )


def alignment(role: str, shape: Shape, dtype: DType, order: str, space: Space) -> int:
    """The bytes that the first element's address is a multiple of.

    That is the size of the fragment, or of a row that is shorter. Whatever the manual says, what may be in
    shared memory needs 16 where ptxas reads it with ldmatrix.
    """
    rows, columns = products.matrix_shape(role, shape)
    adjacent = columns if order == "row" else rows
    suits_ldmatrix = dtype.bits == 16 or (dtype.bits == 8 and (role == "a") == (order == "row"))
    least = 16 if suits_ldmatrix and space != "global" else 1
    return max(least, min(element_count(role, shape, dtype), adjacent) * dtype.nbytes)


@cache
def access_record(
    role: str, shape: Shape, dtype: DType, order: str, space: Space, store: bool
) -> Instruction:
    """Takes the address `p` and the `stride` in elements; loads or stores the tuple of registers `r`."""
    verb = "store.d" if store else f"load.{'c' if role == 'accumulator' else role}"
    name = f"wmma.{verb}.sync.aligned.{order}.{products.shape_name(shape)}"
    name += f"{f'.{space}' * (space != 'generic')}.{dtype.ptx}"
    registers = dtypes.register_of(dtype), products.register_count(dtype, element_count(role, shape, dtype))
    operands = {
        "r": source(*registers) if store else result(*registers),
        "p": address(space, alignment(role, shape, dtype, order, space)),
        "stride": source(dtypes.uint32),
    }
    users = [record for record in table() if record.shape == shape and getattr(record, role) is dtype]
    text = f"{name} [$p], $r, $stride;" if store else f"{name} $r, [$p], $stride;"
    return Instruction(text, operands, frozenset().union(*(user.targets for user in users)), scope="warp")


def records() -> Iterable[Instruction]:
    yield from table()
    fragments = {(role, each.shape, getattr(each, role)): None for each in table() for role in products.ROLES}
    for (role, shape, dtype), order, space in product(fragments, ORDERS, _SPACES):
        for store in (False, True) if role == "accumulator" else (False,):
            yield access_record(role, shape, dtype, order, space, store)

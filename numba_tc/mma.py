"""Warp-wide matrix products whose layout across the lanes is known (`mma.sync`).

All 32 lanes of a warp call `sync` together. `fill`, `load` and `store` are ordinary code in each lane.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from numba_tc._families import fragment_access, products
from numba_tc._families.addressing import as_matrix
from numba_tc._families.sparse import COLUMNS_PER_WORD, NO_METADATA, pack_sparse
from numba_tc._fragment import (
    Fragment,
    FragmentType,
    TypeMaker,
    as_fragment,
    as_fragment_type,
    as_register,
    as_shape,
)
from numba_tc._isa import dtypes, layouts
from numba_tc._isa import mma as table
from numba_tc._isa.dtypes import bit, int4, uint4
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.control import branch, require
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, cast, constant, join, special_register

__all__ = [
    "as_a",
    "bit",
    "fill",
    "fragment",
    "int4",
    "load",
    "load_metadata",
    "pack_sparse",
    "store",
    "sync",
    "uint4",
]


@TypeMaker
def fragment(role: Any, shape: Any, dtype: Any, sparse: bool = False) -> FragmentType:
    """The type of the operand "a", "b" or "accumulator" of a product of the shape (M, N, K).

    `dtype` may also be `tc.tfloat32`, `mma.int4`, `mma.uint4` or `mma.bit`. With
    `sparse`, an "a" holds the M × K/2 values that `pack_sparse` keeps.

    Example:
        `A = mma.fragment("a", (16, 8, 16), np.float16)`
    """
    shape, dtype = as_shape(shape), dtypes.of(dtype)
    serves_sparse_product = role in ("b", "accumulator") and table.table(True).has_operand(role, shape, dtype)
    table.table(sparse or serves_sparse_product).require_operand(role, shape, dtype)
    sparse = sparse and role == "a"
    count = table.element_count(role, shape, sparse)
    return FragmentType("mma", role, shape, dtype, count, layouts.of(role, shape[0], dtype), sparse)


@operation
def fill(fragment_type: FragmentType, value: Scalar) -> Fragment:
    """A fragment whose elements are all `value`.

    Example:
        `acc = mma.fill(Acc, 0)`
    """
    return as_fragment_type(fragment_type, "mma").filled(value)


@operation
def load(fragment_type: FragmentType, array: Any, index: Any) -> Fragment:
    """The fragment whose first element is `array[index]`, with zeros for what lies outside the array.

    Plain loads, on all targets, from an array in any memory with any strides and alignment. An operand's
    array has its dtype: float32 for tfloat32, which is rounded, and for 4 bits and fewer any integer type,
    one element to an item. An accumulator is converted from any.

    Example:
        `a = mma.load(A, x, (i, k))`
    """
    fragment_type, array = as_fragment_type(fragment_type, "mma"), as_matrix(array, "array")
    if fragment_type.role != "accumulator":
        fragment_type.require_array(array)
    return fragment_access.load(fragment_type, array, index)


@operation
def store(array: Any, index: Any, fragment: Fragment) -> None:
    """Write a fragment from `array[index]` on, converted to the array's dtype and clipped at its edges.

    Plain stores, on all targets, to an array in any memory with any strides and alignment.

    Example:
        `mma.store(c, (i, j), acc)`
    """
    fragment_access.store(as_matrix(array, "array"), index, as_fragment(fragment, "mma", "wgmma"))


@operation(scope="warp")
def sync(
    a: Fragment,
    b: Fragment,
    accumulator: Fragment,
    satfinite: bool = False,
    combine: str | None = None,
    metadata: Scalar = None,
    selector: int = 0,
) -> Fragment:
    """`a @ b + accumulator`, computed by the 32 lanes of a warp together.

    PTX `mma.sync.aligned`, or `mma.sp::ordered_metadata.sync.aligned` for a sparse `a`. The support matrix
    has the targets of each shape and type.

    Args:
        satfinite: clamp an integer result to int32 instead of wrapping.
        combine: for single bits, "and" (the default, which is the product; from sm_80) or "xor".
        metadata: for a sparse `a`, the register that `load_metadata` gives.
        selector: which lanes of each four supply the metadata. `load_metadata` serves any choice.

    Example:
        `acc = mma.sync(a, b, acc)`
    """
    operands = as_fragment(a, "mma"), as_fragment(b, "mma"), as_fragment(accumulator, "mma")
    sparse = a.type.sparse
    if sparse == (metadata is None):
        raise UsageError(f"needs metadata for a sparse A and for no other, got {metadata} for {a}")
    if combine is None and a.type.dtype is bit:
        combine = "and"
    record = products.choose(
        table.table(sparse), partial(fragment, sparse=sparse), operands, satfinite, combine
    )
    if not isinstance(record, table.SparseProduct):
        return products.multiply(record, *operands)
    is_valid = 0 <= constant(selector, "selector") < record.selector_count
    require(is_valid, f"needs a selector below {record.selector_count} for {a}, got {{}}", selector)
    return products.multiply(record, *operands, e=as_register(metadata, dtypes.uint32), f=selector)


@operation
def as_a(fragment_type: FragmentType, *accumulators: Fragment) -> Fragment:
    """Accumulators that lie side by side, rounded, as the A operand of the next product.

    No data leaves its lane: a float16 or bfloat16 A has the layout of K / 8 accumulators.

    Example:
        `p = mma.as_a(A, left, right)`
    """
    fragment_type = as_fragment_type(fragment_type, "mma")
    if fragment_type.role != "a" or fragment_type.dtype.bits != 16:
        raise UsageError(f'needs the type of a float16 or bfloat16 "a" fragment, got {fragment_type}')
    needed = fragment_type.matrix_shape[1] // 8
    given = [as_fragment(each, "mma").type for each in accumulators]
    if [(each.role, each.matrix_shape) for each in given] != [("accumulator", (16, 8))] * needed:
        raise UsageError(f"needs {needed} accumulator(s) of 16×8 for {fragment_type}, got {accumulators}")
    return fragment_type.holding([element for each in accumulators for element in each.elements])


@operation
def load_metadata(fragment_type: FragmentType, metadata: Any, index: Any) -> Value:
    """This lane's metadata for a sparse A, from the uint16 array that `pack_sparse` gives.

    For the block at `(i, k)` of the full matrix, the values are at `(i, k // 2)` and the metadata at
    `(i, k // 16)`. Plain loads, on all targets, that are safe at the array's edges.

    Example:
        `acc = mma.sync(a, b, acc, metadata=mma.load_metadata(A, metadata, (i, k // 16)))`
    """
    fragment_type, metadata = as_fragment_type(fragment_type, "mma"), as_matrix(metadata, "metadata")
    if not fragment_type.sparse or metadata.dtype is not dtypes.uint16:
        raise UsageError(
            f"needs a sparse fragment type and a uint16 array, got {fragment_type} and {metadata}"
        )
    lane = special_register("laneid")
    row, word = lane // 4, lane % (fragment_type.shape[2] // COLUMNS_PER_WORD)
    if fragment_type.dtype.bits == 16:  # a register describes 16 columns of two rows
        halves = [(row + 8 * half, word) for half in range(2)]
    else:  # 32 columns of one row
        halves = [(row + 8 * (word % 2), word // 2 * 2 + half) for half in range(2)]

    def read(position: tuple[Scalar, ...]) -> Value:
        return branch(
            fragment_access.contains(metadata, position),
            lambda: memory.load(metadata.address(position), metadata.space, dtypes.uint16)[0],
            lambda: cast(NO_METADATA, dtypes.uint16),
        )

    return join(
        [read(fragment_access.shifted(metadata.indices(index), *half)) for half in halves], dtypes.uint32
    )

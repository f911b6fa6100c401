"""Warp-wide matrix products on opaque fragments, as in CUDA C++'s `nvcuda::wmma`.

All 32 lanes of a warp make each call, with the same array, index and stride. Which lane holds which element
is left open, so treat all elements alike, or use `mma`, whose fragments know their positions.
"""

from __future__ import annotations

import math
from typing import Any

from numba_tc._families import products
from numba_tc._families.addressing import matrix_order, require_unit_stride
from numba_tc._fragment import Fragment, FragmentType, TypeMaker, as_fragment, as_fragment_type, as_shape
from numba_tc._isa import dtypes
from numba_tc._isa import wmma as table
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction
from numba_tc._staging.backend import active
from numba_tc._staging.control import require, require_always
from numba_tc._staging.instructions import execute
from numba_tc._staging.memory import Array, as_array
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, bitcast, narrowed

__all__ = ["fill_fragment", "fragment", "load_matrix_sync", "mma_sync", "store_matrix_sync"]


@TypeMaker
def fragment(role: Any, shape: Any, dtype: Any) -> FragmentType:
    """The type of the operand "a", "b" or "accumulator" of a product of the shape (M, N, K).

    `dtype` may also be `tc.tfloat32`. Row or column order is no part of the type: each
    load and store has its own.

    Example:
        `A = wmma.fragment("a", (16, 16, 16), np.float16)`
    """
    shape, dtype = as_shape(shape), dtypes.of(dtype)
    table.table().require_operand(role, shape, dtype)
    count = table.element_count(role, shape, dtype)
    laid_out_for = None if role == "accumulator" else dtype.bits
    return FragmentType("wmma", role, shape, dtype, count, None, laid_out_for=laid_out_for)


@operation
def fill_fragment(fragment_type: FragmentType, value: Scalar) -> Fragment:
    """A fragment whose elements are all `value`.

    Example:
        `acc = wmma.fill_fragment(Acc, 0)`
    """
    return as_fragment_type(fragment_type, "wmma").filled(value)


@operation(scope="warp")
def load_matrix_sync(
    fragment_type: FragmentType, array: Any, index: Any, layout: str | None = None, stride: Scalar = None
) -> Fragment:
    """Load the fragment whose first element is `array[index]`, from global or shared memory.

    PTX `wmma.load`, on the targets that multiply such fragments, by the whole warp. The block must lie inside
    the array. Its address is a multiple of the fragment's size in one lane (32 bytes for a float16 A or B),
    and the stride a multiple of 16 bytes. A tfloat32 fragment is rounded from float32.

    Args:
        layout: "row" or "col", the order of the matrix in memory; by default the array's. Slices and 1-d
            arrays need it. For a contiguous array, the opposite of its order loads the transpose.
        stride: the elements from one row (or column) to the next; by default the array's.

    Example:
        `a = wmma.load_matrix_sync(A, x, (i, k))`
    """
    fragment_type = as_fragment_type(fragment_type, "wmma")
    record, where = _access(fragment_type, as_array(array, "array"), index, layout, stride, store=False)
    registers = execute(record, **where)
    if fragment_type.dtype is dtypes.tfloat32:  # the tensor cores would truncate
        return fragment_type.holding([bitcast(register, dtypes.float32) for register in registers])
    return Fragment(fragment_type, registers)


@operation(scope="warp")
def store_matrix_sync(
    array: Any, index: Any, accumulator: Fragment, layout: str | None = None, stride: Scalar = None
) -> None:
    """Store an accumulator from `array[index]` on, under the rules of `load_matrix_sync`.

    PTX `wmma.store.d`, by the whole warp. The array has the accumulator's dtype.

    Example:
        `wmma.store_matrix_sync(c, (i, j), acc)`
    """
    array, fragment_type = as_array(array, "array"), as_fragment(accumulator, "wmma").type
    if fragment_type.role != "accumulator":
        raise UsageError(f'stores "accumulator" fragments only, got {fragment_type}')
    table.table().require_operand("accumulator", fragment_type.shape, fragment_type.dtype)
    array.require_writable()
    record, where = _access(fragment_type, array, index, layout, stride, store=True)
    execute(record, r=accumulator.registers, **where)


@operation(scope="warp")
def mma_sync(a: Fragment, b: Fragment, accumulator: Fragment, satfinite: bool = False) -> Fragment:
    """`a @ b + accumulator`, computed by the 32 lanes of a warp together.

    PTX `wmma.mma`: float16, int8 and uint8 on all targets; bfloat16, tfloat32 and float64 from sm_80. With
    `satfinite`, an integer result is clamped to int32 instead of wrapping.

    Example:
        `acc = wmma.mma_sync(a, b, acc)`
    """
    operands = as_fragment(a, "wmma"), as_fragment(b, "wmma"), as_fragment(accumulator, "wmma")
    return products.multiply(products.choose(table.table(), fragment, operands, satfinite), *operands)


def _access(
    fragment_type: FragmentType, array: Array, index: Any, layout: str | None, stride: Scalar, store: bool
) -> tuple[Instruction, dict[str, Scalar]]:
    """The record of a load or a store, and its address and stride."""
    fragment_type.require_array(array)
    if layout not in (None, *table.ORDERS):
        raise UsageError(f'needs the constant "row" or "col" for layout, got {layout!r}')
    if array.ndim < 2 and (layout is None or stride is None):
        raise UsageError(f'needs layout="row" or "col" and stride= for {array}')
    order = layout or matrix_order(array)
    if order is None:
        raise UsageError(
            f'needs layout="row" or "col" for {array}, whose type does not tell, as for any slice'
        )
    dtype = fragment_type.dtype
    record = table.access_record(fragment_type.role, fragment_type.shape, dtype, order, array.space, store)
    if stride is None:
        stride = _own_stride(array, index, fragment_type.matrix_shape, order)
    else:
        stride = narrowed(stride)
        _require_within_memory(array, index, fragment_type.matrix_shape, order, stride)
    alignment = record.operands["p"].alignment
    multiple = min(alignment, 16) // dtype.nbytes
    rule = f"needs a stride that is a multiple of {multiple} {dtype} elements, got {{}}"
    require((stride % multiple == 0) & (stride >= 0), rule, stride)
    return record, {"p": array.address(index, alignment=alignment), "stride": stride}


def _own_stride(array: Array, index: Any, extent: tuple[int, int], order: str) -> Scalar:
    """The array's stride in elements, for a block that must lie inside it."""
    array_order = matrix_order(array) or order
    array.require_inside(index, extent if order == array_order else extent[::-1])
    inner, outer = (-1, -2) if array_order == "row" else (-2, -1)
    require_unit_stride(array, inner)
    stride, nbytes = array.strides[outer], array.dtype.nbytes
    if array.layout == "A":
        rule = "needs a stride of whole elements that is not negative, got {} bytes"
        require_always((stride >= 0) & (stride % nbytes == 0), rule, stride)
    return stride // nbytes


def _require_within_memory(
    array: Array, index: Any, extent: tuple[int, int], order: str, stride: Scalar
) -> None:
    """With a stride of the user's, the array is only so many elements in a row."""
    lines, adjacent = extent if order == "row" else extent[::-1]
    size, span = math.prod(array.shape), (lines - 1) * stride + adjacent
    if isinstance(size, int) and size < (span if isinstance(span, int) else adjacent):
        raise UsageError(f"needs {extent[0]}×{extent[1]} elements with a stride of {stride}, got {array}")
    array.require_inside(index)
    first = array.byte_offset(index) // array.dtype.nbytes
    if array.layout != "A" and (active().checked or isinstance(first + span - size, int)):
        require(
            first + span <= size, "spans {} elements from element {} of an array of {}", span, first, size
        )

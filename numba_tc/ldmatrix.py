"""Moving 8×8 matrices between shared memory and a warp's registers (`ldmatrix`, `stmatrix`, `movmatrix`).

A row of such a matrix is 16 adjacent bytes at an address that is a multiple of 16. In a register, lane `i`
holds bytes `4 * (i % 4)` to `4 * (i % 4) + 3` of row `i // 4`. All 32 lanes of the warp make each call.
`shared` is an array or, but for `shared_address`, a shared tile, whose swizzle is followed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from numba_tc._families.addressing import as_matrix, matrix_order, moved, require_unit_stride, run_address
from numba_tc._fragment import Fragment, FragmentType, as_fragment, as_fragment_type, as_register
from numba_tc._isa import ldmatrix as table
from numba_tc._isa.dtypes import float32, tfloat32, uint32
from numba_tc._isa.errors import UsageError
from numba_tc._isa.ldmatrix import ROW_BYTES
from numba_tc._staging.control import require, when
from numba_tc._staging.instructions import execute
from numba_tc._staging.memory import as_array, offset
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, constant, narrowed, special_register

__all__ = ["load", "movmatrix", "shared_address", "stmatrix", "store", "x1", "x2", "x4"]


@operation(scope="warp")
def load(fragment_type: FragmentType, shared: Any, index: Any, transposed: bool = False) -> Fragment:
    """Load an mma fragment whose first element is `shared[index]`, choosing x1, x2 or x4 and `.trans`.

    PTX `ldmatrix`, on all targets. The 32 lanes pass the same arguments. The first element and the stride
    between rows are multiples of 16 bytes. Elements of 16 bits may lie in either order; the others must be
    adjacent along K. A tfloat32 fragment is rounded from float32.

    Args:
        transposed: whether `shared` holds the transpose, such as a B operand stored N×K. `index` is in the
            array's own axes either way.

    Example:
        `a = ldmatrix.load(A, shared, (row, k))`
    """
    fragment_type = as_fragment_type(fragment_type, "mma", "wgmma")
    registers: list[Value] = []
    for _, count, trans, address in _rows(fragment_type, shared, index, transposed):
        registers += execute(table.load_record(count, trans), p=address)
    if fragment_type.dtype is tfloat32:
        return fragment_type.holding([as_register(register, float32) for register in registers])
    return fragment_type.from_registers(tuple(registers))


@operation(scope="warp")
def store(shared: Any, index: Any, fragment: Fragment, transposed: bool = False) -> None:
    """Store a fragment from `shared[index]` on: the inverse of `load`, with the same rules.

    PTX `stmatrix`, from sm_90.

    Example:
        `ldmatrix.store(shared, (row, col), acc.astype(np.float16))`
    """
    fragment = as_fragment(fragment, "mma", "wgmma")
    _require_writable(shared)
    registers = [as_register(register, uint32) for register in fragment.registers]
    for first, count, trans, address in _rows(fragment.type, shared, index, transposed):
        execute(table.store_record(count, trans), p=address, r=registers[first : first + count])


def _is_tile(shared: Any) -> bool:
    return hasattr(shared, "locate")


def _rows(
    fragment_type: FragmentType, shared: Any, index: Any, transposed: bool
) -> Iterator[tuple[int, int, bool, Value]]:
    """For each instruction: its first register, their number, `.trans`, and the row that this lane names."""
    layout, dtype = fragment_type.layout, fragment_type.dtype
    assert layout is not None
    if layout.run * dtype.bits != 32 or dtype.bits < 8:
        raise UsageError(
            f"moves A and B fragments of 8 to 32 bits and accumulators of 16 bits, got {fragment_type}; "
            "mma.load and mma.store move any"
        )
    is_fortran = (
        shared.inner_axis == 0 if _is_tile(shared) else matrix_order(as_matrix(shared, "shared")) == "col"
    )
    fragment_type.require_array(shared)
    order = -1 if constant(transposed, "transposed", bool) else 1
    trans = layout.transposed ^ transposed ^ is_fortran
    if trans and dtype.bits != 16:
        raise UsageError(
            f"can transpose 16-bit elements only, so {dtype} must be adjacent along K: "
            f"store the transpose in {shared} and pass transposed={not transposed}"
        )
    address_of = _addresses(shared, index, fragment_type.matrix_shape[::order], is_fortran)
    thread = fragment_type.thread()
    first_lane = thread // 32 * 32 if layout.warps > 1 else 0
    first = 0
    while first < fragment_type.register_count:
        count = max(count for count in table.COUNTS if first + count <= fragment_type.register_count)
        corner = layout(first_lane, layout.run * (first + thread // 8 % count))[::order]
        yield first, count, trans, address_of(moved(corner, *(thread % 8, 0)[:: -1 if is_fortran else 1]))
        first += count


def _addresses(shared: Any, index: Any, extent: Any, is_fortran: bool) -> Callable[[Any], Value]:
    """Check a block of `extent` elements from `index` on, and give the address of each place in it."""
    if _is_tile(shared):
        start = shared.inside(index, extent, shared.piece_shape)
        return lambda place: shared.locate(moved(start, *place))
    shared.require_inside(index, extent)
    require_unit_stride(shared, -1)
    row_stride = shared.strides[-1 if is_fortran else -2]
    require(row_stride % ROW_BYTES == 0, "needs a multiple of 16 bytes between rows, got {}", row_stride)
    origin = shared.address(index, "shared", ROW_BYTES)
    return lambda place: offset(origin, shared.byte_offset((0,) * (shared.ndim - 2) + place))


def _row_address(shared: Any, index: Any, count: int) -> Value:
    with when(count == 4 or special_register("laneid") < 8 * count):  # the other lanes' rows are not used
        if _is_tile(shared):
            shared.inside(index, shared.piece_shape, shared.piece_shape)
        else:
            run_address(as_array(shared, "shared"), index, ROW_BYTES, "shared")
    if _is_tile(shared):
        return shared.locate((narrowed(index[0]), narrowed(index[1])))
    return shared.address(index, "shared", ROW_BYTES)


def _require_writable(shared: Any) -> None:
    if not _is_tile(shared):
        as_array(shared, "shared").require_writable()


def _load(shared: Any, index: Any, count: int, trans: bool) -> tuple[Value, ...]:
    record = table.load_record(count, constant(trans, "trans", bool))
    return execute(record, p=_row_address(shared, index, count))


@operation(scope="warp")
def x1(shared: Any, index: Any, trans: bool = False) -> tuple[Value, ...]:
    """Like `x4` for one matrix, whose rows lanes 0 to 7 name. Gives a tuple of one register."""
    return _load(shared, index, 1, trans)


@operation(scope="warp")
def x2(shared: Any, index: Any, trans: bool = False) -> tuple[Value, ...]:
    """Like `x4` for two matrices, whose rows lanes 0 to 15 name. Gives a tuple of two registers."""
    return _load(shared, index, 2, trans)


@operation(scope="warp")
def x4(shared: Any, index: Any, trans: bool = False) -> tuple[Value, ...]:
    """Load four matrices into a tuple of four uint32 registers, transposed if `trans`.

    PTX `ldmatrix.sync.aligned.m8n8.x4{.trans}.shared.b16`, on all targets. In lane `i`, `shared[index]`
    starts row `i % 8` of matrix `i // 8`, at a multiple of 16 bytes.

    Example:
        `a = A.from_registers(ldmatrix.x4(shared, (lane % 16, 8 * (lane // 16))))`
    """
    return _load(shared, index, 4, trans)


@operation(scope="warp")
def stmatrix(shared: Any, index: Any, registers: tuple[Scalar, ...], trans: bool = False) -> None:
    """Store a tuple of one, two or four registers: the inverse of `x1`, `x2` and `x4`, with the same rules.

    PTX `stmatrix.sync.aligned.m8n8.{x1,x2,x4}{.trans}.shared.b16`, from sm_90.

    Example:
        `ldmatrix.stmatrix(shared, (lane % 16, 8 * (lane // 16)), a.registers)`
    """
    if not isinstance(registers, tuple) or len(registers) not in table.COUNTS:
        raise UsageError(f"needs a tuple of 1, 2 or 4 registers, got {registers}")
    _require_writable(shared)
    execute(
        table.store_record(len(registers), constant(trans, "trans", bool)),
        p=_row_address(shared, index, len(registers)),
        r=[as_register(register, uint32) for register in registers],
    )


@operation(scope="warp")
def movmatrix(register: Scalar) -> Value:
    """Transpose the matrix that the warp holds in one register.

    PTX `movmatrix.sync.aligned.m8n8.trans.b16`, on all targets.

    Example:
        `transposed = ldmatrix.movmatrix(b.registers[0])`
    """
    return execute(table.MOVMATRIX, a=as_register(register, uint32))


@operation
def shared_address(shared: Any, index: Any) -> Value:
    """The uint32 address of `shared[index]` in shared memory, as `ptx.instruction` operands take it.

    PTX `cvta.to.shared`, on all targets, in each thread on its own. The array starts at a multiple of 16.
    """
    shared = as_array(shared, "shared")
    start = shared.address((0,) * shared.ndim, "shared", ROW_BYTES)
    return offset(start, shared.byte_offset(index))

"""A warp's share of a product of tiles, with mma.sync."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from numba_tc import mma, warp
from numba_tc._fragment import Fragment, FragmentType, as_fragment
from numba_tc._integers import round_up
from numba_tc._isa import dtypes
from numba_tc._isa import mma as isa
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._isa.products import Product, Shape
from numba_tc._isa.targets import Target
from numba_tc._staging import memory
from numba_tc._staging.backend import active
from numba_tc._staging.instructions import available, execute
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, bitcast, cast, select
from numba_tc.tile.register_tiles import RegisterTile, as_register_tile
from numba_tc.tile.shared_tiles import Index, SharedTile
from numba_tc.warp import lane

Pair = tuple[SharedTile | RegisterTile, SharedTile]


@functools.cache
def _records(a: DType, b: DType, accumulator: DType) -> list[Product]:
    wanted = (a, b, accumulator, False)
    return [each for each in isa.table(False) if (each.a, each.b, each.accumulator, each.satfinite) == wanted]


def instruction_shapes(a: DType, b: DType, accumulator: DType, target: Target) -> list[Shape]:
    """The products of 16×8 blocks that the target has for these types, the deepest first."""
    depths = {record.shape[2] for record in _records(a, b, accumulator) if target.has(record.targets)}
    return [(16, 8, depth) for depth in sorted(depths, reverse=True)]


def _block_product(a: Fragment, b: Fragment, c: Sequence[Value], accumulator: DType) -> tuple[Value, ...]:
    types = a.type.dtype, b.type.dtype, accumulator
    record = isa.dense(a.type.shape, *types)
    halves = [each for each in _records(*types) if each.shape == (8, *a.type.shape[1:])]
    if available(record) or not halves:
        return execute(record, a=a.registers, b=b.registers, c=tuple(c))
    # Turing's integers and Ampere's float64 have products of 8 rows only.
    upper, lower = (
        execute(halves[0], a=(a.registers[i],), b=b.registers, c=c[2 * i : 2 * i + 2]) for i in (0, 1)
    )
    return *upper, *lower


@operation(scope="warp")
def mma_sync(a: Any, b: Any, acc: RegisterTile) -> RegisterTile:
    """One `mma.sync` for each of this warp's blocks of `acc`: block (i, j) gains `a[i] @ b[j]`.

    `a` and `b` are tuples of fragments, such as a shared tile's `fragments` gives.

    Example:
        `acc = tile.mma_sync(a_tile.fragments(A, (row, k), 4, 32), b_tile.fragments(B, (k, column), 8), acc)`
    """
    down, across = as_register_tile(acc, "acc").blocks
    if not (isinstance(a, tuple) and isinstance(b, tuple) and (len(a), len(b)) == (down, across)):
        raise UsageError(f"needs tuples of {down} A and {across} B fragments for {acc}")
    kinds = as_fragment(a[0], "mma").type, as_fragment(b[0], "mma").type
    if (
        (kinds[0].role, kinds[1].role) != ("a", "b")
        or kinds[0].shape != kinds[1].shape
        or kinds[0].shape[0] != 16
    ):
        raise UsageError(
            f'needs "a" and "b" fragments of one shape with 16 rows, got {kinds[0]} and {kinds[1]}'
        )
    registers, size = list(acc.registers), len(acc.registers) // (down * across)
    for j in range(across):
        # In a serpentine, each product shares an operand with the last.
        for i in reversed(range(down)) if j % 2 else range(down):
            block = slice((i * across + j) * size, (i * across + j + 1) * size)
            registers[block] = _block_product(a[i], b[j], registers[block], acc.dtype)
    return acc.replaced(registers=tuple(registers))


def a_operand(a: RegisterTile, kind: FragmentType, top: int, k: int) -> Fragment:
    """The A operand at (top, k) in this warp's rows. Only 16-bit elements are in place already."""
    assert kind.layout is not None
    held, elements = dict(zip(a.offsets, a.elements)), []
    for index in range(kind.count):
        places = [kind.layout(quad_lane, index) for quad_lane in range(4)]
        wanted = [(top + row, (k + column) // 8 * 8 + column % 2) for row, column in places]
        if a.dtype.bits == 16:
            elements.append(held[wanted[0]])
            continue
        holder = lane() // 4 * 4 + (k + kind.layout(lane(), index)[1]) % 8 // 2
        offers = {source: warp.shuffle(held[source], holder) for source in dict.fromkeys(wanted)}
        element = offers[wanted[0]]
        for quad_lane, source in enumerate(wanted[1:], 1):
            element = select(lane() % 4 == quad_lane, offers[source], element)
        elements.append(element)
    return kind.holding(elements)


def _shape_for(a: DType, b: DType, accumulator: DType, k: int, deepest: float = math.inf) -> Shape:
    shapes = instruction_shapes(a, b, accumulator, active().target)
    if not shapes:
        known = [record for record in isa.table(False) if available(record) and record.a.bits >= 8]
        offers = dict.fromkeys(f"{record.a} into {record.accumulator}" for record in known)
        raise UsageError(
            f"cannot multiply {a} by {b} into {accumulator} on {active().target}, "
            f"which has {', '.join(offers)}"
        )
    least = shapes[-1][2]
    if k % least:
        raise UsageError(
            f"needs a K that is a multiple of {least} for {a}, got {k}; {round_up(k, least)} suits"
        )
    return next(shape for shape in shapes if k % shape[2] == 0 and shape[2] <= deepest)


def _float64_fragments(
    tile: SharedTile, kind: FragmentType, origin: Scalar, starts: Sequence[int], k: int
) -> tuple[Fragment, ...]:
    """Operands at `origin + starts` along M or N, with each 16 values of K in another order.

    A sum does not care, if A and B agree. In the natural order the loads of four neighbouring lanes meet
    twice in each bank; as 0, 3, 12 and 15 they never do, whichever axis is contiguous.
    """
    assert kind.layout is not None
    order = 1 if kind.role == "a" else -1
    own = origin + lane() // 4, 3 * (lane() % 2) + 12 * (lane() // 2 % 2)

    def element(start: int, index: int) -> Value:
        across, along = kind.layout(0, index)[::order]  # type: ignore[misc]
        group, place = divmod(k + along, 16)
        index_in_tile, beyond = (own[0], own[1] ^ (0, 1, 4, 5)[place // 4]), (start + across, 16 * group)
        return memory.load(tile.locate(index_in_tile[::order], beyond[::order]), "shared", tile.dtype)[0]

    return tuple(kind.holding([element(start, index) for index in range(kind.count)]) for start in starts)


def _load(
    tile: SharedTile, kind: FragmentType, index: Index, shifts: Sequence[tuple[int, int]]
) -> tuple[Fragment, ...]:
    """float32 is loaded, unrounded, as fragments of tfloat32, which have the layout of those of float64."""
    if tile.dtype is kind.dtype:
        return tile.load_fragments(kind, index, shifts)
    fragments = tile.load_fragments(mma.fragment(kind.role, kind.shape, dtypes.tfloat32), index, shifts)
    return tuple(
        kind.holding([cast(bitcast(register, dtypes.float32), dtypes.float64) for register in each.registers])
        for each in fragments
    )


def multiply_in_warps(pairs: Sequence[Pair], acc: RegisterTile) -> RegisterTile:
    (row, column), (down, across) = acc.warp_origin, acc.blocks
    tops, lefts = [16 * acc.grid[0] * i for i in range(down)], range(0, 8 * across, 8)
    for a, b in pairs:
        widens = a.dtype is b.dtype is dtypes.float32
        if widens:  # `_load` needs a K that tfloat32 has too
            shape = _shape_for(acc.dtype, acc.dtype, acc.dtype, a.shape[1], deepest=8)
        else:
            shape = _shape_for(a.dtype, b.dtype, acc.dtype, a.shape[1])
        a_type, b_type = (
            mma.fragment(role, shape, acc.dtype if widens else x.dtype) for role, x in zip("ab", (a, b))
        )
        for k in range(0, a.shape[1], shape[2]):
            if a.dtype is dtypes.float64 and isinstance(a, SharedTile) and a.shape[1] % 16 == 0:
                a_operands = _float64_fragments(a, a_type, row, tops, k)
                acc = mma_sync(a_operands, _float64_fragments(b, b_type, column, lefts, k), acc)
                continue
            if isinstance(a, RegisterTile):
                a_operands = tuple(a_operand(a, a_type, top, k) for top in tops)
            else:
                a_operands = _load(a, a_type, (row, 0), [(top, k) for top in tops])
            acc = mma_sync(a_operands, _load(b, b_type, (0, column), [(k, left) for left in lefts]), acc)
    return acc

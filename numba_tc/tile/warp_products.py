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
from numba_tc._staging.values import Scalar, Value, bitcast, cast, join, select, split
from numba_tc.tile.register_tiles import RegisterTile, as_register_tile
from numba_tc.tile.shared_tiles import Index, SharedTile
from numba_tc.warp import lane

Pair = tuple[SharedTile | RegisterTile, SharedTile]
_PERIOD_BYTES = 128
"""Of the order in which wide elements are taken along K."""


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


def _wide_element(tile: SharedTile, role: str, origin: Scalar, across: int, slot: int) -> list[Value]:
    """In float64, the parts of this lane's element of an operand, at `origin + across` along M or N.

    Four neighbouring lanes share each `slot` of four values of K, and a sum does not care which they are.
    In the natural order their loads meet twice in each bank. As 0, 3, 12 and 15, or as 0, 2, 4 and 6 for
    elements of 16 bytes, they never do, whichever axis is contiguous.
    """
    order, period = 1 if role == "a" else -1, _PERIOD_BYTES // tile.dtype.nbytes
    first = 3 * (lane() % 2) + 12 * (lane() // 2 % 2) if period == 16 else 2 * (lane() % 4)
    group, place = divmod(slot, period // 4)
    index: Any = origin + lane() // 4, first ^ (0, 1, 4, 5)[place]
    beyond: Any = across, period * group
    address, part = tile.locate(index[::order], beyond[::order]), dtypes.part_of(tile.dtype)
    parts = memory.load(address, "shared", part, tile.dtype.nbytes // part.nbytes)
    return [cast(each, dtypes.float64) for each in parts]


def _slots(kind: FragmentType, start: int, k: int) -> list[tuple[int, int]]:
    """For each of a lane's elements of the operand at `start` and `k`: how far across it is, and its slot."""
    assert kind.layout is not None
    places = [kind.layout(0, index)[:: 1 if kind.role == "a" else -1] for index in range(kind.count)]
    return [(start + across, (k + along) // 4) for across, along in places]


def _float64_fragments(
    tile: SharedTile, kind: FragmentType, origin: Scalar, starts: Sequence[int], k: int
) -> tuple[Fragment, ...]:
    return tuple(
        kind.holding([_wide_element(tile, kind.role, origin, *place)[0] for place in _slots(kind, start, k)])
        for start in starts
    )


def _multiply_complex(a: SharedTile | RegisterTile, b: SharedTile, acc: RegisterTile) -> RegisterTile:
    """As a real product of twice the height and twice the depth.

    (re a  -im a)  @  (re b)  =  (re ab)
    (im a   re a)     (im b)     (im ab)
    """
    if not (isinstance(a, SharedTile) and a.dtype is b.dtype and acc.dtype is dtypes.complex128):
        raise UsageError(
            f"needs shared tiles of one complex dtype and a complex128 acc, got {a}, {b} and {acc}"
        )
    if a.shape[1] % (period := _PERIOD_BYTES // a.dtype.nbytes):
        raise UsageError(f"needs a K that is a multiple of {period} for {a.dtype}, got {a.shape[1]}")
    part, (row, column), (down, across) = dtypes.float64, acc.warp_origin, acc.blocks
    if not instruction_shapes(part, part, part, active().target):
        raise UsageError(
            f"multiplies {a.dtype} in float64, whose tensor cores {active().target} does not have"
        )
    shape, sums = _shape_for(part, part, part, 2 * a.shape[1]), list(acc.elements)
    a_type, b_type = (mma.fragment(role, shape, part) for role in "ab")
    of_a = functools.cache(functools.partial(_wide_element, a, "a", row))
    of_b = functools.cache(functools.partial(_wide_element, b, "b", column))

    def left(top: int, k: int) -> Fragment:
        """Of 8 rows. Half of its registers are in the order of a load, so ptxas moves only the others."""
        elements = []
        for lower, slot in _slots(a_type, 0, k):
            real, imaginary = of_a(top, slot // 2)
            elements.append(((real, imaginary), (_negated(imaginary), real))[slot % 2][lower // 8])
        return a_type.holding(elements)

    for k in range(0, 2 * a.shape[1], shape[2]):
        lefts = [(i, half, left(16 * acc.grid[0] * i + 8 * half, k)) for i in range(down) for half in (0, 1)]
        for j in range(across):
            y = b_type.holding([of_b(line, slot // 2)[slot % 2] for line, slot in _slots(b_type, 8 * j, k)])
            for i, half, x in lefts:
                first = 4 * (i * across + j) + 2 * half
                reals, imaginaries = zip(*(split(z, part) for z in sums[first : first + 2]))
                totals = _block_product(x, y, reals + imaginaries, part)
                sums[first : first + 2] = [join(pair, acc.dtype) for pair in zip(totals[:2], totals[2:])]
    return acc.holding(sums)


def _negated(value: Value) -> Value:
    """By its sign bit. A float64 instruction would queue behind the products, which use the same unit."""
    return bitcast(bitcast(value, dtypes.int64) ^ -(2**63), dtypes.float64)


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
        if "complex" in (a.dtype.kind, b.dtype.kind):
            acc = _multiply_complex(a, b, acc)
            continue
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

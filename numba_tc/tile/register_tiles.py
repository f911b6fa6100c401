"""Matrices in the registers of a team.

Each block of 16×8 elements lies in one warp, as mma's accumulator does. Blocks of 16 rows are dealt in turn
to the warps that go down the tile, and the columns are cut into one slab for each warp that goes across.
With 4×2 warps:

    rows  0-15 | warp 0 | warp 4 |
    rows 16-31 | warp 1 | warp 5 |
    rows 32-47 | warp 2 | warp 6 |
    rows 48-63 | warp 3 | warp 7 |
    rows 64-79 | warp 0 | warp 4 |

A tile of one row or one column is held by every thread that holds that row or column of a full one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numba_tc import mma, warp
from numba_tc._fragment import Fragment, as_fragment
from numba_tc._integers import round_up
from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.elementwise import Elementwise
from numba_tc._staging.extremes import extreme, pairwise
from numba_tc._staging.narrow_floats import cast_all
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, cast, constant, pack, unpack
from numba_tc.tile.shared_tiles import as_shape
from numba_tc.tile.teams import Team, as_team
from numba_tc.warp import lane

BLOCK = (16, 8)
Offset = tuple[int, int]


@functools.cache
def _offsets(shape: tuple[int, int], grid: tuple[int, int]) -> tuple[Offset, ...]:
    rows = [(0,)] if shape[0] == 1 else [(top, top + 8) for top in range(0, shape[0], 16 * grid[0])]
    columns = [(0,)] if shape[1] == 1 else [(left, left + 1) for left in range(0, shape[1] // grid[1], 8)]
    return tuple((r, c) for down in rows for across in columns for r in down for c in across)


@dataclass(frozen=True, repr=False)
class RegisterTile(Elementwise):
    """An immutable value. Arithmetic and `map` broadcast scalars and tiles of one row or one column."""

    registers: tuple[Value, ...]
    shape: tuple[int, int]
    dtype: DType
    warps: Team
    """Pass it as `warps=` to make another tile that is dealt out alike."""

    @property
    def grid(self) -> tuple[int, int]:
        """How many warps go down its rows, and how many across its columns."""
        assert self.warps.grid is not None
        return self.warps.grid

    @property
    def blocks(self) -> tuple[int, int]:
        """How many blocks of 16×8 each warp has, down and across."""
        return self.shape[0] // (16 * self.grid[0]), self.shape[1] // (8 * self.grid[1])

    @property
    def elements(self) -> tuple[Value, ...]:
        """This thread's elements, in the order of `offsets`."""
        return unpack(self.registers, self.dtype) if self.dtype.bits == 16 else self.registers

    @property
    def offsets(self) -> tuple[Offset, ...]:
        """How far each of a thread's elements is from its first."""
        return _offsets(self.shape, self.grid)

    @property
    def warp_origin(self) -> tuple[Scalar, Scalar]:
        """The row and column of this warp's first element."""
        down, across = self.grid
        row = 16 * (self.warps.warp % down) if down > 1 and self.shape[0] > 1 else 0
        column = (
            self.shape[1] // across * (self.warps.warp // down) if across > 1 and self.shape[1] > 1 else 0
        )
        return row, column

    @property
    def origin(self) -> tuple[Scalar, Scalar]:
        """The row and column of this thread's first element."""
        row, column = self.warp_origin
        row = row + lane() // 4 if self.shape[0] > 1 else 0
        column = column + lane() % 4 * 2 if self.shape[1] > 1 else 0
        return row, column

    @property
    def is_first_holder(self) -> Scalar:
        """True in one of the threads that hold the same elements."""
        down, is_first = self.grid[0], True
        if self.shape[0] == 1:
            is_first = (lane() < 4) & (self.warps.warp % down == 0)
        if self.shape[1] == 1:
            is_first = is_first & (lane() % 4 == 0) & (self.warps.warp < down)
        return is_first

    def holding(self, elements: Sequence[Value], shape: tuple[int, int] | None = None) -> RegisterTile:
        """In a `staged.operation`: a tile that is dealt out alike, with these `elements` of any dtype."""
        return holding(elements, shape or self.shape, self.warps)

    def _with_elements(self, elements: Sequence[Value]) -> RegisterTile:
        return self.holding(elements)

    def _broadcast(self, matrices: Sequence[Any]) -> tuple[RegisterTile, list[Sequence[Value]]]:
        for other in matrices:
            if not isinstance(other, RegisterTile):
                raise UsageError(f"needs a scalar or a register tile beside {self}, got {other}")
        shape = max(each.shape[0] for each in matrices), max(each.shape[1] for each in matrices)
        for other in matrices:
            if any(size not in (1, whole) for size, whole in zip(other.shape, shape)):
                raise UsageError(f"cannot broadcast {other} to {shape[0]}×{shape[1]}")
            if other.grid != self.grid:
                raise UsageError(
                    f"needs tiles that are dealt out alike, got {self} and {other}; pass warps=x.warps"
                )
        return self.replaced(shape=shape), [other.spread(shape) for other in matrices]

    def spread(self, shape: tuple[int, int]) -> list[Value]:
        """Its element at each place that this thread has in a tile of `shape`, to which it broadcasts."""
        held, (rows, columns) = dict(zip(self.offsets, self.elements)), self.shape
        return [held[row * (rows > 1), column * (columns > 1)] for row, column in _offsets(shape, self.grid)]

    @operation(scope="warp")
    def sum(self, axis: int) -> RegisterTile:
        """The sums along an axis, which keeps a length of 1. Narrow types are summed in float32 or int32."""
        if self.dtype.is_narrow_float:
            return self.astype(dtypes.float32).sum(axis)
        return (self.astype(dtypes.int32) if self.dtype.bits < 32 else self)._reduced(operator.add, axis)

    @operation(scope="warp")
    def max(self, axis: int) -> RegisterTile:
        """The largest elements along an axis, which keeps a length of 1. NaN wins, as in NumPy."""
        return self._extreme(axis, is_largest=True)

    @operation(scope="warp")
    def min(self, axis: int) -> RegisterTile:
        """The least elements along an axis, which keeps a length of 1. NaN wins, as in NumPy."""
        return self._extreme(axis, is_largest=False)

    def _extreme(self, axis: int, is_largest: bool) -> RegisterTile:
        if self.dtype.kind == "complex":
            raise UsageError(f"needs elements that have an order, got {self}")
        return self._reduced(functools.partial(extreme, is_largest=is_largest), axis)

    def _reduced(self, combine: Callable[[Value, Value], Value], axis: int) -> RegisterTile:
        if constant(axis, "axis") not in (-2, -1, 0, 1):
            raise UsageError(f"needs an axis of 0 or 1, got {axis}")
        axis %= 2
        if self.shape[axis] == 1:
            return self
        lines: dict[int, list[Value]] = {}
        for offset, element in zip(self.offsets, self.elements):
            lines.setdefault(offset[1 - axis], []).append(element)
        totals = [pairwise(combine, lines[place]) for place in sorted(lines)]
        for mask in (1, 2) if axis else (4, 8, 16):
            totals = [combine(total, warp.shuffle_xor(total, mask)) for total in totals]
        result = self.holding(totals, (self.shape[0], 1) if axis else (1, self.shape[1]))
        return result._across_warps(combine, axis) if self.grid[axis] > 1 else result

    def _across_warps(self, combine: Callable[[Value, Value], Value], axis: int) -> RegisterTile:
        """Combine the partial results of the warps along an axis, through shared memory."""
        team, sharers, length, size = self.warps, self.grid[axis], self.shape[1 - axis], self.dtype.nbytes
        is_whole_block = isinstance(team.barrier, int)
        teams, number = (1, 0) if is_whole_block else (min(32 // team.count, 15), team.barrier - 1)
        scratch = memory.to_address(memory.allocate_shared(teams * sharers * length * size, 16), "shared")
        first = memory.offset(scratch, (number * sharers * length + self.origin[1 - axis]) * size)
        places = [first + offset[1 - axis] * size for offset in self.offsets]
        mine = team.warp // self.grid[0] if axis else team.warp % self.grid[0]
        writes = lane() % 4 == 0 if axis else lane() < 4
        if length == 1:  # the warps along the other axis hold the same value
            writes = (lane() == 0) & ((team.warp % self.grid[0] if axis else team.warp // self.grid[0]) == 0)
        team.sync()
        for place, element in zip(places, self.elements):
            memory.store(memory.offset(place, mine * length * size), "shared", [element], writes)
        team.sync()
        parts = [
            [memory.load(place + i * length * size, "shared", self.dtype)[0] for i in range(sharers)]
            for place in places
        ]
        return self.holding([pairwise(combine, each) for each in parts])

    def _block_start(self, row: int, column: int) -> int:
        down, across = self.blocks
        if not (0 <= constant(row, "row") < down and 0 <= constant(column, "column") < across):
            raise UsageError(
                f"needs one of the {down}×{across} blocks that a warp has of {self}, got {row, column}"
            )
        return 4 * (row * across + column)

    @operation
    def fragment(self, row: int, column: int, k: int = 16) -> Fragment:
        """One of this warp's 16×8 blocks, counted from 0, as the accumulator of a 16×8×`k` `mma.sync`."""
        start = self._block_start(row, column)
        return mma.fragment("accumulator", (*BLOCK, k), self.dtype).holding(self.elements[start : start + 4])

    @operation
    def with_fragment(self, row: int, column: int, fragment: Fragment) -> RegisterTile:
        """A copy with one of this warp's blocks replaced."""
        start, elements = self._block_start(row, column), list(self.elements)
        elements[start : start + 4] = cast_all(_block_elements(fragment), self.dtype)
        return self.holding(elements)

    def __repr__(self) -> str:
        return f"a {self.shape[0]}×{self.shape[1]} {self.dtype} register tile on {self.warps}"


def holding(elements: Sequence[Value], shape: tuple[int, int], team: Team) -> RegisterTile:
    dtype = elements[0].dtype
    if dtype.bits == 16:  # a lone element is held twice
        elements = pack([*elements, *elements] if len(elements) == 1 else elements)
    return RegisterTile(tuple(elements), shape, dtype, team)


def _block_elements(fragment: Any) -> tuple[Value, ...]:
    if as_fragment(fragment, "mma").type.role != "accumulator" or fragment.type.matrix_shape != BLOCK:
        raise UsageError(f"needs a 16×8 accumulator of mma, got {fragment}")
    return fragment.elements


def as_register_tile(item: Any, name: str) -> RegisterTile:
    if not isinstance(item, RegisterTile):
        raise UsageError(f"needs a register tile for {name}, got {item}")
    return item


def arrangement(shape: Any, warps: Any) -> RegisterTile:
    """A tile with no elements yet. Unless `warps` says otherwise, as many as can go down its rows."""
    shape, team = as_shape(shape), as_team(warps)
    splits = [(down, team.count // down) for down in range(team.count, 0, -1) if team.count % down == 0]
    grids = [team.grid] if team.grid else splits

    def nearest(grid: tuple[int, int]) -> tuple[int, ...]:
        return tuple(
            1 if size == 1 else round_up(size, block * count)
            for size, block, count in zip(shape, BLOCK, grid)
        )

    grid = next((grid for grid in grids if nearest(grid) == shape), None)
    if grid is None:
        offers = " or ".join(map(str, list(dict.fromkeys(map(nearest, grids)))[:3]))
        raise UsageError(f"cannot deal {shape} to {team} in blocks of 16×8; {offers} would suit")
    if (count := len(_offsets(shape, grid))) > 256:
        raise UsageError(
            f"cannot hold {shape} in the registers of {team}: a thread would have {count} "
            "elements, and 128 is the most that is fast; take more warps or a smaller shape"
        )
    return RegisterTile((), shape, dtypes.float32, team.replaced(grid=grid))


@operation(scope="warp")
def full(shape: tuple[int, int], value: Scalar, dtype: Any, warps: Any) -> RegisterTile:
    """A register tile whose elements are all `value`.

    Args:
        shape: Blocks of 16×8 must come out even among the warps. Either size may be 1.
        warps: The warps of the whole block, which must be launched with exactly `32 * warps` threads along
            x. Or `(down, across)`, to say how they share the tile. Or a `tile.team`, or `other.warps`.
    """
    empty = arrangement(shape, warps)
    return empty.holding([cast(value, dtypes.of(dtype))] * len(empty.offsets))


@operation(scope="warp")
def zeros(shape: tuple[int, int], dtype: Any, warps: Any) -> RegisterTile:
    """`full` with 0.

    Example:
        `acc = tile.zeros((128, 128), np.float32, warps=8)`
    """
    return full(shape, 0, dtype, warps)


@operation(scope="warp")
def indices(shape: tuple[int, int], warps: Any) -> tuple[RegisterTile, RegisterTile]:
    """Two int32 tiles: the row of each element, and its column.

    Example:
        `rows, columns = tile.indices(scores.shape, scores.warps)`
    """
    empty = arrangement(shape, warps)
    rows, columns = (
        empty.holding([cast(start + offset[axis], dtypes.int32) for offset in empty.offsets])
        for axis, start in enumerate(empty.origin)
    )
    return rows, columns

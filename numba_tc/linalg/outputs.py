"""What the tensor-core kernels do with a finished accumulator: the epilogue, then a store or a reduction.

Each warp works alone, on strips of 16 rows and up to 128 columns, so no barrier holds one up for another.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from numba_tc import mbarrier, staged, tile, tma, warp
from numba_tc.linalg.access import load_element
from numba_tc.linalg.epilogue import Epilogue, Kind
from numba_tc.linalg.reduction import Reduction, State
from numba_tc.linalg.schedule import Job
from numba_tc.linalg.sending import STRIP_ROWS, Route, Sender
from numba_tc.staged import DType, Scalar, Static, Struct, Value, cast, narrowed, operation, select, smaller
from numba_tc.tile import RegisterTile
from numba_tc.warp import lane


class Destination(NamedTuple):
    """The kernel's arguments for an `Output`."""

    m: Any
    n: Any
    operands: tuple[Any, ...]
    results: tuple[Any, ...]
    """Arrays, or their tensor maps; for a reduction, what `Reduction.store` takes."""
    maps: tuple[tuple[Any, Any], ...] = ()
    """For each prefetched operand, tensor maps for a block's tile and for 16 rows of a warp's."""


@dataclass(frozen=True)
class Output(Static):
    """All that is fixed, when a kernel is compiled, about the way from accumulators to results."""

    epilogue: Epilogue
    reduction: Reduction | None
    stored: tuple[DType, ...]
    """The types of the results that are stored."""
    is_paired: bool
    """Whether blocks of 8 columns hold real and imaginary parts in turn."""
    warps: int
    warps_down: int
    """How many of them take the rows of one accumulator in turns."""
    warp_shape: tuple[int, int]
    """The rows and columns of the result that one warp has."""
    is_crowded: bool = False
    """Whether registers are short. A lane then holds few columns of an operand, and shuffles share them."""
    is_line_in_place: bool = False
    """Whether results replace an operand of one row or column, which only the warps that write may read."""
    strip_bytes: int = 128
    """The length to aim for in a row of a strip."""
    strips_may_overlap: bool = False
    """Whether strips have that length even if it does not divide a row. The last one then moves back."""
    route: Route = field(default_factory=Route)
    prefetched: tuple[int, ...] = ()
    """The matrix operands that TMA copies to shared memory while the product runs."""

    @cached_property
    def strip(self) -> tuple[int, int]:
        widest = max((dtype.nbytes for dtype in self.stored), default=1)
        aim = min(max(self.strip_bytes // widest, 16), 64 if self.strip_bytes <= 128 else 128)
        return STRIP_ROWS, aim if self.strips_may_overlap else math.gcd(self.warp_shape[1], aim)

    @property
    def tops(self) -> range:
        """The rows at which a warp's strips start, from its first."""
        return range(0, self.warp_shape[0] * self.warps_down, STRIP_ROWS * self.warps_down)

    @property
    def lefts(self) -> tuple[int, ...]:
        last = self.warp_shape[1] - self.strip[1]
        return *range(0, last, self.strip[1]), last

    @cached_property
    def strips(self) -> int:
        """How many a warp has of a tile."""
        return len(self.tops) * len(self.lefts)

    @property
    def grain(self) -> int:
        """The columns of the product at whose multiples a tile can start storing."""
        columns = 32 if self.route.cuts > 1 else math.lcm(math.gcd(self.strip[1], self.warp_shape[1]), 16)
        return columns * (1 + self.is_paired)

    @property
    def strip_registers(self) -> int:
        """What a thread needs to hold one strip of each result."""
        return sum(_registers(math.prod(self.strip) // 32, dtype) for dtype in self.stored)

    @property
    def operand_registers(self) -> int:
        """What a thread needs to hold the operands that `Writer.prepare` loads."""
        columns = 2 * staged.ceil_div(self.warp_shape[1], 32) if self.is_crowded else self.warp_shape[1] // 4
        counts = {Kind.BATCH: 1, Kind.ROW: 2 * len(self.tops), Kind.COLUMN: columns}
        return sum(_registers(counts.get(each.kind, 0), each.dtype) for each in self.epilogue.operands)

    @cached_property
    def has_whole_pieces(self) -> bool:
        """Whether each line of its shared tiles is a multiple of 16 bytes, as it must be."""
        return all(columns * dtype.nbytes % 16 == 0 for (_, columns), dtype, *_ in self.tiles)

    @property
    def tiles(self) -> tuple[tuple[tuple[int, int], DType, int, str], ...]:
        """`tile.shared`'s arguments for each of its shared tiles."""
        route, whole = self.route, (STRIP_ROWS, self.warp_shape[1])
        staged = [(self.strip, dtype, self.warps * route.buffers, route.order) for dtype in self.stored]
        held = [self.epilogue.operands[index].dtype for index in self.prefetched]
        return (*staged, *((whole, dtype, self.warps * len(self.tops), "row") for dtype in held))

    @property
    def shared_bytes(self) -> int:
        return sum(
            staged.round_up(math.prod(shape) * dtype.nbytes * count, 1024)
            for shape, dtype, count, _ in self.tiles
        )

    @operation(scope="warp")
    def open(self, destination: Destination, tiles: tuple[tile.SharedTile, ...] = ()) -> Writer:
        """Every thread calls it, before `tile.ring` if operands are prefetched.

        A kernel that has placed `self.tiles` itself passes them.
        """
        tiles = tiles or tuple(tile.shared(*each) for each in self.tiles)
        barriers = mbarrier.shared(self.warps) if self.prefetched else None
        if barriers:  # the kernel's own barriers are set up next, and their fence serves these too
            with staged.when(staged.special_register("tid.x") == 0):
                for index in range(self.warps):
                    mbarrier.init(barriers[index], 1)
        parity, own = cast(0, staged.int32), warp.index()
        buffers, held = tiles[: len(self.stored)], tiles[len(self.stored) :]
        results = destination.results if self.stored else ()
        sender = Sender.idle(self.route, self.tops, self.lefts, results, buffers, own)
        return Writer(self, destination, sender, held, barriers, own, parity, self.first_states())

    def first_states(self) -> tuple[State, ...]:
        return (self.reduction.identity(),) * (self.warp_shape[0] // 8) if self.reduction else ()


def _registers(count: int, dtype: DType) -> int:
    """Of narrow elements, register tiles pack only those of 16 bits."""
    return count * (32 if dtype.bits < 16 else dtype.bits) // 32


class _Strip(NamedTuple):
    block: int
    """Which of the warp's blocks of 16 rows it is in."""
    left: int
    """Its first column among the warp's."""
    values: tuple[RegisterTile, ...]
    """Each result of the epilogue."""


@dataclass(frozen=True)
class Writer(Struct):
    """A warp's side of an `Output`: `prepare` before a tile's product, `take` after it, `finish` a job."""

    output: Output
    destination: Destination
    sender: Sender
    tiles: tuple[tile.SharedTile, ...]
    """For the prefetched operands."""
    barriers: Any
    """An mbarrier for each warp, if operands are prefetched."""
    warp: Value
    parity: Value
    """Of the phase in which this warp's prefetched operands arrive."""
    states: tuple[State, ...]
    """Of a reduction, for each of the thread's rows."""
    corner: tuple[Value, ...] = ()
    """The matrix, the row and the column of the warp's first element."""
    own: tuple[Value, ...] = ()
    """See `Job.own`."""
    fetched: tuple[Any, ...] = ()
    """For each operand, what `prepare` has loaded of it."""

    @operation(scope="warp")
    def prefetch(self, matrix: Value, row: Scalar, column: Scalar) -> None:
        """In one warp, ahead of `prepare`: start bringing a tile of each matrix operand into L2."""
        for index, (tensor_map, _) in zip(self.output.prefetched, self.destination.maps):
            corner = self._matrix_of(index, matrix), row, column // (1 + self.output.is_paired)
            with staged.when(warp.elect()):
                tma.prefetch(tensor_map, corner)

    def _matrix_of(self, index: int, matrix: Value) -> Value:
        """The map of an operand that the batch shares has one matrix."""
        return select(self.destination.operands[index].strides[0] == 0, 0, matrix)

    @operation(scope="warp")
    def prepare(self, acc: RegisterTile, job: Job, row: Scalar, column: Scalar) -> Writer:
        """Start fetching the epilogue's operands for the tile that `acc` is about to become."""
        top, left = acc.warp_origin
        column = cast(narrowed(column) + left, staged.int32) // (1 + self.output.is_paired)
        own = job.own and (job.own[0], job.own[1] // (1 + self.output.is_paired))
        placed = self.replaced(corner=(job.matrix, cast(narrowed(row) + top, staged.int32), column), own=own)
        if self.output.prefetched:
            placed._copy_operands()
        return placed.replaced(fetched=tuple(map(placed._fetch, range(len(self.destination.operands)))))

    def _fetch(self, index: int) -> Any:
        operand, argument = self.output.epilogue.operands[index], self.destination.operands[index]
        (matrix, row, column), width = self.corner, self.output.warp_shape[1]
        m, n = self.destination.m, self.destination.n

        def at(row: Value, column: Value) -> Value:
            """No result shows what it gives beyond the edges."""
            if self.output.is_line_in_place:
                return load_element(argument, (matrix, row, column), when=(row < m) & (column < n))
            return operand.fetch(argument, matrix, smaller(row, m - 1), smaller(column, n - 1))

        if operand.kind is Kind.SCALAR:
            return argument
        if operand.kind is Kind.BATCH:
            return at(row, column)
        if operand.kind is Kind.ROW:
            return tuple(at(each, column) for each in self._rows())
        if operand.kind is Kind.COLUMN and self.output.is_crowded:
            return tuple(at(row, column + left + lane()) for left in range(0, width, 32))
        if operand.kind is Kind.COLUMN:
            corner = matrix, row if self.output.is_line_in_place else 0, column
            return tile.load(argument, corner, (1, width), tile.team(1))
        return None

    def _rows(self) -> list[Value]:
        """The thread's rows of the result."""
        return [self.corner[1] + lane() // 4 + (top + half) for top in self.output.tops for half in (0, 8)]

    def _prefetched(self, index: int, block: int) -> tile.SharedTile:
        tiles = self.tiles[self.output.prefetched.index(index)]
        return tiles[self.warp * len(self.output.tops) + block]

    def _copy_operands(self) -> None:
        assert self.barriers
        (matrix, row, column), barrier = self.corner, self.barriers[self.warp]
        copies = [
            (self._prefetched(index, block), tensor_map, (self._matrix_of(index, matrix), row + top, column))
            for index, (_, tensor_map) in zip(self.output.prefetched, self.destination.maps)
            for block, top in enumerate(self.output.tops)
        ]
        tma.fence()
        warp.sync()  # every lane has read the last tile's
        with staged.when(warp.elect()):
            mbarrier.arrive_expect_tx(barrier, sum(copy[0].nbytes for copy in copies))
            for copy in copies:
                tile.copy_async(*copy, barrier)

    def _wait_for_operands(self) -> None:
        if self.barriers:
            mbarrier.wait(self.barriers[self.warp], self.parity)

    def _operand(self, index: int, strip: RegisterTile, block: int, left: int) -> Sequence[Value]:
        """An operand's value at each of the thread's elements of a strip."""
        kind, fetched = self.output.epilogue.operands[index].kind, self.fetched[index]
        matrix, row, column = self.corner
        if kind in (Kind.SCALAR, Kind.BATCH):
            return [fetched] * len(strip.offsets)
        if kind in (Kind.ROW, Kind.ROW_INDEX):
            # An index stays inside the matrix, since it may go into a table.
            last = cast(self.destination.m - 1, staged.int32)
            rows = fetched if kind is Kind.ROW else [smaller(each, last) for each in self._rows()]
            return [rows[2 * block + down // 8] for down, _ in strip.offsets]
        if kind is Kind.COLUMN_INDEX:
            first, last = column + strip.origin[1], cast(self.destination.n - 1, staged.int32)
            return [smaller(first + (left + across), last) for _, across in strip.offsets]
        if kind is Kind.COLUMN and self.output.is_crowded:
            places = dict.fromkeys(left + across for _, across in strip.offsets)
            shuffled = {x: warp.shuffle(fetched[x // 32], strip.origin[1] + x % 32) for x in places}
            return [shuffled[left + across] for _, across in strip.offsets]
        if kind is Kind.COLUMN:
            values = dict(zip(fetched.offsets, fetched.elements))
            return [values[0, left + across] for _, across in strip.offsets]
        if index in self.output.prefetched:
            return tile.read(self._prefetched(index, block), (0, left), strip.shape, strip.warps).elements
        corner = matrix, row + self.output.tops[block], column + left
        return tile.load(self.destination.operands[index], corner, strip.shape, strip.warps).elements

    def _strips(self, acc: RegisterTile) -> Iterator[_Strip]:
        output, held = self.output, dict(zip(acc.offsets, acc.elements))
        strip = tile.zeros(output.strip, acc.dtype, tile.team(1))

        def product(row: int, column: int) -> Value:
            if not output.is_paired:
                return held[row, column]
            real = column + column // 8 * 8
            return staged.join([held[row, real], held[row, real + 8]], staged.complex_of(acc.dtype))

        self._wait_for_operands()
        for block, top in enumerate(output.tops):
            for left in output.lefts:
                products = [product(top + down, left + across) for down, across in strip.offsets]
                operands = [self._operand(index, strip, block, left) for index in range(len(self.fetched))]
                results = [
                    output.epilogue.apply(value, others) for value, *others in zip(products, *operands)
                ]
                yield _Strip(block, left, tuple(strip.holding(values) for values in zip(*results)))

    @operation(scope="warp")
    def take(self, acc: RegisterTile) -> Writer:
        """Store the tile, or reduce it into the states."""
        states, sender = self.states, self.sender
        if self.output.reduction:
            states = self._reduce(self.output.reduction, acc)
        else:
            sender = sender.take(self.corner, self.own, (strip.values for strip in self._strips(acc)))
        return self._unprepared().replaced(states=states, sender=sender)

    @operation(scope="warp")
    def skip(self) -> Writer:
        """In place of `take`, for a tile that another block finishes."""
        self._wait_for_operands()
        return self._unprepared()

    def _unprepared(self) -> Writer:
        return self.replaced(parity=self.parity ^ 1, corner=(), own=(), fetched=())

    @operation(scope="warp")
    def trickle(self, step: Scalar, steps: Scalar, lag: Scalar) -> Writer:
        """At each step of a product: now and then, store a little more of the last tile."""
        return self.replaced(sender=self.sender.trickle(narrowed(step), narrowed(steps), narrowed(lag) % 2))

    def _reduce(self, reduction: Reduction, acc: RegisterTile) -> tuple[State, ...]:
        first = self.corner[2] + lane() % 4 * 2
        rows: list[dict[int, Value]] = [{} for _ in self.states]
        for block, left, (values,) in self._strips(acc):
            for (down, across), value in zip(values.offsets, values.elements):
                rows[2 * block + down // 8][left + across] = value

        def summarised(is_clipped: bool) -> tuple[State, ...]:
            inside = [offset < self.destination.n - first for offset in rows[0]] if is_clipped else None
            return tuple(reduction.summarise(list(row.values()), first, list(row), inside) for row in rows)

        is_whole = self.corner[2] + self.output.warp_shape[1] <= self.destination.n
        summaries = staged.branch(is_whole, lambda: summarised(False), lambda: summarised(True))
        return tuple(map(reduction.combine, self.states, summaries))

    @operation(scope="warp")
    def finish(self, acc: RegisterTile, job: Job, row: Scalar) -> Writer:
        """Write a job's reductions. Warps side by side in the tile count as further parts."""
        if reduction := self.output.reduction:
            down, across = acc.grid
            part = job.part * across + acc.warps.warp // down
            first = narrowed(row) + acc.origin[0]
            for offset, state in zip(sorted({down for down, _ in acc.offsets}), self.states):
                writes = (lane() % 4 == 0) & (first + offset < self.destination.m)
                writes = writes & (first + offset >= job.own[0]) if job.own else writes
                position = part, job.matrix, first + offset
                reduction.store(self.destination.results, position, reduction.across_lanes(state, 4), writes)
        return self.replaced(states=self.output.first_states())

    @operation(scope="warp")
    def close(self) -> None:
        """Wait until shared memory may go."""
        self.sender.close()

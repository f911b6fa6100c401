"""Any product on the ordinary cores: a block computes a tile, and each of its threads a square of that."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import staged, warp
from numba_tc.linalg import access
from numba_tc.linalg.access import Held, Position, thread_index
from numba_tc.linalg.epilogue import Epilogue
from numba_tc.linalg.reduction import Reduction
from numba_tc.staged import Array, DType, Scalar, Static, Value, cast, ceil_div, operation, select, smaller

RUN = 4
"""How many of its lines a thread finds side by side in shared memory."""
CHAIN = 128
"""Products are added up this many at a time, so that rounding errors grow slowly with K."""


@dataclass(frozen=True)
class Tiling(Static):
    """A thread has every `side`-th row and column of the tile, so that a warp's stores are adjacent."""

    tile: int
    square: int
    depth: int
    accumulator: DType

    @property
    def side(self) -> int:
        return self.tile // self.square

    @property
    def threads(self) -> int:
        return self.side**2

    def slot(self, line: Scalar) -> Scalar:
        """Where a line of the tile lies in shared memory."""
        span = RUN * self.side
        return line // span * span + line % self.side * RUN + line // self.side % RUN

    def lines(self, first: Value, is_row: bool) -> list[Value]:
        """This thread's rows or columns, of the tile that starts at `first`."""
        own = thread_index() // self.side if is_row else thread_index() % self.side
        return [first + own + self.side * i for i in range(self.square)]


@dataclass(frozen=True)
class Side(Static):
    """One factor, seen as (batch, lines, k): `b` is transposed."""

    tiling: Tiling
    is_k_contiguous: bool
    dtype: DType
    """The type in which it is multiplied."""
    prologue: Epilogue

    def _places(self) -> list[tuple[Value, Value]]:
        """The line and depth of each element that this thread brings in."""
        tile, depth, threads = self.tiling.tile, self.tiling.depth, self.tiling.threads
        thread, steps = thread_index(), range(0, tile * depth, threads)
        if self.is_k_contiguous:
            return [(thread // depth + step // depth, thread % depth) for step in steps]
        return [(thread % tile, thread // tile + step // tile) for step in steps]

    @operation
    def fetch(self, array: Array, batch: Value, first: Value, k: Value, stop: Value) -> Held:
        last = array.shape[1] - 1
        places = [(batch, smaller(first + line, last), k + depth) for line, depth in self._places()]
        return Held(tuple(access.load_element(array, place, place[2] < stop) for place in places))

    @operation
    def stage(
        self, shared: Array, fetched: Held, array: Array, operands: Any, origin: Position, stop: Value
    ) -> None:
        """Put what `fetch` gave into shared memory, after the prologue, with zeros from `stop` on."""
        (batch, first, k), places, last = origin, self._places(), array.shape[1] - 1
        positions = [
            (batch, smaller(first + line, last), smaller(k + depth, stop - 1)) for line, depth in places
        ]
        elements = self.prologue.prepare(fetched.values, operands, positions, self.dtype)
        for (line, depth), element in zip(places, elements):
            value = cast(element, self.tiling.accumulator)
            value = value if self.prologue.is_identity else select(k + depth < stop, value, 0)
            access.store_run(shared.address((depth, self.tiling.slot(line))), "shared", [value])


@operation
def zeros(tiling: Tiling) -> Held:
    return Held((cast(0, tiling.accumulator),) * tiling.square**2)


@operation
def multiply(tiling: Tiling, a_shared: Array, b_shared: Array, sums: Held) -> Held:
    def read(shared: Array, k: int, own: Value) -> list[Value]:
        starts = [shared.address((k, RUN * own + slot)) for slot in range(0, tiling.tile, RUN * tiling.side)]
        return [value for at in starts for value in access.load_run(at, "shared", tiling.accumulator, RUN)]

    row, column, values = thread_index() // tiling.side, thread_index() % tiling.side, sums.values
    for k in range(tiling.depth):
        xs, ys = read(a_shared, k, row), read(b_shared, k, column)
        pairs = ((x, y) for x in xs for y in ys)
        values = tuple(access.multiply_add(x, y, total) for (x, y), total in zip(pairs, values))
    return Held(values)


def _rows(tiling: Tiling, totals: Held, origin: Position, m: Value, n: Value) -> Any:
    """For each of a thread's rows: its products, their clipped positions, and which are inside."""
    batch, columns = origin[0], tiling.lines(origin[2], False)
    for i, row in enumerate(tiling.lines(origin[1], True)):
        positions = [(batch, smaller(row, m - 1), smaller(column, n - 1)) for column in columns]
        inside = [(row < m) & (column < n) for column in columns]
        yield totals.values[i * tiling.square : (i + 1) * tiling.square], positions, inside


@operation
def own_tasks(count: Value, gate: tuple[Array, ...]) -> tuple[Scalar, Scalar, Scalar]:
    """A range of one. Behind a gate, which is usually shut, the grid is small and blocks take many."""
    first = access.block_index()
    if not gate:
        return first, first + 1, 1
    return first, select(access.is_shut(gate), 0, count), staged.special_register("nctaid.x")


@functools.lru_cache(maxsize=256)
def build(a_side: Side, b_side: Side, epilogue: Epilogue, reduction: Reduction | None) -> Any:
    """A block takes one tile and `share` values of k or, to reduce, all of k and `share` columns."""
    tiling = a_side.tiling
    tile, depth, reduces, accumulator = (
        tiling.tile,
        tiling.depth,
        reduction is not None,
        tiling.accumulator.numpy.type,
    )
    shared_shape = (depth, tile + RUN)  # The padding spreads the depths over the banks.

    @operation
    def locate(a: Array, b: Array, share: Value, block: Value) -> tuple[Scalar, ...]:
        (batches, m, k), n = a.shape, b.shape[1]
        width = share if reduction else tile
        down, across = ceil_div(m, tile), ceil_div(select(n > 0, n, 1), width)
        row, column, rest = block // across % down * tile, block % across * width, block // across // down
        part = block % across if reduction else rest // batches
        k_start, k_stop = (
            (cast(0, k.dtype), k) if reduction else (part * share, smaller((part + 1) * share, k))
        )
        return part, rest % batches, row, column, smaller(column + width, n), k_start, k_stop

    @operation
    def start() -> tuple[Held, ...]:
        return (Held(reduction.identity()),) * tiling.square if reduction else ()

    @operation
    def consume(
        states: Any, totals: Held, origin: Position, m: Value, n: Value, operands: Any, outputs: Any
    ) -> Any:
        """Store a finished tile, or fold it into the states of this thread's rows."""
        rows = _rows(tiling, totals, origin, m, n)
        if reduction is None:
            for products, positions, inside in rows:
                epilogue.store(outputs, products, operands, positions, inside)
            return states
        first, offsets = tiling.lines(origin[2], False)[0], range(0, tile, tiling.side)
        summaries = [
            reduction.summarise(epilogue.evaluate(products, operands, positions)[0], first, offsets, inside)
            for products, positions, inside in rows
        ]
        return tuple(Held(reduction.combine(old.values, new)) for old, new in zip(states, summaries))

    @operation(scope="warp")
    def conclude(states: Any, outputs: Any, part: Value, batch: Value, first: Value, m: Value) -> None:
        for row, state in zip(tiling.lines(first, True), states):
            assert reduction
            whole = reduction.across_lanes(state.values, tiling.side)
            reduction.store(
                outputs, (part, batch, row), whole, (row < m) & (thread_index() % tiling.side == 0)
            )

    @tc.jit(launch_bounds=tiling.threads, avoid_spills=True, cache=True)
    def cores(a, b, a_operands, b_operands, operands, outputs, share, tasks, gate):  # type: ignore[no-untyped-def]
        a_shared = cuda.shared.array(shared_shape, accumulator, alignment=16)
        b_shared = cuda.shared.array(shared_shape, accumulator, alignment=16)
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        first, stop, step = own_tasks(np.int64(tasks), gate)
        for number in range(first, stop, step):
            part, batch, row, first_column, last_column, k_start, k_stop = locate(
                a, b, np.int64(share), number
            )
            # The partial products of a split K follow one another along the batch axis.
            output_batch = batch if reduces else part * a.shape[0] + batch
            states = start()
            for column in range(first_column, last_column, tile):
                totals = zeros(tiling)
                x = a_side.fetch(a, batch, row, k_start, k_stop)
                y = b_side.fetch(b, batch, column, k_start, k_stop)
                for chain in range(k_start, k_stop, CHAIN):
                    sums = zeros(tiling)
                    for k in range(chain, min(chain + CHAIN, k_stop), depth):
                        cuda.syncthreads()
                        a_side.stage(a_shared, x, a, a_operands, (batch, row, k), k_stop)
                        b_side.stage(b_shared, y, b, b_operands, (batch, column, k), k_stop)
                        cuda.syncthreads()
                        x = a_side.fetch(a, batch, row, k + depth, k_stop)
                        y = b_side.fetch(b, batch, column, k + depth, k_stop)
                        sums = multiply(tiling, a_shared, b_shared, sums)
                    totals = totals + sums
                states = consume(
                    states, totals, (output_batch, row, column), a.shape[1], b.shape[1], operands, outputs
                )
            conclude(states, outputs, part, batch, row, a.shape[1])

    return cores

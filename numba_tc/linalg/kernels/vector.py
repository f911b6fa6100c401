"""A matrix times a few vectors, at the speed of memory: the matrix goes straight to registers, once."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import staged, warp
from numba_tc.linalg import access
from numba_tc.linalg.access import Held, Position, thread_index
from numba_tc.linalg.epilogue import Epilogue
from numba_tc.staged import Array, DType, Scalar, Static, Value, cast, operation, pairwise, select, smaller

THREADS = 256


@dataclass(frozen=True)
class Side(Static):
    """How a thread reads one factor, seen as (batch, lines, k): `lines` adjacent lines at a time."""

    lines: int
    runs_down: bool
    """Whether its runs go across the lines, and not along k."""
    run: int
    """The elements of one load. The size of their axis is a multiple of it."""
    dtype: DType
    prologue: Epilogue

    def read(self, array: Array, operands: Any, batch: Value, line: Scalar, k: Value, depth: int) -> Any:
        """A block of `lines` × `depth` elements. Past an edge, it repeats elements from within."""
        down, along = (self.run, 1) if self.runs_down else (1, self.run)
        rows = [smaller(line + i, array.shape[1] - down) for i in range(0, self.lines, down)]

        def load(row: Value, column: Value) -> Any:
            steps = [(j, 0) if self.runs_down else (0, j) for j in range(self.run)]
            positions = [(batch, row + i, column + j) for i, j in steps]
            if self.run == 1:
                elements: Any = [access.load_element(array, positions[0])]
            else:
                elements = access.load_run(
                    array.address(positions[0], "global"), "global", array.dtype, self.run
                )
            return self.prologue.prepare(elements, operands, positions, self.dtype)

        return access.load_block(load, rows, [k + j for j in range(0, depth, along)], self.runs_down)


@dataclass(frozen=True)
class Sweep(Static):
    """`team` threads share the K of their rows. In a step, each takes `groups` groups of `depth` values.

    K is a multiple of `depth`.
    """

    a: Side
    b: Side
    team: int
    depth: int
    groups: int
    accumulator: DType

    @property
    def rows(self) -> int:
        """Of a block."""
        return THREADS // self.team * self.a.lines

    @property
    def step(self) -> int:
        return self.team * self.depth * self.groups

    @property
    def spacing(self) -> int:
        """From one thread of a team to the next. Adjacent threads read adjacent memory."""
        return THREADS // self.team if self.a.runs_down else 1

    @property
    def team_in_warp(self) -> int:
        return min(self.team, max(1, 32 // self.spacing))

    def place(self) -> tuple[Value, Value]:
        """This thread's first row in the block, and its number in its team."""
        thread = thread_index()
        number = thread % self.spacing if self.a.runs_down else thread // self.team
        return number * self.a.lines, thread // self.spacing % self.team


@operation
def locate(sweep: Sweep, a: Array, share: Value) -> tuple[Value, ...]:
    batches, m, k = a.shape
    block, down = access.block_index(), staged.ceil_div(m, sweep.rows)
    part = block // down // batches
    return (
        part,
        block // down % batches,
        block % down * sweep.rows,
        part * share,
        smaller((part + 1) * share, k),
    )


@operation
def zeros(sweep: Sweep) -> Held:
    return Held((cast(0, sweep.accumulator),) * (sweep.a.lines * sweep.b.lines))


@operation
def multiply(sweep: Sweep, a: Array, b: Array, operands: Any, origin: Position, stop: Value) -> Held:
    """What one step adds to this thread's sums."""
    (batch, first_row, first_k), (row, member) = origin, sweep.place()
    by_group = []
    for group in range(sweep.groups):
        wanted = first_k + (member + group * sweep.team) * sweep.depth
        k = smaller(wanted, stop - sweep.depth)
        xs = sweep.a.read(a, operands[0], batch, first_row + row, k, sweep.depth)
        ys = sweep.b.read(b, operands[1], batch, cast(0, k.dtype), k, sweep.depth)
        by_group.append([select(wanted < stop, _dot(x, y, sweep.accumulator), 0) for x in xs for y in ys])
    return Held(tuple(pairwise(operator.add, terms) for terms in zip(*by_group)))


def _dot(xs: list[Value], ys: list[Value], dtype: DType) -> Value:
    total = cast(0, dtype)
    for x, y in zip(xs, ys):
        total = access.multiply_add(cast(x, dtype), cast(y, dtype), total)
    return total


@operation(scope="warp")
def share_sums(sweep: Sweep, shared: Array, sums: Held) -> None:
    """Add up within the warp, and leave the result in shared memory."""
    values, (row, member) = sums.values, sweep.place()
    for step in range(sweep.team_in_warp.bit_length() - 1):
        values = tuple(value + warp.shuffle_xor(value, sweep.spacing << step) for value in values)
    with staged.when(member % sweep.team_in_warp == 0):
        for index, value in enumerate(values):
            position = member // sweep.team_in_warp, row * sweep.b.lines + index
            access.store_run(shared.address(position), "shared", [value])


@operation
def write(epilogue: Epilogue, results: Any, shared: Array, index: Value, operands: Any, at: Position) -> None:
    addresses = [shared.address((part, index)) for part in range(shared.shape[0])]
    total = pairwise(
        operator.add, [access.load_run(address, "shared", shared.dtype, 1)[0] for address in addresses]
    )
    epilogue.store(results, [total], operands, [at], [True])


@functools.lru_cache(maxsize=256)
def build(sweep: Sweep, epilogue: Epilogue) -> Any:
    """A block takes `share` values of k. The partial products follow one another along the batch axis."""
    columns, step, accumulator = sweep.b.lines, sweep.step, sweep.accumulator.numpy.type
    outputs = sweep.rows * columns
    shared_shape = (sweep.team // sweep.team_in_warp, outputs)

    @tc.jit(launch_bounds=THREADS, avoid_spills=True, cache=True)
    def vector(a, b, prologue_operands, operands, results, share):  # type: ignore[no-untyped-def]
        shared = cuda.shared.array(shared_shape, accumulator, alignment=16)
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        part, batch, first_row, k_start, k_stop = locate(sweep, a, np.int64(share))
        sums = zeros(sweep)
        for k in range(k_start, k_stop, step):
            sums = sums + multiply(sweep, a, b, prologue_operands, (batch, first_row, k), k_stop)
        share_sums(sweep, shared, sums)
        cuda.syncthreads()
        for index in range(cuda.threadIdx.x, outputs, THREADS):
            row, column = first_row + index // columns, index % columns
            if row < a.shape[1] and column < b.shape[1]:
                write(epilogue, results, shared, index, operands, (part * a.shape[0] + batch, row, column))

    return vector

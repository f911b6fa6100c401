"""The last step of a product that was split along K: add up the parts, and apply the epilogue."""

import functools
import operator
from typing import Any

import numba_tc as tc
from numba_tc import warp
from numba_tc.linalg.access import Position, block_index, is_shut, load_run, thread_index
from numba_tc.linalg.epilogue import Epilogue
from numba_tc.staged import Array, Scalar, Value, branch, cast, for_range, operation, pairwise, smaller

THREADS = 128


@operation
def locate(shape: tuple[Scalar, ...], lanes: int) -> tuple[Position, Value]:
    """The element of `shape` that this thread shares with `lanes` neighbours, and whether it writes it."""
    number = block_index() * (THREADS // lanes) + thread_index() // lanes
    count = functools.reduce(operator.mul, shape)
    rest, position = smaller(number, count - 1), []
    for size in shape[:0:-1]:
        position.append(rest % size)
        rest = rest // size
    return (rest, *position[::-1]), (number < count) & (thread_index() % lanes == 0)


@operation(scope="warp")
def add_parts(partials: Array, position: Position, run: int, lanes: int, loads: int) -> tuple[Value, ...]:
    """The sums for a run of elements, in an order that never varies. A lane has `loads` parts in flight."""
    parts, zeros = partials.shape[0], (cast(0, partials.dtype),) * run

    def load(part: Value) -> tuple[Value, ...]:
        address = partials.address((part, *position), "global")
        return branch(part < parts, lambda: load_run(address, "global", partials.dtype, run), lambda: zeros)

    def add(first: Value, totals: tuple[Value, ...]) -> tuple[Value, ...]:
        runs = [load(first + lanes * step) for step in range(loads)]
        return tuple(total + pairwise(operator.add, values) for total, values in zip(totals, zip(*runs)))

    totals = for_range(thread_index() % lanes, parts, lanes * loads, add, zeros)
    for step in range(lanes.bit_length() - 1):
        totals = tuple(total + warp.shuffle_xor(total, 1 << step) for total in totals)
    return totals


@operation
def write(epilogue: Epilogue, results: Any, totals: Any, operands: Any, position: Position) -> None:
    positions = [(*position[:2], position[2] + step) for step in range(len(totals))]
    epilogue.store(results, totals, operands, positions, [True] * len(totals))


@functools.lru_cache(maxsize=256)
def build(epilogue: Epilogue, run: int, lanes: int, loads: int) -> Any:
    """Each `lanes` threads finish `run` neighbouring elements of a row."""

    @tc.jit(launch_bounds=THREADS, avoid_spills=True, cache=True)
    def finish(partials, operands, results, gate):  # type: ignore[no-untyped-def]
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        if is_shut(gate):
            return
        _, batch, m, n = partials.shape
        (matrix, row, column), is_writer = locate((batch, m, n // run), lanes)
        position = matrix, row, column * run
        totals = add_parts(partials, position, run, lanes, loads)
        if is_writer:
            write(epilogue, results, totals, operands, position)

    return finish

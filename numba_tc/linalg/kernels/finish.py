"""The last step of a product that was split along K: add up the parts, and apply the epilogue."""

import functools
import operator
from typing import Any

import numba_tc as tc
from numba_tc import warp
from numba_tc._staging.control import for_range
from numba_tc._staging.extremes import pairwise
from numba_tc._staging.memory import Array
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, cast, smaller
from numba_tc.linalg.access import Position, block_index, is_shut, load_element, thread_index
from numba_tc.linalg.epilogue import Epilogue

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
def add_parts(partials: Array, position: Position, lanes: int, loads: int) -> Value:
    """The sum of all parts, in an order that never varies. Each lane has `loads` of them in flight."""
    parts = partials.shape[0]

    def add(first: Value, total: Value) -> Value:
        numbers = [first + lanes * step for step in range(loads)]
        values = [load_element(partials, (part, *position), part < parts) for part in numbers]
        return total + pairwise(operator.add, values)

    total = for_range(thread_index() % lanes, parts, lanes * loads, add, cast(0, partials.dtype))
    for step in range(lanes.bit_length() - 1):
        total = total + warp.shuffle_xor(total, 1 << step)
    return total


@operation
def write(epilogue: Epilogue, results: Any, total: Value, operands: Any, position: Position) -> None:
    epilogue.store(results, [total], operands, [position], [True])


@functools.lru_cache(maxsize=256)
def build(epilogue: Epilogue, lanes: int, loads: int) -> Any:
    @tc.jit(launch_bounds=THREADS, cache=True)
    def finish(partials, operands, results, gate):  # type: ignore[no-untyped-def]
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        if is_shut(gate):
            return
        position, is_writer = locate((partials.shape[1], partials.shape[2], partials.shape[3]), lanes)
        total = add_parts(partials, position, lanes, loads)
        if is_writer:
            write(epilogue, results, total, operands, position)

    return finish

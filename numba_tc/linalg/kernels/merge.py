"""The last step of a reduction that several blocks shared: combine their states."""

import functools
from typing import Any

import numba_tc as tc
from numba_tc import warp
from numba_tc.linalg.access import Position, is_shut, load_element, thread_index
from numba_tc.linalg.kernels.finish import THREADS, locate
from numba_tc.linalg.reduction import Reduction, State
from numba_tc.staged import Array, Value, cast, for_range, operation, pairwise, select, smaller

LOADS = 4


@operation(scope="warp")
def combine_parts(
    reduction: Reduction, partials: tuple[Array, ...], position: Position, lanes: int, are_values: bool
) -> State:
    parts, identity = partials[0].shape[0], reduction.identity()

    def read(part: Value) -> State:
        state = tuple(load_element(array, (smaller(part, parts - 1), *position)) for array in partials)
        state = reduction.lift(state[0], part) if are_values else state
        return tuple(select(part < parts, value, neutral) for value, neutral in zip(state, identity))

    def combine(first: Value, state: State) -> State:
        states = [read(first + lanes * step) for step in range(LOADS)]
        return reduction.combine(state, pairwise(reduction.combine, states))

    first = cast(thread_index() % lanes, parts.dtype)
    return reduction.across_lanes(for_range(first, parts, lanes * LOADS, combine, identity), lanes)


@operation
def write(reduction: Reduction, results: tuple[Array, ...], position: Position, state: State) -> None:
    reduction.store(results, (0, *position), state)


@functools.lru_cache(maxsize=256)
def build(reduction: Reduction, lanes: int, are_values: bool) -> Any:
    """`partials` has one (parts, batch, length) array for each member of the state, or else one of values."""

    @tc.jit(launch_bounds=THREADS, avoid_spills=True, cache=True)
    def merge(partials, results, gate):  # type: ignore[no-untyped-def]
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        if is_shut(gate):
            return
        position, is_writer = locate(results[0].shape, lanes)
        state = combine_parts(reduction, partials, position, lanes, are_values)
        if is_writer:
            write(reduction, results, position, state)

    return merge

"""Copy between two arrays of one shape, with any rank and strides."""

import functools
from typing import Any

import numba_tc as tc
from numba_tc import warp
from numba_tc.linalg.access import Position, load_element, store_element
from numba_tc.linalg.kernels.finish import THREADS, locate
from numba_tc.staged import Array, operation


@operation
def move(destination: Array, source: Array, position: Position) -> None:
    store_element(destination, position, load_element(source, position))


@functools.cache
def build() -> Any:
    @tc.jit(launch_bounds=THREADS, avoid_spills=True, cache=True)
    def copy(destination, source):  # type: ignore[no-untyped-def]
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        position, is_inside = locate(destination.shape, 1)
        if is_inside:
            move(destination, source, position)

    return copy

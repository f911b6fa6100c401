"""Workspace for products and reductions that are split among blocks, and the passes that complete them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import costs, packing
from numba_tc.linalg.kernels import clear, finish, merge
from numba_tc.linalg.problem import Problem
from numba_tc.linalg.relay import RUN_BYTES, Relay

_ELEMENTS_FOR_RUNS = 1 << 13
_MOST_PARTS_FOR_RUNS = {4: 32, 2: 8, 1: 0}
"""By a run's length. With more parts, or fewer elements, one element for each thread is quicker."""


def _finishing(parts: int, most_loads: int) -> tuple[int, int]:
    """The fewest threads, up to a warp, that load all parts of an element at once, and the loads of each.

    More threads would be slower. Each reads a sector of its own, and their blocks start early, so they
    crowd onto the few multiprocessors that the product leaves free.
    """
    lanes = min(1 << (ceil_div(parts, most_loads) - 1).bit_length(), 32)
    return lanes, next((loads for loads in (4, 8, 16) if lanes * loads >= parts), most_loads)


def _merging_lanes(parts: int, elements: int, gpu: Gpu) -> int:
    """How many threads share an element: more than one only while the GPU has some to spare."""
    spare = 2048 * gpu.multiprocessors // elements
    return 32 if parts > 128 and spare >= 32 else 4 if parts > 8 and spare >= 2 else 1


def _pass_seconds(parts: int, elements: int, nbytes: int, round_trips: int, gpu: Gpu) -> float:
    traffic = costs.memory_seconds((parts + 1) * elements * nbytes, gpu)
    return costs.LAUNCH_SECONDS + max(traffic, round_trips * costs.LATENCY_SECONDS)


def ways_to_split(size: int, unit: int, most: int) -> list[int]:
    """Numbers of parts, from 1 to about `most`, that leave no part empty if each is a multiple of `unit`."""
    units = ceil_div(max(size, 1), unit)
    wanted = [1 << power for power in range(max(1, min(most, units)).bit_length())]
    return without_empty_parts(units, wanted)


def without_empty_parts(length: int, wanted: Iterable[int]) -> list[int]:
    """Parts of equal length may cover it with fewer than are wanted, and no kernel takes an empty one."""
    return sorted({ceil_div(length, ceil_div(length, parts)) for parts in wanted})


def finish_cost(problem: Problem, parts: int, gpu: Gpu) -> float:
    elements = problem.batch * problem.m * problem.n
    round_trips = ceil_div(parts, math.prod(_finishing(parts, 32)))
    return _pass_seconds(parts, elements, problem.accumulator.nbytes, round_trips, gpu)


def record_finish(program: Program, problem: Problem, partials: Tensor) -> None:
    """Add up (parts, batch, m, n) partial products of any strides, and store their epilogue."""
    parts, elements, run = partials.shape[0], partials[0].size, 16 // partials.dtype.nbytes
    has_runs = partials.shape[3] % run == 0 and packing.run_alignment(partials, 3) == 16
    if elements < _ELEMENTS_FOR_RUNS or parts > _MOST_PARTS_FOR_RUNS[run] or not has_runs:
        run = 1
    lanes, loads = _finishing(parts, 32 if run == 1 else 16)
    kernel = finish.build(problem.epilogue, run, lanes, loads)
    blocks = ceil_div(elements // run * lanes, finish.THREADS)
    arguments = partials, problem.operands, problem.results, problem.gate
    program.launch(kernel, blocks, finish.THREADS, *arguments, overlap=True)


@contextmanager
def split_along_k(program: Program, problem: Problem, parts: int) -> Iterator[Problem]:
    """The problem for a kernel that splits K: several parts store (parts × batch, m, n) products.

    They lie in the order of the results, which the pass that adds them could otherwise only write slowly.
    """
    if parts == 1:
        yield problem
        return
    along_rows = problem.along_rows()
    products = program.temporary((parts, problem.batch, along_rows.m, along_rows.n), problem.accumulator)
    stacked = products.reshape((parts * problem.batch, along_rows.m, along_rows.n))
    assert stacked
    yield problem.storing(stacked if along_rows is problem else stacked.swapaxes(1, 2))
    record_finish(program, along_rows, products)


def cleared(program: Program, count: int, dtype: DType) -> Tensor:
    """Workspace that starts at zero."""
    array = program.temporary((count,), dtype)
    program.launch(clear.build(), ceil_div(count, clear.THREADS), clear.THREADS, array, overlap=True)
    return array


def relay(program: Program, blocks: int, warps: int, elements: int, dtype: DType) -> Relay:
    """For blocks whose tiles have so many accumulators."""
    run = RUN_BYTES // dtype.nbytes
    sums = program.temporary((blocks, warps, elements // (warps * 32 * run), 32, run), dtype)
    return Relay(sums, cleared(program, blocks * warps, dtypes.int32).reshape((blocks, warps)))


def partial_states(program: Program, problem: Problem, parts: int) -> tuple[Tensor, ...]:
    """What a kernel gives to `Reduction.store`: workspace for the states or, for one part, the results."""
    assert problem.reduction
    if parts == 1:
        return problem.results
    shape = (parts, *problem.results[0].shape)
    return tuple(program.temporary(shape, dtype) for dtype in problem.reduction.state_dtypes)


def merge_cost(problem: Problem, parts: int, gpu: Gpu) -> float:
    assert problem.reduction
    if parts == 1:
        return 0.0
    elements = problem.results[0].size
    round_trips = ceil_div(parts, _merging_lanes(parts, elements, gpu) * merge.LOADS)
    nbytes = sum(dtype.nbytes for dtype in problem.reduction.state_dtypes)
    return _pass_seconds(parts, elements, nbytes, round_trips, gpu)


def record_merge(
    program: Program, problem: Problem, partials: tuple[Tensor, ...], are_values: bool = False
) -> None:
    """Combine what `partial_states` gave into the results. With `are_values`, reduce one array of values."""
    assert problem.reduction
    if partials is not problem.results:
        elements = problem.results[0].size
        lanes = _merging_lanes(partials[0].shape[0], elements, program.gpu)
        kernel = merge.build(problem.reduction, lanes, are_values)
        blocks = ceil_div(elements * lanes, finish.THREADS)
        program.launch(kernel, blocks, finish.THREADS, partials, problem.results, problem.gate, overlap=True)

"""How long the Hopper kernel takes. The constants are fitted to timings on an H100."""

from __future__ import annotations

import math

from numba_tc._isa import dtypes, wgmma
from numba_tc._runtime.gpu import Gpu
from numba_tc.linalg import costs
from numba_tc.linalg.costs import ceil_div
from numba_tc.linalg.kernels.hopper import Design
from numba_tc.linalg.outputs import Output
from numba_tc.linalg.problem import Problem


def _cycles_for_an_element(output: Output) -> float:
    """What a lane spends on one element of the epilogue."""
    epilogue = output.epilogue
    ending = 5 if output.reduction else 3 if output.uses_tma else 12
    return ending + len(epilogue.operands) + (20 if epilogue.function else 0)


def seconds(design: Design, problem: Problem, parts: int, gpu: Gpu) -> float:
    (m, n, k), (down, across) = design.schedule.tile, design.schedule.cluster
    rows, columns, steps = design.schedule.counts(problem)
    slots = gpu.clusters(down * across)
    if design.schedule.reduces:
        jobs, tiles = problem.batch * rows * parts, ceil_div(columns, parts)
    else:
        jobs, tiles, steps = problem.batch * rows * columns * parts, 1, ceil_div(steps, parts)
    step_bytes = k * design.dtypes[0].nbytes
    instructions = step_bytes // wgmma.K_BYTES * (design.pieces + 1) // 2 * m // 64
    waiting = (1.08 if design.consumers > 1 else 1.5) if design.promote else 1  # for partial sums to be added
    waiting *= 1.3 if design.stages < 3 and design.pieces == 1 else 1  # a step of pieces hides the next load
    multiplying = instructions * max(n / 2, 16 + n / 4) * waiting
    if design.dtypes[0] is dtypes.float64:
        multiplying = m * n * k / 128 * 0.9
    loading = step_bytes * (m / across + n / down) * min(jobs / slots, 1) / 48
    loop = steps * (max(multiplying, loading) + 0.1 * loading)
    ending = 400 + m * n / 128 * _cycles_for_an_element(design.output)
    in_turn = math.ceil(jobs / slots) * tiles
    if design.take_turns:
        cycles = in_turn * max(loop * 1.03, (loop + 2 * ending) / 2) + ending
    else:
        cycles = in_turn * (loop + ending)
    working = cycles / costs.CYCLES_PER_SECOND
    return costs.LAUNCH_SECONDS + max(working, costs.traffic_seconds(problem, gpu)) + 0.05 * working

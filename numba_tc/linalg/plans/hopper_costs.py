"""How long the Hopper kernel takes, in cycles of one multiprocessor.

The constants are fitted to some 770 timings of 130 problems on an H100. Its median error is 4%.
"""

from __future__ import annotations

import math

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes, wgmma
from numba_tc.linalg import costs
from numba_tc.linalg.epilogue import Kind
from numba_tc.linalg.kernels.hopper import Design
from numba_tc.linalg.plans.tensor_cores import Product
from numba_tc.tile.shared_tiles import panel_width

_START = 3000
_LATENCY_OF_L2, _LATENCY_OF_MEMORY = 650, 2000
_PADDING_LINE = 8
_RECEIVED_LINE = 1.7
_REQUESTED_LINE_OF_A, _REQUESTED_LINE_OF_B = 0.68, 0.42
_STRADDLING_LINE, _SHORT_LINE = 1.33, 1.0
_PAUSES, _PAUSES_WHEN_PROMOTING = {1: 1.04, 2: 1, 3: 1}, {1: 1.5, 2: 1.1, 3: 1.07}
_SHARE_OF_LOADING_THAT_IS_CONTENTION = 0.62
_SLOWER_CLOCK_UNDER_LOAD = 0.035
_SHARE_OF_AN_EPILOGUE_THAT_SLOWS_THE_PRODUCT = 0.6


def _overlapped(*durations: float) -> float:
    """Things that overlap take longer than the longest, the more so the closer they are."""
    return sum(duration**8 for duration in durations) ** (1 / 8)


def _multiplying(design: Design) -> float:
    """One step on the tensor cores."""
    m, n, k = design.schedule.tile
    if design.dtypes[2] is dtypes.float64:
        return (0.78 * m * n + 900 + 2 * n) * k / 128
    products = k * design.dtypes[0].nbytes // wgmma.K_BYTES * (design.pieces + 1) // 2 * m // wgmma.M
    # The other consumers fill the pauses in which one waits, or adds up its partial sums.
    pauses = (_PAUSES_WHEN_PROMOTING if design.promote else _PAUSES)[design.consumers]
    reading = 1.15 * (wgmma.M + n) * wgmma.K_BYTES / 128  # of shared memory, which limits narrow tiles
    return products * max(n / 2, reading) * pauses


def _loading(product: Product, design: Design) -> float:
    """One step's copies. TMA goes by lines of up to 128 bytes, however short or badly placed they are."""
    k, (down, across) = design.schedule.tile[2], design.schedule.cluster
    m, n, size = design.loaded_rows, design.loaded_columns, product.dtypes[0].nbytes
    sides = (m, across, _REQUESTED_LINE_OF_A), (n, down, _REQUESTED_LINE_OF_B)
    cycles = _RECEIVED_LINE * (m + n) * k * size / 128
    for (side, sharers, line), has_k_contiguous, straddles in zip(
        sides, product.have_k_contiguous, product.straddle_lines
    ):
        width = panel_width((k if has_k_contiguous else side) * size)
        line += _STRADDLING_LINE * straddles + _SHORT_LINE * (width < 128)
        cycles += line * side * k * size / width / sharers
    return cycles


def _ending(design: Design) -> float:
    """One tile's epilogue, from what a lane spends on an element."""
    (m, n, _), output = design.schedule.tile, design.output
    if output.reduction:
        each = sum(12.0 if name == "logsumexp" else 6 for name in output.reduction.operations)
        each += 192 / m  # a column's operands are loaded once for all of a thread's rows
    else:
        each = 0 if output.route.uses_tma else 13
    each += 4.8 * sum(dtype.nbytes for dtype in output.stored)
    matrices = sum(operand.kind is Kind.MATRIX for operand in output.epilogue.operands)
    each += (2 if design.take_turns else 9) * matrices
    if output.epilogue.function:
        is_short_of_registers = output.warp_shape[0] * output.warp_shape[1] > 96 * 32
        each += 29 if is_short_of_registers else 17
    return 100 + m * n / 128 * each


def seconds(design: Design, product: Product, parts: int) -> float:
    problem, gpu, schedule = product.problem, product.gpu, design.schedule
    (jobs, tiles, steps), blocks = schedule.division(problem, parts), math.prod(schedule.cluster)
    waves = ceil_div(jobs, gpu.clusters(blocks))
    busy = jobs * blocks / (waves * gpu.multiprocessors)

    multiplying = _multiplying(design)
    loading = _loading(product, design) * (1 - _SHARE_OF_LOADING_THAT_IS_CONTENTION * (1 - busy))
    latency = _LATENCY_OF_MEMORY if min(problem.m, problem.n) <= 256 else _LATENCY_OF_L2
    # TMA is slow on lines outside a factor. They count where the tile that has them sets the pace.
    sides = zip(
        (problem.m, problem.b.shape[2]), (design.loaded_rows, schedule.tile[1]), product.have_k_contiguous
    )
    padding = _PADDING_LINE * sum(
        -size % side for size, side, is_line in sides if is_line and (waves == 1 or size < side)
    )
    step = _overlapped(multiplying, loading, latency / (design.stages - 1) / design.pieces, padding)
    loop = steps * (step + _SLOWER_CLOCK_UNDER_LOAD * busy * (multiplying + 2 * loading))
    rows_past_k = 0 if product.have_k_contiguous[1] else -problem.k % schedule.tile[2]
    loop += 2 * _PADDING_LINE * rows_past_k
    ending = _ending(design)
    if design.take_turns:
        slowed = loop + _SHARE_OF_AN_EPILOGUE_THAT_SLOWS_THE_PRODUCT * ending
        cycles = waves * tiles * _overlapped(slowed, (loop + 2 * ending) / design.consumers) + ending
    else:
        cycles = waves * tiles * (loop + ending)
    working = (cycles + 2 * loading) / costs.CYCLES_PER_SECOND
    traffic = (1.05 + 0.12 * (1 - busy)) * product.traffic_seconds  # idle multiprocessors fetch nothing
    return _START / costs.CYCLES_PER_SECOND + _overlapped(working, traffic)

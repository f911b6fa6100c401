"""How long the Hopper kernel takes, in cycles of one multiprocessor."""

from __future__ import annotations

import math
from dataclasses import dataclass

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes, wgmma
from numba_tc.linalg import costs
from numba_tc.linalg.epilogue import Kind
from numba_tc.linalg.kernels.hopper import WARPGROUP, Design
from numba_tc.linalg.plans.tensor_cores import Product
from numba_tc.tile.shared_tiles import panel_width

_LINE_BYTES = 128
"""Of L2 and of TMA, and what shared memory gives in a cycle."""
_FAR_BEYOND_L2 = 5.5
"""With factors so many times its size, blocks drift apart and miss what their neighbours loaded."""
_WAVES_IN_STEP = 12
"""Over more waves, blocks with no cluster lose as much as soon as the factors are larger than L2."""


@dataclass(frozen=True)
class Constants:
    """`python -m benchmarks.calibration` fits them. These are from timings of 370 cases on an H100.

    The median error is 3%, and the choice takes 1% longer than the best that was timed, on average.
    Few cases show the losses to loads from memory, rereading, split lines and streaming, so those alone
    set them. The constants of reductions are from 25 cases of their own.
    """

    start: float = 1730
    start_of_a_cluster: float = 639
    completion: float = 0.886
    """A factor on the estimate for the pass that adds up parts."""
    # Factors on a step's time in the tensor cores. Other consumers fill the pauses in which one waits.
    lone_consumer: float = 1.01
    one_promoting: float = 1.5
    two_promoting: float = 1.1
    three_promoting: float = 1.05
    # float64: for each 128 of K, and then for a step
    float64_element: float = 0.868
    float64_row: float = 1.08
    widened_line: float = 0.673
    float64_step: float = 99.4
    float64_lone_consumer: float = 1.42
    # TMA's loads, for each line
    received_line: float = 1.54
    requested_line_of_a: float = 0.837
    requested_line_of_b: float = 0.516
    straddling_line: float = 0.77
    misplaced_line: float = 0.464
    short_line: float = 0.501
    padding_line: float = 6.54
    latency_of_l2: float = 632
    latency_of_memory: float = 2510
    end_of_a_reducing_job: float = 243
    relay: float = 1430
    relayed_byte: float = 0.0958
    # The epilogue, for each of a thread's elements
    stored_byte: float = 4.25
    store_by_threads: float = 6.23
    partial_sectors: float = 11.1
    short_store: float = 2.14
    matrix_operand: float = 4.05
    matrix_operand_in_turns: float = 1.28
    function: float = 13.2
    function_short_of_registers: float = 15.6
    reduction: float = 4.07
    index_reduction: float = 6.09
    logsumexp: float = 14.0
    reduced_column: float = 111
    tile: float = 265
    # Shares
    of_loading_that_is_contention: float = 0.658
    of_the_clock_lost_to_loads: float = 0.0926
    of_the_clock_lost_to_loads_from_memory: float = 0.3
    of_the_clock_lost_to_shared_memory: float = 0.00785
    of_unshared_loads_behind_stores_by_threads: float = 0.102
    of_an_epilogue_that_slows_the_product: float = 0.635
    of_deferred_stores_that_slow_the_product: float = 0.478
    of_streamed_loads_that_stall: float = 0.3
    of_traffic_beyond_the_least: float = 0.0176
    of_traffic_lost_to_operands: float = 0.0888
    of_traffic_lost_to_float64: float = 0.134
    of_traffic_lost_to_few_stages: float = 0.494
    of_traffic_lost_to_idle_multiprocessors: float = 0.229
    of_rereading_that_misses_l2: float = 0.07
    of_traffic_lost_to_split_lines: float = 0.15


FITTED = Constants()


def _overlapped(*durations: float) -> float:
    """Things that overlap take longer than the longest, the more so the closer they are."""
    return sum(duration**8 for duration in durations) ** (1 / 8)


def _wgmmas(design: Design) -> int:
    """In one step."""
    m, _, k = design.schedule.tile
    return k * design.dtypes[0].nbytes // wgmma.K_BYTES * (design.pieces + 1) // 2 * m // wgmma.M


def _reading(design: Design) -> float:
    """What one step's wgmmas take from shared memory, which limits narrow tiles."""
    return _wgmmas(design) * (wgmma.M + design.schedule.tile[1]) * wgmma.K_BYTES / _LINE_BYTES


def _multiplying(product: Product, design: Design, fitted: Constants) -> float:
    """One step on the tensor cores."""
    m, n, k = design.schedule.tile
    if product.is_in_float64:
        pauses = fitted.float64_lone_consumer if design.consumers == 1 else 1
        parts = 1 + product.is_complex
        cycles = parts**2 * m * (fitted.float64_element * n + fitted.float64_row)
        if dtypes.part_of(design.dtypes[0]) is dtypes.float32:  # each warp widens its rows and all columns
            cycles += fitted.widened_line * parts * (m + 4 * design.consumers * n)
        return pauses * (cycles * k / 128 + fitted.float64_step)
    if design.promote:
        pauses = (fitted.one_promoting, fitted.two_promoting, fitted.three_promoting)[design.consumers - 1]
    else:
        pauses = fitted.lone_consumer if design.consumers == 1 else 1
    return max(_wgmmas(design) * n / 2, _reading(design)) * pauses


def _loading(product: Product, design: Design, fitted: Constants, share_of_a: float = 1) -> float:
    """One step's copies. TMA goes by lines, however short or badly placed they are."""
    (_, multiplied, k), (down, across) = design.schedule.tile, design.schedule.cluster
    m, n, size = design.loaded_rows, design.loaded_columns, product.dtypes[0].nbytes
    line_of_b = fitted.requested_line_of_b + fitted.misplaced_line * (multiplied < n)
    sides = (m, across, fitted.requested_line_of_a, share_of_a), (n, down, line_of_b, 1.0)
    cycles = 0.0
    for (side, sharers, line, share), has_k_contiguous, straddles in zip(
        sides, product.have_k_contiguous, product.straddle_lines
    ):
        width = panel_width((k if has_k_contiguous else side) * size)
        line += fitted.straddling_line * straddles + fitted.short_line * (width < _LINE_BYTES)
        cycles += share * side * k * size * (fitted.received_line / _LINE_BYTES + line / width / sharers)
    return cycles


def _computing(design: Design, fitted: Constants) -> float:
    """What a thread spends on an element before it stores it."""
    output, each = design.output, 0.0
    if output.reduction:
        dearer = {"logsumexp": fitted.logsumexp} | dict.fromkeys(("argmin", "argmax"), fitted.index_reduction)
        each += sum(dearer.get(name, fitted.reduction) for name in output.reduction.operations)
        each += fitted.reduced_column / design.schedule.tile[0]  # loaded once for all of a thread's rows
    matrices = sum(operand.kind is Kind.MATRIX for operand in output.epilogue.operands)
    each += (fitted.matrix_operand_in_turns if design.take_turns else fitted.matrix_operand) * matrices
    if output.epilogue.function:
        is_short_of_registers = math.prod(output.warp_shape) > 96 * 32
        each += fitted.function_short_of_registers if is_short_of_registers else fitted.function
    return each


def _storing(design: Design, fitted: Constants) -> tuple[float, float]:
    """What a thread spends on storing an element, and the share of that which the next product hides."""
    output, route = design.output, design.output.route
    if not output.stored:
        return 0, 0
    nbytes = sum(dtype.nbytes for dtype in output.stored)
    shortness = max(_LINE_BYTES / (output.strip[route.order == "row"] * nbytes), 0.5)
    if route.uses_tma:
        repeats = len(output.lefts) * output.strip[1] / output.warp_shape[1]
        each = repeats * (fitted.stored_byte * nbytes + fitted.short_store * shortness)
    else:
        each = fitted.stored_byte * nbytes + fitted.store_by_threads + fitted.partial_sectors * shortness
    later = (route.deferred + route.buffers * route.uses_tma) / output.strips
    return each, later * (1 - fitted.of_deferred_stores_that_slow_the_product)


def _drifts(design: Design, product: Product, waves: float) -> bool:
    """Whether blocks that stay would load from memory what they could have shared in L2."""
    if product.is_in_float64:  # its long steps hide all but a per cent or two of that
        return False
    is_loose = design.schedule.cluster == (1, 1) and waves > _WAVES_IN_STEP
    return product.factor_bytes > (1 if is_loose else _FAR_BEYOND_L2) * product.gpu.l2_bytes


def _loop(
    design: Design, product: Product, tiles: int, steps: int, busy: float, drifts: bool, fitted: Constants
) -> float:
    """One tile's product, in a job of so many tiles."""
    problem, schedule = product.problem, design.schedule
    multiplying = _multiplying(product, design, fitted)
    # If each stage always gets the same step, a is loaded only until all of them are full.
    share_of_a = 1 if design.stages % steps else min(design.stages / (tiles * steps), 1)
    loading = _loading(product, design, fitted, share_of_a)
    loading *= 1 - fitted.of_loading_that_is_contention * (1 - busy)
    is_skinny = min(problem.m, problem.n) <= 256
    latency = fitted.latency_of_memory if is_skinny else fitted.latency_of_l2
    # TMA is slow on lines outside a factor, which only a tile that is larger than it has many of.
    sides = zip(
        (problem.m, problem.b.shape[2]), (design.loaded_rows, schedule.tile[1]), product.have_k_contiguous
    )
    padding = fitted.padding_line * sum(max(side - size, 0) for size, side, is_line in sides if is_line)
    step = _overlapped(multiplying, loading, latency / (design.stages - 1) / design.pieces, padding)
    reading = 0 if product.is_in_float64 else _reading(design)
    lost = fitted.of_the_clock_lost_to_shared_memory * reading + fitted.of_the_clock_lost_to_loads * loading
    if design.output.stored and not design.output.route.uses_tma and schedule.cluster == (1, 1):
        lost += fitted.of_unshared_loads_behind_stores_by_threads * loading
    if drifts and not is_skinny:
        lost += fitted.of_the_clock_lost_to_loads_from_memory * loading
    step += busy * lost
    rows_past_k = 0 if product.have_k_contiguous[1] else -problem.k % schedule.tile[2]
    return steps * step + 2 * fitted.padding_line * rows_past_k


def _streaming(design: Design, product: Product, waves: float, steps: int, fitted: Constants) -> float:
    """Passing sums on, and missing in L2 what neighbours that are further along K have loaded."""
    nbytes = math.prod(design.schedule.tile[:2]) * design.dtypes[2].nbytes
    stalls = fitted.of_streamed_loads_that_stall * min(waves % 1, 0.5) * _loading(product, design, fitted)
    return fitted.relay + fitted.relayed_byte * nbytes + steps * stalls


def _traffic(design: Design, product: Product, steps: int, busy: float, fitted: Constants) -> float:
    """The seconds that memory needs, if a tile has so many steps."""
    schedule, output, m, n = design.schedule, design.output, product.problem.m, product.problem.n
    rows, columns, steps_in_k = schedule.counts(product.problem)
    excess = fitted.of_traffic_beyond_the_least + fitted.of_traffic_lost_to_idle_multiprocessors * (1 - busy)
    if any(operand.kind is Kind.MATRIX for operand in output.epilogue.operands):
        is_starved = design.stages < steps or not output.prefetched
        excess += fitted.of_traffic_lost_to_operands + fitted.of_traffic_lost_to_few_stages * is_starved
    if steps < steps_in_k:  # clusters that load the same lines drift apart along a long K
        excess += fitted.of_rereading_that_misses_l2 * (m * (columns - 1) + n * (rows - 1)) / (m + n)
    width = schedule.tile[1] * schedule.cluster[1] * product.dtypes[1].nbytes
    if not product.have_k_contiguous[1] and width % _LINE_BYTES and columns > 1:  # two clusters share a line
        excess += fitted.of_traffic_lost_to_split_lines * _LINE_BYTES / width * n / (m + n)
    excess += fitted.of_traffic_lost_to_float64 * product.is_in_float64
    return (1 + excess) * product.traffic_seconds


def seconds(design: Design, product: Product, parts: int, stays: bool, fitted: Constants) -> float:
    """`stays` tells whether a block takes one job after another, or a new block takes each."""
    gpu, schedule = product.gpu, design.schedule
    (jobs, tiles, steps), blocks = schedule.division(product.problem, parts), math.prod(schedule.cluster)
    waves = jobs / gpu.clusters(blocks) if schedule.stream_k else ceil_div(jobs, gpu.clusters(blocks))
    busy = jobs * blocks / (waves * gpu.multiprocessors)

    loop = _loop(design, product, tiles, steps, busy, stays and _drifts(design, product, waves), fitted)
    storing, hidden_share = _storing(design, fitted)
    elements = math.prod(schedule.tile[:2]) / WARPGROUP
    ending = fitted.tile + elements * (_computing(design, fitted) + storing)
    if design.take_turns:
        slowed = loop + fitted.of_an_epilogue_that_slows_the_product * ending
        cycles = waves * tiles * _overlapped(slowed, (loop + 2 * ending) / design.consumers) + ending
    else:
        hidden = elements * storing * hidden_share
        cycles = waves * tiles * _overlapped(loop + ending - hidden, ending) + hidden
    cycles += waves * fitted.end_of_a_reducing_job * schedule.reduces
    if schedule.stream_k:
        cycles += _streaming(design, product, waves, steps, fitted)
    working = (cycles + 2 * _loading(product, design, fitted)) / costs.CYCLES_PER_SECOND
    start = fitted.start + fitted.start_of_a_cluster * (blocks > 1)
    passes = product.packing_seconds + fitted.completion * product.completion_cost(parts)
    traffic = _traffic(design, product, steps, busy, fitted)
    return passes + start / costs.CYCLES_PER_SECOND + _overlapped(working, traffic)

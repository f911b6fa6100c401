"""Products with up to four rows or columns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from numba_tc._integers import ceil_div, round_up
from numba_tc._isa.dtypes import tfloat32
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc.linalg import costs, packing, partials
from numba_tc.linalg.kernels import vector
from numba_tc.linalg.problem import Factor, Problem, fast_axis

_MOST_COLUMNS = 4
_MOST_SUM_BYTES = 128
_RESIDENT_BLOCKS = 4
_LONGEST_CHAIN = 256
"""The steps that one thread may add up in turn before rounding errors show."""


@dataclass(frozen=True)
class Vector:
    team: int
    """How many threads of a block share the K of a row."""
    parts: int = 1
    """How many blocks do."""

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        problem = _upright(problem)
        sweep, blocks = self._sweep(problem), self._blocks(problem)
        steps = self._share(problem) // sweep.step
        waves = max(1, blocks / (_RESIDENT_BLOCKS * gpu.multiprocessors))
        waiting = waves * (steps + 1) * 1.5 * costs.LATENCY_SECONDS
        rate = costs.multiply_adds_per_cycle(problem, gpu) * costs.CYCLES_PER_SECOND
        work = steps * sweep.step * sweep.rows * (sweep.b.lines + 2)
        arithmetic = ceil_div(blocks, gpu.multiprocessors) * work / rate
        adjacent = sweep.spacing if sweep.a.runs_down else sweep.team
        line_bytes = problem.a.dtype.nbytes * (problem.m if sweep.a.runs_down else problem.k)
        piece_bytes = adjacent * sweep.a.run * problem.a.dtype.nbytes
        scatter = 1.0 if piece_bytes >= min(128, line_bytes) else max(1.2, 32 / piece_bytes)
        traffic = scatter * (0.95 + 0.05 * problem.n) * costs.traffic_seconds(problem, gpu)
        last_blocks = 0.8 * steps * costs.LATENCY_SECONDS  # which are too few to keep memory busy
        seconds = costs.LAUNCH_SECONDS / 2 + max(waiting, arithmetic, traffic) + last_blocks
        return seconds + (partials.finish_cost(problem, self.parts, gpu) if self.parts > 1 else 0)

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        problem = _upright(problem)
        with partials.split_along_k(program, problem, self.parts) as part:
            a, b = part.factors
            kernel = vector.build(self._sweep(part), part.epilogue)
            arguments = a.tensor, b.tensor, (a.operands, b.operands), part.operands, part.results
            program.launch(
                kernel, self._blocks(part), vector.THREADS, *arguments, self._share(part), overlap=True
            )

    def _sweep(self, problem: Problem) -> vector.Sweep:
        a, b = (replace(item, dtype=tfloat32) if problem.rounds_to_tf32 else item for item in problem.factors)
        columns, runs_down = 1 << (problem.n - 1).bit_length(), fast_axis(a.tensor) == 1
        most_rows = _MOST_SUM_BYTES // (columns * problem.accumulator.nbytes)
        if runs_down:
            rows = run = _longest_run(a, 1, most_rows)
            depth, groups = 1, 8
        else:
            rows, run = min(4 if problem.m >= 4 else 1, most_rows), _longest_run(a, 2, 32 // columns)
            depth, groups = run, max(1, (4 if run > 1 else 8) // rows)
        b_runs_down = columns > 1 and fast_axis(b.tensor) == 1
        b_run = _longest_run(b, 1, columns) if b_runs_down else _longest_run(b, 2, depth)
        sides = (
            vector.Side(rows, runs_down, run, a.dtype, a.step),
            vector.Side(columns, b_runs_down, b_run, b.dtype, b.step),
        )
        return vector.Sweep(*sides, self.team, depth, groups, problem.accumulator)

    def _share(self, problem: Problem) -> int:
        return round_up(ceil_div(problem.k, self.parts), self._sweep(problem).step)

    def _blocks(self, problem: Problem) -> int:
        return self.parts * problem.batch * ceil_div(problem.m, self._sweep(problem).rows)


def _upright(problem: Problem) -> Problem:
    return problem if problem.n <= problem.m else problem.transposed()


def _longest_run(factor: Factor, axis: int, most: int) -> int:
    """How many elements along an axis one load can take, with none left over at its end."""
    aligned = packing.run_alignment(factor.tensor, axis) // factor.tensor.dtype.nbytes
    return math.gcd(max(aligned, 1), factor.tensor.shape[axis], most)


def candidates(problem: Problem, gpu: Gpu) -> Iterator[Vector]:
    problem = _upright(problem)
    if problem.reduction or problem.n > _MOST_COLUMNS:
        return
    for team in (1, 8, 32, 256):
        step = Vector(team)._sweep(problem).step
        fewest = ceil_div(problem.k, step * _LONGEST_CHAIN)
        room = 2 * _RESIDENT_BLOCKS * gpu.multiprocessors // Vector(team)._blocks(problem)
        ways = partials.ways_to_split(problem.k, step, max(room, 2 * fewest - 1))
        yield from (Vector(team, parts) for parts in ways if parts >= fewest)

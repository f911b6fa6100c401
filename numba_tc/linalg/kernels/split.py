"""Write float32 and complex factors as real ones of a type that the tensor cores multiply.

A complex axis doubles, in turns of 8 real and 8 imaginary parts, and `b` doubles along both of its axes:

    (re a   im a)  @  (  re b   im b )  =  (re ab   im ab)
                      ( -im b   re b )

K then goes in turns through the pieces of those real numbers. `survey` explains the fast and the wide way.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import staged, warp
from numba_tc.linalg import access
from numba_tc.linalg.kernels import survey, sweep
from numba_tc.linalg.kernels.survey import BINADE, HAS_LOSSY, HEAVIEST, Findings
from numba_tc.linalg.kernels.sweep import RUN, Reader, Runs, Source, Task
from numba_tc.staged import Array, DType, Scalar, Static, Value, cast, int32, operation, select, uint32


@dataclass(frozen=True)
class Cut(Static):
    """How one factor is written. Its array is in the order of its source."""

    reader: Reader
    turns: tuple[int, ...]
    """Which piece each turn along K holds; 0 is the largest."""
    depth: int
    """Of a turn."""
    is_b: bool

    def _real_runs(self, run: Sequence[tuple[Value, ...]], line: Value, k: Value) -> Iterator[Any]:
        """The line, the k and the numbers of each real run that stands for a run of elements."""
        if self.reader.dtype.kind != "complex":
            yield line, k, [real for (real,) in run]
            return
        (real, imaginary), k = zip(*run), _doubled(k)
        line = _doubled(line) if self.is_b else line
        yield line, k, real
        yield line, k + RUN, [-x for x in imaginary] if self.is_b else imaginary
        if self.is_b:
            yield line + RUN, k, imaginary
            yield line + RUN, k + RUN, real

    def write(self, array: Array, task: Task, runs: Runs, k: Value) -> None:
        reader, array = self.reader, sweep.with_contiguous_rows(array)
        lines = cast(reader.oriented(*array.shape[1:])[0], int32)
        for index, run in enumerate(runs):
            line_step, k_step = reader.oriented(index, 0)
            for line, at, numbers in self._real_runs(run, task.line + line_step, k + k_step):
                pieces = _pieces(numbers, array.dtype, max(self.turns) + 1)
                first = at // self.depth * (self.depth * len(self.turns)) + at % self.depth
                with staged.when(line < lines):
                    for turn, piece in enumerate(self.turns):
                        position = task.matrix, *reader.oriented(line, first + turn * self.depth)
                        access.store_run(array.address(position, "global"), "global", pieces[piece])


def _doubled(index: Value) -> Value:
    return index + index // RUN * RUN


def _pieces(numbers: Sequence[Value], dtype: DType, count: int) -> list[Sequence[Value]]:
    """Each is the nearest to what those before it leave, and the subtractions are exact."""
    pieces: list[Sequence[Value]] = [staged.cast_all(numbers, dtype)]
    while len(pieces) < count:
        numbers = [number - cast(piece, staged.float32) for number, piece in zip(numbers, pieces[-1])]
        pieces.append(staged.cast_all(numbers, dtype))
    return pieces


def _power_of_two(exponent: Value) -> Value:
    return staged.bitcast((exponent + 127) * BINADE, staged.float32)


def _write_scales(reader: Reader, source: Source, task: Task, scales: Array, halves: Sequence[Value]) -> None:
    """Of lines that were multiplied by 4 to the power of `halves`."""
    is_first = (task.patch == 0) & (reader.oriented(warp.lane() // 8, warp.lane() % 8)[1] == 0)
    with staged.when(is_first):
        for step, half in zip(reader.steps, halves):
            is_inside = task.line + step < reader.line_count(source)
            index = reader.line_index(source, task, step)
            access.store_element(scales, (index,), _power_of_two(-half), is_inside)


def _cut_fast(cut: Cut, source: Source, array: Array, findings: Findings, number: Value) -> tuple[Any, ...]:
    reader = cut.reader
    task = reader.task(source, number)
    maxima = [
        access.load_element(findings.maxima, (reader.line_index(source, task, i),)) for i in reader.steps
    ]
    # A scale is applied in two equal steps, since the whole of it may be beyond float32.
    halves = [(127 + 14 - cast(maximum // BINADE, int32)) // 2 for maximum in maxima]
    _write_scales(reader, source, task, findings.scales, halves)
    roots = [_power_of_two(half) for half in halves]

    def visit(runs: Runs, k: Value, state: Any) -> Any:
        scaled = [
            [tuple(x * root * root for x in element) for element, root in zip(run, _spread(reader, roots, i))]
            for i, run in enumerate(runs)
        ]
        cut.write(array, task, scaled, k)
        weights, has_lossy = list(state[0]), state[1]
        for step, lines in enumerate(zip(reader.by_line(runs), reader.by_line(scaled))):
            for original, x in zip(*lines):
                size = staged.bitcast(survey.magnitude(x), staged.float32)
                is_lossy = (size < survey.LOSSY) & (original != 0.0)
                weight = select(is_lossy, 1 + survey.LOSSY_WEIGHT, cast(size < survey.SMALL, uint32))
                weights[step], has_lossy = weights[step] + weight, has_lossy | is_lossy
        return tuple(weights), has_lossy

    start = (cast(0, uint32),) * len(maxima), cast(False, staged.boolean)
    weights, has_lossy = reader.sweep(source, task, visit, start, is_backward=True)
    # A line of zeros has exact products, whatever it meets.
    weights = tuple(select(maximum == 0, 0, weight) for maximum, weight in zip(maxima, weights))
    return (
        reader.totals(source, task, weights, operator.add),
        sweep.across_lanes(cast(has_lossy, uint32), operator.or_),
    )


def _spread(reader: Reader, by_line: Sequence[Value], run: int) -> Sequence[Value]:
    """For each element of a run, the value of its line."""
    return [by_line[run]] * RUN if reader.is_k_contiguous else by_line


@operation(scope="warp")
def cut_fast(
    a: Cut, b: Cut, sources: Any, arrays: Any, findings: Findings, number: Scalar
) -> tuple[Any, ...]:
    def on(factor: int, own: Value) -> tuple[Any, ...]:
        return cast(factor, int32), *_cut_fast((a, b)[factor], sources[factor], arrays[factor], findings, own)

    return sweep.on_either(sources, number, on, is_backward=True)  # What the survey read last is still in L2.


@operation(scope="warp")
def heaviest_in_warp(weight: Value) -> Value:
    return sweep.across_lanes(cast(weight, uint32), staged.larger)


@operation(scope="warp")
def cut_evenly(
    a: Cut, b: Cut, sources: Any, arrays: Any, findings: Findings | tuple[()], number: Scalar
) -> None:
    """With one scale for all of a factor or, without findings, with none."""

    def on(factor: int, own: Value) -> None:
        cut, source = (a, b)[factor], sources[factor]
        task = cut.reader.task(source, own)
        if findings:
            lift = survey.lifts(findings)[factor]
            _write_scales(cut.reader, source, task, findings.scales, [lift // 2] * RUN)

        def visit(runs: Runs, k: Value, _: None) -> None:
            if findings:
                runs = [[tuple(x * _power_of_two(lift) for x in element) for element in run] for run in runs]
            cut.write(arrays[factor], task, runs, k)

        cut.reader.sweep(source, task, visit, None, is_backward=True)

    sweep.on_either(sources, number, on, is_backward=True)


@functools.lru_cache(maxsize=256)
def build_fast(a: Cut, b: Cut) -> Any:
    @tc.jit(launch_bounds=sweep.THREADS, avoid_spills=True, cache=True)
    def split_fast(sources: Any, arrays: Any, findings: Any, limits: Any) -> None:
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        number, count, _ = sweep.tasks(sources)
        if number < count and survey.may_be_fast(findings, limits):
            factor, weights, has_lossy = cut_fast(a, b, sources, arrays, findings, number)
            heaviest = np.uint32(0)
            for line, weight in weights:
                if weight:  # The last warp to add to a line's weight sees the whole of it.
                    heaviest = max(
                        heaviest, np.uint32(cuda.atomic.add(findings.weights, line, weight) + weight)
                    )
            in_warp = heaviest_in_warp(heaviest)
            if warp.lane() == 0:
                cuda.atomic.max(findings.facts, (factor, HEAVIEST), in_warp)
                if has_lossy:
                    cuda.atomic.max(findings.facts, (factor, HAS_LOSSY), has_lossy)

    return split_fast


@functools.lru_cache(maxsize=256)
def build_wide(a: Cut, b: Cut) -> Any:
    """It seldom has work, so its grid is small and each warp takes many tasks."""

    @tc.jit(launch_bounds=sweep.THREADS, avoid_spills=True, cache=True)
    def split_wide(sources: Any, arrays: Any, findings: Any, limits: Any) -> None:
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        if survey.decide(findings, limits):
            start, stop, step = sweep.tasks(sources)
            for number in range(start, stop, step):
                cut_evenly(a, b, sources, arrays, findings, number)

    return split_wide


@functools.lru_cache(maxsize=256)
def build_plain(a: Cut, b: Cut) -> Any:
    """For complex numbers whose parts the tensor cores take whole."""

    @tc.jit(launch_bounds=sweep.THREADS, avoid_spills=True, cache=True)
    def split_parts(sources: Any, arrays: Any) -> None:
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        number, count, _ = sweep.tasks(sources)
        if number < count:
            cut_evenly(a, b, sources, arrays, (), number)

    return split_parts

"""What splitting has to know about two factors, and how that decides among its three ways.

The fast way scales each line so that its largest number is between 2¹³ and 2¹⁵, and writes each number as the
sum of two float16. That errs by at most 2⁻²³ of the number, except that one below `LOSSY` errs by up to 2⁻²⁵,
and so a product with it by up to 2⁻¹⁰. Random data has a few such numbers in most lines. They do no harm if,
for each of them, the dot product has `LOSSY_WEIGHT` terms in which neither number is below `SMALL`: those add
2¹³ to `abs(a) @ abs(b)`, which is 2²³ times the error. So a line's weight is its count of small numbers plus
`LOSSY_WEIGHT` for each lossy one, and the fast way is safe if no row and column together weigh more than K.

The wide way writes each number exactly, as three bfloat16. Infinities, NaN and data whose sums might overflow
are left to the ordinary cores.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from numba import cuda

import numba_tc as tc
from numba_tc import staged, warp
from numba_tc.linalg import access
from numba_tc.linalg.kernels import sweep
from numba_tc.linalg.kernels.sweep import Reader, Runs, Source
from numba_tc.staged import Scalar, Value, cast, int32, larger, operation, pairwise, select, smaller, uint32

SMALL, LOSSY, LOSSY_WEIGHT = 2.0**5, 2.0**-2, 8
LIFT = 24
"""The wide way scales a factor by 2²⁴ if it has numbers so tiny that a piece could be subnormal."""
BINADE = 1 << 23
"""What doubling a float32 adds to its bits."""

LARGEST, HAS_TINY, FAR_BELOW, HEAVIEST, HAS_LOSSY = range(5)
"""A factor's facts. Magnitudes are the bits of a float32, which put infinity and NaN above all else."""
FACTS = 32
"""The length of a factor's row of facts: a cache line."""


class Findings(NamedTuple):
    """What the passes tell each other. The arrays of integers start as zeros."""

    facts: Any
    """(2, FACTS)"""
    maxima: Any
    weights: Any
    scales: Any
    """For each line, the square root of the power of two that undoes its scaling."""
    gates: Any
    """Which of the fast way, the wide way and the ordinary cores is to run."""


class Limits(NamedTuple):
    weight: Any
    """Of a row and a column together."""
    exponent: Any
    """Products below this power of two have sums that do not overflow."""
    far_below: tuple[Any, Any]
    """With this many numbers far below others of their line, a factor is not worth trying the fast way."""


def magnitude(number: Value) -> Value:
    return staged.bitcast(number, uint32) & 0x7FFF_FFFF


def _fact(findings: Findings, fact: int) -> list[Value]:
    return [access.load_element(findings.facts, (factor, fact)) for factor in range(2)]


@operation
def may_be_fast(findings: Findings, limits: Limits) -> Value:
    """What the survey alone can tell."""
    is_finite = larger(*_fact(findings, LARGEST)) < 255 * BINADE
    a, b = (count < most for count, most in zip(_fact(findings, FAR_BELOW), limits.far_below))
    return is_finite & a & b


def lifts(findings: Findings) -> list[Value]:
    """The power of two by which the wide way scales each factor."""
    return [select(has_tiny != 0, LIFT, 0) for has_tiny in _fact(findings, HAS_TINY)]


@operation
def decide(findings: Findings, limits: Limits) -> Value:
    """Set the gates, once the fast way's pass has weighed the lines. Returns whether the wide way is open."""
    is_light = operator.add(*_fact(findings, HEAVIEST)) <= limits.weight
    is_fast = may_be_fast(findings, limits) & (is_light | (operator.or_(*_fact(findings, HAS_LOSSY)) == 0))
    a, b = (
        cast(largest // BINADE, int32) - 126 + lift
        for largest, lift in zip(_fact(findings, LARGEST), lifts(findings))
    )
    is_wide = ~is_fast & (larger(a, b) <= 127) & (a + b <= limits.exponent)
    is_first = (access.block_index() == 0) & (access.thread_index() == 0)
    for way, is_open in enumerate((is_fast, is_wide, ~(is_fast | is_wide))):
        access.store_element(findings.gates, (way,), cast(is_open, int32), is_first)
    return is_wide


def _measure(reader: Reader, source: Source, number: Value) -> tuple[Any, ...]:
    def visit(runs: Runs, _: Value, state: Any) -> Any:
        maxima, least, far_below = state
        lines = [[magnitude(x) for x in line] for line in reader.by_line(runs)]
        maxima = tuple(pairwise(larger, [old, *line]) for old, line in zip(maxima, lines))
        for line, largest in zip(lines, maxima):
            floor = larger(largest, 17 * BINADE) - 17 * BINADE
            for bits in line:  # Zero wraps round, and so does not count.
                least, far_below = smaller(least, bits - 1), far_below + cast(bits - 1 < floor, uint32)
        return maxima, least, far_below

    task, zero = reader.task(source, number), cast(0, uint32)
    start = (zero,) * len(reader.steps), cast(2**32 - 1, uint32), zero
    maxima, least, far_below = reader.sweep(source, task, visit, start, is_backward=False)
    return (
        reader.totals(source, task, maxima, larger),
        sweep.across_lanes(pairwise(larger, maxima), larger),
        sweep.across_lanes(least, smaller) < LIFT * BINADE,
        sweep.across_lanes(far_below, operator.add),
    )


@operation(scope="warp")
def measure(a: Reader, b: Reader, sources: tuple[Source, Source], number: Scalar) -> tuple[Any, ...]:
    def on(factor: int, own: Value) -> tuple[Any, ...]:
        return cast(factor, int32), *_measure((a, b)[factor], sources[factor], own)

    return sweep.on_either(sources, number, on, is_backward=False)


@functools.lru_cache(maxsize=256)
def build(a: Reader, b: Reader) -> Any:
    """Only integers meet in atomics, so their order does not show in the findings."""

    @tc.jit(launch_bounds=sweep.THREADS, avoid_spills=True, cache=True)
    def survey(sources: Any, findings: Any) -> None:
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        number, count, _ = sweep.tasks(sources)
        if number < count:
            factor, maxima, largest, has_tiny, far_below = measure(a, b, sources, number)
            for line, maximum in maxima:
                if maximum:
                    cuda.atomic.max(findings.maxima, line, maximum)
            if warp.lane() == 0:
                cuda.atomic.max(findings.facts, (factor, LARGEST), largest)
                if has_tiny:
                    cuda.atomic.max(findings.facts, (factor, HAS_TINY), 1)
                if far_below:
                    cuda.atomic.add(findings.facts, (factor, FAR_BELOW), far_below)

    return survey

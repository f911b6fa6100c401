"""Cutting a problem into portions that run one after another, so that they can share a bounded workspace."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from numba_tc._integers import ceil_div, round_up
from numba_tc.linalg.problem import Problem, changed

_UNITS = (1, 256, 256)
"""Cuts of the batch, of the rows and of the columns come at multiples of these, which tiles divide."""
_LEAST_SAVING = 0.05


def _portion(problem: Problem, batch: slice, rows: slice, columns: slice) -> Problem:
    first, second = problem.prologue_a, problem.prologue_b
    return replace(
        problem,
        a=problem.a[batch, rows],
        b=problem.b[batch, :, columns],
        prologue_a=first and first.changed(lambda tensor: tensor[batch, rows]),
        prologue_b=second and second.changed(lambda tensor: tensor[batch, :, columns]),
        operands=changed(problem.operands, lambda tensor: tensor[batch, rows, columns]),
        results=tuple(result[(batch, rows, columns)[: result.ndim]] for result in problem.results),
    )


def _axes_to_cut(problem: Problem) -> list[int]:
    """Not one that is reduced, nor one whose indices a fused function is given."""
    keeps_columns = problem.reduction or problem.transposed().counts_rows
    return [0, *[1] * (not problem.counts_rows), *[2] * (not keeps_columns)]


def portions(problem: Problem, workspace_bytes: Callable[[Problem], int], budget_bytes: int) -> list[Problem]:
    """Of a problem along rows, halved until it fits the budget or cannot shrink. The first is the largest."""
    shape = sizes = (problem.batch, problem.m, problem.n)

    def needed(sizes: tuple[int, ...]) -> int:
        return workspace_bytes(_portion(problem, *map(slice, sizes)))

    def halved(axis: int) -> tuple[int, ...]:
        half = round_up(ceil_div(sizes[axis], 2), _UNITS[axis])
        return (*sizes[:axis], half, *sizes[axis + 1 :])

    while (nbytes := needed(sizes)) > budget_bytes:
        best = min(map(halved, _axes_to_cut(problem)), key=needed)
        if needed(best) > (1 - _LEAST_SAVING) * nbytes:
            break
        sizes = best  # type: ignore[assignment]
    cuts = ([slice(at, at + size) for at in range(0, length, size)] for length, size in zip(shape, sizes))
    return [_portion(problem, *index) for index in itertools.product(*cuts)]

"""From a problem whose tensors have any number of batch axes to problems that have one."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes
from numba_tc._runtime.program import Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import costs
from numba_tc.linalg.epilogue import Epilogue, Kind
from numba_tc.linalg.kernels import copy
from numba_tc.linalg.packing import run_alignment
from numba_tc.linalg.problem import Arguments, Change, Problem, Prologue, changed

_MOST_GATHERED_BYTES = 1 << 30


def record_copy(program: Program, destination: Tensor, source: Tensor) -> None:
    """Copy the bits of one tensor to another of its shape and dtype."""
    if not destination.size:
        return
    axes = sorted(range(source.ndim), key=lambda axis: -abs(destination.strides[axis]))
    pair = [tensor.transpose(axes)[None] for tensor in (destination, source)]
    if not all(run_alignment(tensor, tensor.ndim - 1) for tensor in pair):
        pair = [tensor[..., None] for tensor in pair]
    line_bytes = pair[0].shape[-1] * source.dtype.nbytes
    word = dtypes.unsigned(
        8 * math.gcd(8, line_bytes, *(run_alignment(tensor, tensor.ndim - 1) for tensor in pair))
    )
    words = [tensor.view(word) for tensor in pair]
    program.launch(copy.build(), ceil_div(words[0].size, copy.THREADS), copy.THREADS, *words, overlap=True)


def _mapped(problem: Problem, change: Change, change_b: Change | None = None) -> Problem:
    """Change every tensor. Those of `b` and its prologue may have a change of their own."""
    change_b, first, second = change_b or change, problem.prologue_a, problem.prologue_b
    return replace(
        problem,
        a=change(problem.a),
        b=change_b(problem.b),
        prologue_a=first and first.changed(change),
        prologue_b=second and second.changed(change_b),
        operands=changed(problem.operands, change),
        results=tuple(map(change, problem.results)),
    )


def _tensors(problem: Problem) -> tuple[list[Tensor], list[Tensor]]:
    """Those that have the product's rows, and those of `b`."""
    with_rows: list[Tensor] = []
    of_b: list[Tensor] = []

    def noting(found: list[Tensor]) -> Change:
        def note(tensor: Tensor) -> Tensor:
            found.append(tensor)
            return tensor

        return note

    _mapped(problem, noting(with_rows), noting(of_b))
    return with_rows, of_b


def all_tensors(problem: Problem) -> list[Tensor]:
    with_rows, of_b = _tensors(problem)
    return with_rows + of_b


def _without(axis: int) -> Change:
    return lambda tensor: tensor[(*[slice(None)] * axis, 0)]


def _joins(tensor: Tensor, outer: int, inner: int) -> bool:
    return tensor.shape[inner] == 1 or tensor.strides[outer] == tensor.shape[inner] * tensor.strides[inner]


def _joining(outer: int, inner: int) -> Change:
    """Make the axis `outer` part of `inner`."""

    def join(tensor: Tensor) -> Tensor:
        shape, strides = list(tensor.shape), list(tensor.strides)
        strides[inner] = strides[outer if shape[inner] == 1 else inner]
        shape[inner] *= shape[outer]
        return _without(outer)(replace(tensor, shape=tuple(shape), strides=tuple(strides)))

    return join


def _with_fewer_axes(problem: Problem) -> Problem | None:
    batch_axes = range(problem.a.ndim - 2)
    for axis in batch_axes:
        if problem.a.shape[axis] == 1:
            return _mapped(problem, _without(axis))
    for outer, inner in itertools.permutations(batch_axes, 2):
        if all(_joins(tensor, outer, inner) for tensor in all_tensors(problem)):
            return _mapped(problem, _joining(outer, inner))
    return None


def _with_more_rows(problem: Problem) -> Problem | None:
    """Matrices that meet one and the same `b`, and lie one below the other, are one taller matrix."""
    if problem.counts_rows or (problem.reduction and problem.axis == -2):
        return None
    with_rows, of_b = _tensors(problem)
    for axis in range(problem.a.ndim - 2):
        if not any(tensor.strides[axis] for tensor in of_b) and all(_joins(t, axis, -2) for t in with_rows):
            return _mapped(problem, _joining(axis, -2), _without(axis))
    return None


def _transposed(problem: Problem) -> Problem:
    """Here the results of a reduction still have the axis that it removes, with a size of one."""
    return replace(problem.transposed(), results=tuple(item.swapaxes(-2, -1) for item in problem.results))


def _simplified(problem: Problem) -> Problem:
    simpler = _with_fewer_axes(problem) or _with_more_rows(problem)
    if simpler is None and (wider := _with_more_rows(_transposed(problem))):
        simpler = _transposed(wider)
    return _simplified(simpler) if simpler else problem


def _with_kinds(step: Epilogue, arguments: Arguments) -> Epilogue:
    def kind(tensor: Tensor) -> Kind:
        by_row, by_column = (
            size > 1 and stride != 0 for size, stride in zip(tensor.shape[1:], tensor.strides[1:])
        )
        return (Kind.BATCH, Kind.COLUMN, Kind.ROW, Kind.MATRIX)[2 * by_row + by_column]

    pairs = zip(step.operands, arguments)
    operands = [replace(old, kind=kind(item)) if isinstance(item, Tensor) else old for old, item in pairs]
    return replace(step, operands=tuple(operands))


def _finished(problem: Problem) -> Problem:
    first, second = (
        item and Prologue(_with_kinds(item.step, item.operands), item.operands)
        for item in (problem.prologue_a, problem.prologue_b)
    )
    results = (
        tuple(map(_without(3 + problem.axis), problem.results)) if problem.reduction else problem.results
    )
    epilogue = _with_kinds(problem.epilogue, problem.operands)
    return replace(problem, prologue_a=first, prologue_b=second, epilogue=epilogue, results=results)


def _distinct_matrices(tensor: Tensor) -> Tensor:
    return tensor[..., *(slice(None if stride else 1) for stride in tensor.strides[-2:])]


@contextmanager
def collapsed(program: Program, problem: Problem) -> Iterator[list[Problem]]:
    """Problems with one batch axis, whose launches are recorded in the block.

    Where strides keep batch axes apart, there is either one problem for each index of the smaller axes, or
    one on copies of the tensors that are in the way: whichever is quicker.
    """
    problem = _simplified(problem)
    batch_shape = problem.a.shape[:-2]
    batch, largest = math.prod(batch_shape), max(batch_shape, default=1)

    def flat(tensor: Tensor) -> Tensor | None:
        return tensor.reshape((batch, *tensor.shape[-2:]))

    awkward = {tensor: _distinct_matrices(tensor) for tensor in all_tensors(problem) if not flat(tensor)}
    nbytes = sum(tensor.size * tensor.dtype.nbytes for tensor in awkward.values())
    gathering = len(awkward) * costs.LAUNCH_SECONDS + costs.memory_seconds(3 * nbytes, program.gpu)
    if awkward and (
        nbytes > _MOST_GATHERED_BYTES or (batch // largest - 1) * costs.LAUNCH_SECONDS < gathering
    ):
        kept = batch_shape.index(largest)
        ranges = [[slice(None)] if axis == kept else range(size) for axis, size in enumerate(batch_shape)]
        yield [
            _finished(_mapped(problem, operator.itemgetter(index))) for index in itertools.product(*ranges)
        ]
        return
    copies = {tensor: program.temporary(distinct.shape, tensor.dtype) for tensor, distinct in awkward.items()}
    for tensor, copied in copies.items():
        if tensor not in problem.results:
            record_copy(program, copied, awkward[tensor])
    yield [_finished(_mapped(problem, lambda old: flat(copies.get(old, old).broadcast_to(old.shape)) or old))]
    for result in problem.results:
        if result in copies:
            record_copy(program, result, copies[result])

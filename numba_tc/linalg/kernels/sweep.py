"""How the passes that split factors read them: each warp sweeps along K over a group of lines.

A line is a row of `a` or a column of `b`. A warp reads a patch at a time, in the order that the factor has
in memory, so nothing is transposed. Its lanes form 4 rows of 8, and each has runs of 8 adjacent elements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba_tc import staged, warp
from numba_tc.linalg import access
from numba_tc.linalg.epilogue import Epilogue
from numba_tc.staged import Array, DType, Scalar, Static, Value, cast, int32, operation, select, smaller

THREADS = 256
WARPS = THREADS // 32
RUN = 8
PATCH_COLUMNS = 8 * RUN

Runs = list[list[tuple[Value, ...]]]
"""A lane's share of a patch: for each run, for each element, its real and perhaps its imaginary part."""


class Source(NamedTuple):
    """The kernel's arguments for a `Reader`."""

    matrices: Any
    """(batch, rows, columns), with the elements of a row closest together."""
    operands: tuple[Any, ...]
    groups: Any
    """Of lines, in one matrix."""
    sweeps: Any
    """How many warps take turns on the patches of one group."""
    patches: Any
    """Along K."""
    tasks: Any
    """All the sweeps of all groups and matrices."""
    first_line: Any
    """Where its lines start in the arrays that have an element for each line of both factors."""


class Task(NamedTuple):
    matrix: Value
    line: Value
    """This lane's first."""
    patch: Value
    """The warp's first."""


@dataclass(frozen=True)
class Reader(Static):
    dtype: DType
    """The type that the prologue's results are rounded to."""
    prologue: Epilogue
    is_k_contiguous: bool
    is_contiguous: bool
    """Whether its rows are."""
    is_aligned: bool
    """Whether they are, and suit loads of whole runs."""

    @property
    def runs(self) -> int:
        """Of a lane in a patch."""
        return 1 if self.dtype.kind == "complex" else 2

    @property
    def patch(self) -> tuple[int, int]:
        """Its lines, and its depth along K."""
        return self.oriented(4 * self.runs, PATCH_COLUMNS)

    @property
    def steps(self) -> range:
        """How far each of a lane's lines is from its first."""
        return range(self.runs if self.is_k_contiguous else RUN)

    def oriented[T](self, line: T, k: T) -> tuple[T, T]:
        """As a row and a column in memory, or the reverse."""
        return (line, k) if self.is_k_contiguous else (k, line)

    def _lane_origin(self) -> tuple[Value, Value]:
        return self.oriented(warp.lane() // 8 * self.runs, warp.lane() % 8 * RUN)

    def task(self, source: Source, number: Value) -> Task:
        """Neighbouring warps get patches that are neighbours in memory."""
        down, across = self.oriented(source.groups, source.sweeps)
        group, patch = self.oriented(number // across % down, number % across)
        return Task(number // across // down, group * self.patch[0] + self._lane_origin()[0], patch)

    def line_count(self, source: Source) -> Value:
        return cast(self.oriented(*source.matrices.shape[1:])[0], int32)

    def line_index(self, source: Source, task: Task, step: Scalar) -> Value:
        """Into the arrays that have an element for each line. Lines past the edge repeat the last."""
        count = self.line_count(source)
        return source.first_line + task.matrix * count + smaller(task.line + step, count - 1)

    def sweep[T](
        self, source: Source, task: Task, body: Callable[[Runs, Value, T], T], carried: T, is_backward: bool
    ) -> T:
        """`carried = body(runs, k, carried)` for each patch; `k` is that of the lane's first element."""

        def visit(patch: Value, state: T) -> T:
            k = (source.patches - 1 - patch if is_backward else patch) * self.patch[1]
            k += self._lane_origin()[1]
            return body(self._read(source, task.matrix, *self.oriented(task.line, k)), k, state)

        return staged.for_range(task.patch, source.patches, source.sweeps, visit, carried)

    def _read(self, source: Source, matrix: Value, row: Value, column: Value) -> Runs:
        """Elements after the prologue, and zeros past the edges."""
        array = with_contiguous_rows(source.matrices) if self.is_contiguous else source.matrices
        rows, columns = (cast(size, int32) for size in array.shape[1:])
        own = array.replaced(data=staged.to_pointer(array.address((matrix, row, column), "global"), "global"))
        offsets = [(0, down, across) for down in range(self.runs) for across in range(RUN)]
        places = [(row + down, column + across) for _, down, across in offsets]

        def whole() -> tuple[Value, ...]:
            starts = [own.address(offset, "global") for offset in offsets[::RUN]]
            elements = [x for start in starts for x in access.load_run(start, "global", array.dtype, RUN)]
            positions = [(matrix, *place) for place in places]
            return self.prologue.prepare(elements, source.operands, positions, self.dtype)

        def clipped() -> tuple[Value, ...]:
            positions = [(matrix, smaller(i, rows - 1), smaller(j, columns - 1)) for i, j in places]
            inside = [(i < rows) & (j < columns) for i, j in places]
            elements = [access.load_element(own, offset, ok) for offset, ok in zip(offsets, inside)]
            values = self.prologue.prepare(elements, source.operands, positions, self.dtype)
            if self.prologue.is_identity:
                return values
            return tuple(select(ok, x, 0) for ok, x in zip(inside, values))

        is_whole = self.is_aligned and (row + self.runs <= rows) & (column + RUN <= columns)
        parts = [staged.split(x, staged.part_of(self.dtype)) for x in staged.branch(is_whole, whole, clipped)]
        return [parts[start : start + RUN] for start in range(0, len(parts), RUN)]

    def by_line(self, runs: Runs) -> list[list[Value]]:
        """The real numbers that a lane has of each of its lines."""
        lines = runs if self.is_k_contiguous else zip(*runs)
        return [[part for element in line for part in element] for line in lines]

    def totals(
        self, source: Source, task: Task, values: Sequence[Value], combine: Callable[[Value, Value], Value]
    ) -> tuple[tuple[Value, Value], ...]:
        """Combine a value for each line over the warp, and deal the lines to lanes.

        Each lane gets two pairs of an index and a total, which is zero where there is nothing to report.
        """
        masks = (1, 2, 4) if self.is_k_contiguous else (8, 16)
        values = [across_lanes(value, combine, masks) for value in values]
        rank = self.oriented(warp.lane() // 8, warp.lane() % 8)[1]
        pairs = []
        for turn in range(2):
            own, total = 2 * rank + turn, cast(0, values[0].dtype)
            for step in self.steps[turn::2]:
                total = select(own == step, values[step], total)
            is_inside = task.line + own < self.line_count(source)
            pairs.append((self.line_index(source, task, own), select(is_inside, total, 0)))
        return tuple(pairs)


def with_contiguous_rows(array: Array) -> Array:
    """Tells the compiler so, and the addresses along a row then take no registers."""
    return array.replaced(strides=(*array.strides[:2], array.dtype.nbytes))


def across_lanes(
    value: Value, combine: Callable[[Value, Value], Value], masks: Sequence[int] = (1, 2, 4, 8, 16)
) -> Value:
    for mask in masks:
        value = combine(value, warp.shuffle_xor(value, mask))
    return value


@operation
def tasks(sources: tuple[Source, Source]) -> tuple[Value, Value, Value]:
    """The start, the stop and the step of this warp's task numbers."""
    first = staged.special_register("ctaid.x") * WARPS + access.thread_index() // 32
    return first, sources[0].tasks + sources[1].tasks, staged.special_register("nctaid.x") * WARPS


def on_either[T](
    sources: tuple[Source, Source], number: Scalar, body: Callable[[int, Value], T], is_backward: bool
) -> T:
    """`body(factor, number among that factor's tasks)`, where the tasks of `a` come before those of `b`."""
    number, first = cast(number, int32), sources[0].tasks
    if is_backward:
        number = first + sources[1].tasks - 1 - number
    return staged.branch(number < first, lambda: body(0, number), lambda: body(1, number - first))

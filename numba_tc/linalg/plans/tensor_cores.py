"""What the plans of the two tensor-core kernels share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.tensor_map import counted_parts
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Map, Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import costs, packing, partials
from numba_tc.linalg.outputs import Destination, Output
from numba_tc.linalg.packing import Order
from numba_tc.linalg.problem import Problem, changed
from numba_tc.linalg.schedule import Schedule

_LARGEST_SIZE = 2**31 - 2**10  # coordinates are int32, and a tile may reach past the edge
_FEW_WAVES = 16


@dataclass(frozen=True)
class Product:
    """A problem as it is multiplied, with the types and orders in which tensor cores read its factors."""

    problem: Problem
    dtypes: tuple[DType, DType, DType]
    orders: tuple[Order, Order]
    gpu: Gpu
    designs: dict[Any, Any] = field(default_factory=dict, compare=False)
    """What a plan has worked out for one candidate and can use for others."""

    @classmethod
    def of(
        cls, problem: Problem, gpu: Gpu, transposable_bits: tuple[int, ...], swapped: bool = False
    ) -> Product | None:
        """None if the problem is out of the kernels' reach. Other widths of element need K contiguous."""
        problem = problem.along_rows().transposed() if swapped else problem.along_rows()
        # A reduction's job is a row of tiles, which is cut into parts only while jobs are few.
        most_jobs = (
            problem.batch * ceil_div(problem.m, 16) * (1 if problem.reduction else ceil_div(problem.n, 16))
        )
        arrays = [item for item in (*problem.operands, *problem.results) if isinstance(item, Tensor)]
        are_aligned = all(math.gcd(item.alignment, *item.strides) % item.dtype.nbytes == 0 for item in arrays)
        parts = max(map(counted_parts, (problem.a_dtype, *(item.dtype for item in arrays))))
        longest = parts * max(*problem.a.shape, *problem.b.shape)
        if max(longest, most_jobs) > _LARGEST_SIZE or not are_aligned:
            return None
        a, b = (
            dtypes.tfloat32 if dtype is dtypes.float32 and problem.precision == "tf32" else dtype
            for dtype in (problem.a_dtype, problem.b_dtype)
        )
        keeps_order = a.bits in transposable_bits
        orders: Any = (
            (packing.order_of(problem.a), packing.order_of(problem.b)) if keeps_order else ("row", "col")
        )
        accumulator = dtypes.part_of(problem.accumulator) if problem.splitting else problem.accumulator
        return cls(problem, (a, b, accumulator), orders, gpu)

    @property
    def is_complex(self) -> bool:
        return self.problem.accumulator.kind == "complex"

    @property
    def is_paired(self) -> bool:
        """Whether two columns of the product make one of the result."""
        return self.is_complex and self.problem.splitting is not None

    @property
    def is_in_float64(self) -> bool:
        return dtypes.part_of(self.dtypes[2]) is dtypes.float64

    @property
    def promotes(self) -> bool:
        """Whether partial sums are added on the ordinary cores."""
        if self.problem.splitting:
            return self.problem.splitting.promotes
        return (
            self.dtypes[0].bits == 8 and self.dtypes[2] is dtypes.float32 and self.problem.precision != "fast"
        )

    @cached_property
    def arrays(self) -> int:
        """How many the epilogue reads."""
        return sum(operand.kind.is_array for operand in self.problem.epilogue.operands)

    @cached_property
    def has_busy_epilogue(self) -> bool:
        """Whether it needs many registers of its own. Beside float64, conversions and strides do."""
        problem = self.problem
        if problem.epilogue.function or (self.is_complex and self.arrays):
            return True
        arrays = [item for item in (*problem.operands, *problem.results) if isinstance(item, Tensor)]
        converts = any(item.dtype is not problem.accumulator for item in arrays)
        is_strided = any(item.dtype.nbytes not in item.strides[1:] for item in problem.results)
        return self.is_in_float64 and not problem.reduction and (converts or is_strided)

    @cached_property
    def is_stored_by_threads(self) -> bool:
        """Whether TMA cannot store a result. Threads need more registers for that."""
        return not (self.problem.reduction or packing.can_store(self.problem.along_rows().results, "row"))

    def _factors(self) -> Iterator[tuple[Tensor, DType, Order, Any]]:
        problem = self.problem
        return zip((problem.a, problem.b), self.dtypes, self.orders, (problem.prologue_a, problem.prologue_b))

    @cached_property
    def packing_seconds(self) -> float:
        return sum(packing.packing_cost(*factor, self.gpu) for factor in self._factors())

    @cached_property
    def factor_bytes(self) -> int:
        return costs.distinct_bytes((self.problem.a, self.problem.b))

    @cached_property
    def traffic_seconds(self) -> float:
        return costs.traffic_seconds(self.problem, self.gpu)

    @property
    def have_k_contiguous(self) -> tuple[bool, bool]:
        return self.orders[0] == "row", self.orders[1] == "col"

    @cached_property
    def straddle_lines(self) -> list[bool]:
        """For each factor, whether most runs of 128 bytes lie across two cache lines. A copy's do not."""
        return [
            packing.is_packed(tensor, dtype, order, prologue)
            and tensor.strides[1 if order == "row" else 2] % 128 != 0
            for tensor, dtype, order, prologue in self._factors()
        ]

    def packed(self, program: Program) -> list[Tensor]:
        """The factors with aligned lines. One that the batch shares has one matrix."""
        tensors = [packing.packed(program, *factor) for factor in self._factors()]
        return [with_unit_stride(without_repeats(item), order) for item, order in zip(tensors, self.orders)]

    def numbers_of_parts(self, schedule: Schedule, slots: int) -> list[int]:
        """Into how many parts K, or the rows of a reduction, may be cut, while that fills idle blocks."""
        rows, columns, steps = schedule.counts(self.problem)
        jobs, length = (rows, columns) if schedule.reduces else (rows * columns, steps)
        most = 2 * slots // (jobs * self.problem.batch)
        wanted = {most // 4, most // 2, most}
        # A reduction's jobs are long and its states small, so cutting them to fill the last wave pays too.
        if schedule.reduces and most < 4 and jobs * self.problem.batch < _FEW_WAVES * slots:
            wanted |= {2, 4}
        return partials.without_empty_parts(length, {1} | wanted - {0})

    def completion_cost(self, parts: int, across: int = 1) -> float:
        """Of the pass that `in_parts` adds. In a reduction, each of `across` warps in a row makes a part."""
        if self.problem.reduction:
            return partials.merge_cost(self.problem, parts * across, self.gpu)
        return partials.finish_cost(self.problem, parts, self.gpu) if parts > 1 else 0.0

    @contextmanager
    def in_parts(self, program: Program, parts: int, across: int = 1) -> Iterator[Problem]:
        """The problem whose `results` the kernel writes. The pass that completes them follows the block."""
        if self.problem.reduction:
            states = partials.partial_states(program, self.problem, parts * across)
            yield replace(self.problem, results=states)
            partials.record_merge(program, self.problem, states)
        else:
            with partials.split_along_k(program, self.problem, parts) as part:
                yield part

    @cached_property
    def part(self) -> Problem:
        """What `in_parts` gives for several parts, in workspace that no program has, to plan with."""
        with self.in_parts(Program(self.gpu), 2) as part:
            return part

    def output(self, part: Problem, warps: int, warps_down: int, warp_shape: tuple[int, int]) -> Output:
        """The simplest one, for warps that each have `warp_shape` of the product."""
        stored = () if part.reduction else tuple(result.dtype for result in part.results)
        shape = warp_shape[0], warp_shape[1] // (1 + self.is_paired)
        return Output(
            part.epilogue,
            part.reduction,
            stored,
            self.is_paired,
            warps,
            warps_down,
            shape,
            is_crowded=self.promotes,
            is_line_in_place=part.is_in_place and 1 in (part.m, part.n),
        )


def without_repeats(matrices: Tensor) -> Tensor:
    """One matrix, if the whole batch shares it."""
    return matrices if matrices.strides[0] else matrices[:1]


def with_unit_stride(tensor: Tensor, order: Order) -> Tensor:
    """Axes of one element may have any stride; this gives them the ones that copies expect."""
    inner = 2 if order == "row" else 1
    strides = tuple(
        stride if size > 1 else tensor.dtype.nbytes if axis == inner else 0
        for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.strides))
    )
    return replace(tensor, strides=strides)


def destination(part: Problem, results: Iterable[Any], maps: Iterable[tuple[Map, Map]] = ()) -> Destination:
    operands = changed(part.operands, lambda tensor: with_unit_stride(tensor, "row"))
    return Destination(np.int32(part.m), np.int32(part.n), operands, tuple(results), tuple(maps))

"""Batches of small products, and tall matrices times a small one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from numba_tc._integers import ceil_div, round_up
from numba_tc._isa.dtypes import bfloat16, float16
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import costs
from numba_tc.linalg.epilogue import Epilogue
from numba_tc.linalg.kernels import tiny
from numba_tc.linalg.kernels.tiny_products import THREADS, OnCores, OnTensorCores, Product, Stack
from numba_tc.linalg.problem import Factor, Problem, fast_axis

_LARGEST_SIZE = 64
_LARGEST_HELD = 80 * 96
"""The elements of a `b` that each warp keeps in its registers, for a tall `a`."""
_MOST_SHARED_BYTES = 48 << 10
_GOOD_SHARED_BYTES = 12 << 10
"""Small enough for sixteen blocks on a multiprocessor, so that some are always waiting for memory."""
_COMPILE_TOLL_SECONDS = 5e-6
"""Each new size compiles this kernel again, which is only worth it if it saves this much."""


@dataclass(frozen=True)
class Tiny:
    tensor_cores: bool
    group: int
    """The matrices that a block has in shared memory at a time."""

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        problem = _oriented(problem)
        product, streams = self._product(problem), self._streams(problem)
        count, c, k = self._count(problem), product.c, problem.k
        if isinstance(product, OnCores):
            patches = ceil_div(c.rows, product.height) * ceil_div(c.columns, product.width)
            work = product.height * product.width / costs.multiply_adds_per_cycle(problem, gpu)
            loads = (product.height + product.width) * max(problem.a_dtype.nbytes, 4) / 256
            cycles = patches * k * max(work + (loads if problem.a_dtype.bits < 32 else 0), loads) * 1.3
        else:
            cycles = ceil_div(c.rows, 16) * (ceil_div(c.columns, 8) + 1) * (3 * ceil_div(k, 16) + 4) / 1.5
        for stream in streams:
            cycles += stream.stack.size * stream.stack.count / self.group * (0.03 if stream.is_dense else 0.3)
        arithmetic = count * cycles / (gpu.multiprocessors * costs.CYCLES_PER_SECOND)
        traffic = costs.traffic_seconds(problem, gpu)
        return costs.LAUNCH_SECONDS + _COMPILE_TOLL_SECONDS + max(arithmetic, traffic) + 0.1 * arithmetic

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        problem = _oriented(problem)
        (a, b), count = problem.factors, self._count(problem)
        groups = ceil_div(count, self.group)
        # A block that has fetched a shared factor should use it for several groups, if there are enough.
        turns = max(1, min(4, groups // (16 * gpu.multiprocessors))) if a.is_shared or b.is_shared else 1
        kernel = tiny.build(self._product(problem), *self._streams(problem))
        arguments = a.distinct, b.distinct, a.operands, b.operands, problem.operands, problem.results, count
        program.launch(kernel, ceil_div(groups, turns), THREADS, *arguments, overlap=True)

    def _rows(self, problem: Problem) -> int:
        return problem.m if problem.batch > 1 else 16 if self.tensor_cores else 4

    def _count(self, problem: Problem) -> int:
        return problem.batch * ceil_div(problem.m, self._rows(problem))

    def _streams(self, problem: Problem) -> tuple[tiny.Stream, ...]:
        (a, b), rows, is_tall = problem.factors, self._rows(problem), problem.batch == 1
        staged, epilogue = problem.accumulator, problem.epilogue
        if self.tensor_cores and epilogue.is_identity and problem.results[0].dtype.bits == 16:
            staged = problem.results[0].dtype  # rounded first, the products take half the shared memory
            epilogue = Epilogue.identity(staged)
        c = Stack(self.group, rows, problem.n, False, staged)
        are_dense = all(_is_dense(result, False) for result in problem.results)
        return (
            self._factor_stream(a, rows, is_tall),
            self._factor_stream(b, problem.n, False),
            tiny.Stream(c, are_dense, is_tall, epilogue),
        )

    def _factor_stream(self, factor: Factor, rows: int, is_tall: bool) -> tiny.Stream:
        is_column_major = fast_axis(factor.tensor) == 1 and not is_tall
        count = 1 if factor.is_shared and not is_tall else self.group
        is_plain = factor.prologue is None and factor.tensor.dtype is factor.dtype
        is_dense = is_plain and _is_dense(factor.distinct, is_column_major)
        stack = Stack(count, rows, factor.tensor.shape[2], is_column_major, factor.dtype, is_copied=is_dense)
        return tiny.Stream(stack, is_dense, is_tall, factor.step)

    def _product(self, problem: Problem) -> Product:
        a, b, c = (stream.stack for stream in self._streams(problem))
        if self.tensor_cores:
            return OnTensorCores(a, b, c)
        most = 2 if c.dtype.nbytes > 8 else 4
        height, width = (ceil_div(size, ceil_div(size, most)) for size in (c.rows, c.columns))
        while (
            height % 2 == 0
            and 2 * self.group * ceil_div(c.rows, height) * ceil_div(c.columns, width) <= THREADS
        ):
            height //= 2
        return OnCores(a, b, c, height, width, problem.rounds_to_tf32)

    def _shared_bytes(self, problem: Problem) -> int:
        return sum(stream.stack.nbytes for stream in self._streams(problem))


def _oriented(problem: Problem) -> Problem:
    if problem.batch > 1:
        return problem.along_rows()
    return problem if problem.m >= problem.n else problem.transposed()


def _is_dense(tensor: Tensor, is_column_major: bool) -> bool:
    flat = (tensor.swapaxes(1, 2) if is_column_major else tensor).reshape((tensor.size,))
    return flat is not None and flat.strides[0] == tensor.dtype.nbytes and tensor.alignment == 16


def candidates(problem: Problem, gpu: Gpu) -> Iterator[Tiny]:
    if problem.reduction:
        return
    problem = _oriented(problem)
    is_small = max(problem.m if problem.batch > 1 else 1, problem.n, problem.k) <= _LARGEST_SIZE
    fits_in_registers = (
        problem.batch == 1 and round_up(problem.n, 8) * round_up(problem.k, 16) <= _LARGEST_HELD
    )
    has_mma = problem.a_dtype in (float16, bfloat16) and gpu.target.number >= 80
    for tensor_cores in [False] * is_small + [True] * (has_mma and (is_small or fits_in_registers)):
        streams = Tiny(tensor_cores, 2)._streams(problem)
        # Every group starts at a multiple of 16 bytes, in the results too.
        sizes = [
            stream.stack.size * stream.stack.dtype.nbytes for stream in streams if stream.stack.count > 1
        ]
        sizes += [streams[2].stack.size * result.dtype.nbytes for result in problem.results]
        least = max(2, 16 // math.gcd(16, *sizes))
        config = Tiny(tensor_cores, least)
        limit = _GOOD_SHARED_BYTES * (1 if not tensor_cores else 4 if streams[1].stack.count == 1 else 2)
        while (larger := replace(config, group=2 * config.group))._shared_bytes(problem) <= limit:
            config = larger
        is_tall_mma = tensor_cores and problem.batch == 1
        half_again = replace(config, group=config.group * 3 // 2)
        if (
            is_tall_mma
            and config.group >= 2 * max(least, THREADS // 32)
            and half_again._shared_bytes(problem) <= limit
        ):
            config = half_again
        if config._shared_bytes(problem) <= _MOST_SHARED_BYTES:
            yield config

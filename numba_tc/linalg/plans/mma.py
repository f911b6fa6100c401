"""Choosing the mma.sync kernel's tiles, and launching it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc.linalg import costs
from numba_tc.linalg.kernels import mma
from numba_tc.linalg.plans.tensor_cores import Product, destination, with_unit_stride
from numba_tc.linalg.problem import Problem
from numba_tc.linalg.schedule import Schedule
from numba_tc.tile.warp_products import instruction_shapes

_ACCUMULATOR_REGISTERS, _FRAGMENT_REGISTERS = 128, 64
"""The most that a thread can have of each without spilling."""
_REGISTERS = 2**16


@dataclass(frozen=True)
class Mma:
    """A configuration of `kernels.mma`."""

    tile: tuple[int, int, int]
    """M, N and K of a block's step."""
    warps: tuple[int, int]
    """Down the tile, and across it."""
    stages: int
    depth: int
    """The K of one instruction."""
    parts: int = 1
    """How many blocks share the K of a tile or, in a reduction, a row of tiles."""

    def build(self, design: mma.Design) -> Any:
        """The kernel. A subclass may return a changed copy."""
        return mma.build(design)

    def _schedule(self, product: Product) -> Schedule:
        return Schedule(self.tile, (1, 1), product.problem.reduction is not None)

    def _design(self, product: Product, part: Problem) -> mma.Design:
        shape = self.tile[0] // self.warps[0], self.tile[1] // self.warps[1]
        output = product.output(part, math.prod(self.warps), self.warps[0], shape)
        return mma.Design(
            self._schedule(product),
            output,
            product.dtypes,
            product.orders,
            self.stages,
            self.warps,
            (16, 8, self.depth),
            product.promotes,
        )

    def _accumulator_registers(self, product: Product) -> int:
        nbytes = self.tile[0] * self.tile[1] * product.dtypes[2].nbytes * (1 + product.promotes)
        return nbytes // (128 * math.prod(self.warps))

    def _fragment_registers(self, product: Product) -> int:
        """For the fragments that are being multiplied, and the next."""
        lines = self.tile[0] // self.warps[0] + self.tile[1] // self.warps[1]
        return 2 * lines * self.depth * product.dtypes[0].nbytes // 128

    def _resident(self, product: Product) -> int:
        """The blocks that one multiprocessor holds."""
        registers = min(self._accumulator_registers(product) * 3 // 2 + 64, 256)
        by_registers = _REGISTERS // (32 * math.prod(self.warps) * registers)
        by_memory = product.gpu.target.shared_bytes // self._design(product, product.problem).shared_bytes
        return min(by_registers, by_memory)

    def _suits(self, product: Product) -> bool:
        return (
            self._design(product, product.problem).shared_bytes <= product.gpu.target.shared_bytes
            and self._accumulator_registers(product) <= _most_accumulator_registers(product)
            and self._fragment_registers(product) <= _FRAGMENT_REGISTERS
            and self.depth < self.tile[2]  # a step loads the next fragments while it multiplies the first
            and self.tile[2] <= (4 * self.depth if product.problem.reduction else 128)  # or ptxas spills
        )

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        product = _product(problem, gpu)
        assert product
        (m, n, k), nbytes, resident = self.tile, product.dtypes[0].nbytes, self._resident(product)
        blocks, tiles, steps = self._schedule(product).division(product.problem, self.parts)
        # In cycles: a step on the tensor cores and in shared memory, then a tile's loop and its epilogue.
        multiplying = m * n * k / _multiply_adds_per_cycle(product, gpu)
        reading = k * nbytes * (m * (self.warps[1] + 1) + n * (self.warps[0] + 1)) / 128
        loop = steps * (max(multiplying, reading) + 0.3 * min(multiplying, reading) + 40)
        ending = m * n / 128 * (8 + (20 if problem.epilogue.function else 0))
        turns, waves = (ceil_div(blocks, each * gpu.multiprocessors) for each in (1, resident))
        working = turns * (loop + ending + 1500 / resident) / costs.CYCLES_PER_SECOND
        waiting = (2 + steps / (self.stages - 1)) * costs.LATENCY_SECONDS * waves
        seconds = max(tiles * max(working, waiting), 1.25 * product.traffic_seconds)
        completion = product.completion_cost(self.parts, self.warps[1])
        return costs.LAUNCH_SECONDS + seconds + product.packing_seconds + completion

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        product = _product(problem, gpu)
        assert product
        a, b = product.packed(program)
        with product.in_parts(program, self.parts, self.warps[1]) as part:
            design = self._design(product, part)
            work = design.schedule.work(product.problem, self.parts, (a.shape[0], b.shape[0]), gpu)
            results = [item if part.reduction else with_unit_stride(item, "row") for item in part.results]
            program.launch(
                self.build(design),
                int(work.jobs),
                32 * math.prod(self.warps),
                *(a, b, work, destination(part, results)),
                overlap=True,
            )


def _most_accumulator_registers(product: Product) -> int:
    """Half as many beside a reduction or a heavy epilogue, and where ptxas needs more for Blackwell."""
    problem, number = product.problem, product.gpu.target.number
    is_heavy = problem.reduction or len(problem.results) > 1 or product.arrays > 2
    is_halved = is_heavy or number == 100 or (number == 120 and product.promotes)
    return _ACCUMULATOR_REGISTERS // (2 if is_halved else 1)


def _multiply_adds_per_cycle(product: Product, gpu: Gpu) -> float:
    """Of mma.sync on one multiprocessor."""
    number, dtype = gpu.target.number, product.dtypes[0]
    if dtype is dtypes.float64:
        return (128 if number == 90 else 64) if gpu.has_fast_float64 else 2
    return {80: 1024, 90: 1400, 100: 1024}.get(number, 512) * 2 / dtype.nbytes


@functools.lru_cache(maxsize=8)
def _product(problem: Problem, gpu: Gpu) -> Product | None:
    product = Product.of(problem, gpu, transposable_bits=(16, 64))
    if product is None or (problem.splitting and problem.splitting.pieces > 1):
        return None
    is_fp8 = product.dtypes[0].bits == 8 and product.dtypes[2] is dtypes.float32
    # float16 holds every fp8 number. On sm_100a, mma.sync itself would convert each one at every use.
    if is_fp8 and (gpu.target.number == 100 or not instruction_shapes(*product.dtypes, gpu.target)):
        return replace(product, dtypes=(dtypes.float16, dtypes.float16, dtypes.float32))
    return product if instruction_shapes(*product.dtypes, gpu.target) else None


_TILES = {
    (128, 256): [(2, 4)],
    (256, 128): [(4, 2)],
    (128, 128): [(2, 2), (2, 4)],
    (128, 64): [(2, 2), (4, 2)],
    (64, 64): [(2, 2)],
    (32, 64): [(2, 2)],
}
"""The grids of warps for each block tile."""
_PIPELINES = ((128, 3), (128, 4), (64, 4), (64, 2), (256, 3))
"""The bytes of a step along K, and the stages."""


def candidates(problem: Problem, gpu: Gpu) -> Iterator[Mma]:
    product = _product(problem, gpu)
    if product is None:
        return
    nbytes = product.dtypes[0].nbytes
    shapes = instruction_shapes(*product.dtypes, gpu.target)
    depths = [shape[2] for shape in (shapes if nbytes == 8 else shapes[:1])]
    for (m, n), grids in _TILES.items():
        for warps, (step_bytes, stages), depth in itertools.product(grids, _PIPELINES, depths):
            config = Mma((m, n, step_bytes // nbytes), warps, stages, depth)
            if config._suits(product):
                slots = gpu.multiprocessors * config._resident(product)
                for parts in product.numbers_of_parts(config._schedule(product), slots):
                    yield replace(config, parts=parts)

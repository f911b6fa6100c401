"""Choosing the Hopper kernel's tiles, and launching it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product as combinations

from numba_tc import tile
from numba_tc._isa import wgmma
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Map, Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import costs, packing, partials
from numba_tc.linalg.costs import ceil_div
from numba_tc.linalg.epilogue import Kind
from numba_tc.linalg.kernels import hopper
from numba_tc.linalg.outputs import Output
from numba_tc.linalg.plans.tensor_cores import Product, destination
from numba_tc.linalg.problem import Problem
from numba_tc.linalg.schedule import Schedule

_STEP_BYTES = 128
_MOST_STAGES = 8
_BARRIER_BYTES = 1024


@dataclass(frozen=True)
class Hopper:
    tile: tuple[int, int]
    """The rows and columns of a block's tile of the result."""
    consumers: int = 2
    """The warpgroups that multiply."""
    roles: str = "share"
    """They "share" each tile, share it but take "turns" on the tensor cores, or "alternate" between tiles."""
    cluster: tuple[int, int] = (1, 1)
    """The blocks of a cluster along M and N."""
    parts: int = 1
    """How many blocks share the K of a tile or, in a reduction, a row of tiles."""

    @property
    def _rows(self) -> int:
        """Of one consumer."""
        return self.tile[0] if self.roles == "alternate" else self.tile[0] // self.consumers

    def _schedule(self, product: Product) -> Schedule:
        splitting, depth = product.problem.splitting, _STEP_BYTES // product.dtypes[0].nbytes
        if splitting and splitting.pieces > 1:
            depth = splitting.pieces * splitting.piece_depth
        return Schedule((*self.tile, depth), self.cluster, product.problem.reduction is not None)

    def _design(self, product: Product, part: Problem, gpu: Gpu) -> hopper.Design:
        """Shared memory goes to three stages, then to the epilogue's operands, then to further stages."""
        schedule = self._schedule(product)
        stage_bytes = sum(self.tile) * schedule.tile[2] * product.dtypes[0].nbytes
        output = product.output(part, 4 * self.consumers, (self._rows // 4, self.tile[1]))

        def stages(output: Output) -> int:
            return min(
                (gpu.target.shared_bytes - _BARRIER_BYTES - output.shared_bytes) // stage_bytes, _MOST_STAGES
            )

        for index, (operand, argument) in enumerate(zip(part.epilogue.operands, part.operands)):
            if (
                operand.kind is Kind.MATRIX
                and isinstance(argument, Tensor)
                and packing.run_alignment(argument, 2) == 16
            ):
                with_it = replace(output, prefetched=(*output.prefetched, index))
                output = with_it if stages(with_it) >= 3 else output
        if output.stored and all(_suits_tma(result) for result in part.results):
            strips = math.prod(output.warp_shape) // math.prod(output.strip)
            options = [
                replace(output, uses_tma=True, buffers=count) for count in (4, 2, 1) if strips % count == 0
            ]
            output = next(option for option in options if stages(option) >= min(stages(output), 5))
        return hopper.Design(
            schedule,
            output,
            product.dtypes,
            product.orders,
            stages(output),
            self.consumers,
            alternate=self.roles == "alternate",
            take_turns=self.roles != "share",
            promote=product.promotes,
            pieces=part.splitting.pieces if part.splitting else 1,
        )

    def _planned(self, product: Product, gpu: Gpu) -> hopper.Design:
        part = product.problem
        if self.parts > 1 and not part.reduction:
            part = part.storing(partials.partial_products(Program(gpu), part, 1)[0])
        return self._design(product, part, gpu)

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        product = _product(problem, gpu)
        assert product
        design, (m, n) = self._planned(product, gpu), self.tile
        rows, columns, steps = design.schedule.counts(product.problem)
        blocks = math.prod(self.cluster)
        slots = gpu.clusters(blocks)
        if design.schedule.reduces:
            jobs, tiles = problem.batch * rows * self.parts, ceil_div(columns, self.parts)
        else:
            jobs, tiles, steps = problem.batch * rows * columns * self.parts, 1, ceil_div(steps, self.parts)
        step_bytes = design.schedule.tile[2] * product.dtypes[0].nbytes
        instructions = step_bytes // wgmma.K_BYTES * (design.pieces + 1) // 2 * m // 64
        multiplying = instructions * max(n / 2, 16 + n / 4) * (1.08 if design.promote else 1)
        loading = step_bytes * (m / self.cluster[1] + n / self.cluster[0]) * min(jobs / slots, 1) / 36
        loop = steps * (max(multiplying, loading) + 0.1 * loading)
        ending = 400 + m * n / 128 * _cycles_for_an_element(design.output)
        in_turn = ceil_div(jobs, slots) * tiles
        cycles = (
            in_turn * max(loop * 1.03, (loop + 2 * ending) / 2) + ending
            if design.take_turns
            else in_turn * (loop + ending)
        )
        seconds = (
            max(cycles / costs.CYCLES_PER_SECOND, costs.traffic_seconds(problem, gpu))
            + 0.05 * cycles / costs.CYCLES_PER_SECOND
        )
        return (
            costs.LAUNCH_SECONDS
            + seconds
            + product.packing_cost(gpu)
            + product.completion_cost(self.parts, 1, gpu)
        )

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        product = _product(problem, gpu)
        assert product
        a, b = product.packed(program)
        with product.in_parts(program, self.parts) as part:
            design = self._design(product, part, gpu)
            (m, n, k), (down, across), output = design.schedule.tile, self.cluster, design.output
            work = design.schedule.work(product.problem, self.parts, (a.shape[0], b.shape[0]), gpu)
            results = tuple(
                _map(program, result, output.strip, "row") if output.uses_tma else result
                for result in part.results
            )
            program.launch(
                hopper.build(design),
                min(int(work.jobs), gpu.clusters(down * across)) * down * across,
                hopper.WARPGROUP * (self.consumers + 1),
                _map(program, a, (m, k), product.orders[0], across),
                _map(program, b, (k, n), product.orders[1], down),
                work,
                destination(part, results),
                overlap=True,
            )


def _cycles_for_an_element(output: Output) -> float:
    """What a lane spends on one element of the epilogue."""
    epilogue = output.epilogue
    ending = 5 if output.reduction else 3 if output.uses_tma else 12
    return ending + len(epilogue.operands) + (20 if epilogue.function else 0)


def _suits_tma(result: Tensor) -> bool:
    ends_evenly = result.shape[2] * result.dtype.nbytes % 16 == 0  # TMA clips a store in pieces of 16 bytes
    return ends_evenly and result.dtype.bits <= 64 and packing.is_packed(result, result.dtype, "row")


def _map(program: Program, tensor: Tensor, shape: tuple[int, int], order: str, blocks: int = 1) -> Map:
    box, swizzle = tile.box(shape, tensor.dtype, order, blocks)
    return program.tensor_map(tensor, (1, *box), swizzle=swizzle, inner_axis=2 if order == "row" else 1)


def _product(problem: Problem, gpu: Gpu) -> Product | None:
    product = Product.of(problem, transposable_bits=(16,)) if gpu.target.has(wgmma.TARGETS) else None
    return (
        product if product and product.dtypes[2] in wgmma.ACCUMULATORS.get(product.dtypes[:2], ()) else None
    )


def _shapes() -> Iterator[Hopper]:
    yield from (Hopper((128, n)) for n in (256, 224, 192, 160, 128, 96, 64, 32))
    yield from (Hopper((256, n)) for n in (128, 64))
    yield from (Hopper((64, n), consumers=1) for n in (256, 128, 64, 32))
    yield from (Hopper(shape, roles="alternate") for shape in ((128, 128), (64, 256), (128, 64)))
    yield from (Hopper(shape, roles="turns") for shape in ((128, 256), (256, 128), (128, 128)))
    yield from (Hopper((192, n), 3, roles) for n in (128, 192) for roles in ("share", "turns"))


def candidates(problem: Problem, gpu: Gpu) -> Iterator[Hopper]:
    product = _product(problem, gpu)
    if product is None:
        return
    for shape, cluster in combinations(_shapes(), ((1, 1), (2, 1), (1, 2))):
        config = replace(shape, cluster=cluster)
        schedule = config._schedule(product)
        single = replace(schedule, cluster=(1, 1)).counts(product.problem)
        if any(size > 1 and count == 1 for size, count in zip(cluster, single)):
            continue
        if schedule.reduces and (cluster[1] > 1 or config.roles == "alternate"):
            continue
        if product.promotes and config.consumers == 3 and config.tile[1] > 128:
            continue
        for parts in product.ways_to_split(schedule, gpu.clusters(math.prod(cluster))):
            stages = replace(config, parts=parts)._planned(product, gpu).stages
            # A consumer that waits for its turn holds on to all the stages of a tile.
            if stages >= max(2, single[2] if config.roles == "turns" else 0):
                yield replace(config, parts=parts)

"""Choosing the Hopper kernel's tiles, and launching it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from numba_tc import tile
from numba_tc._integers import round_up
from numba_tc._isa import dtypes, wgmma
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Map, Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import packing, partials
from numba_tc.linalg.epilogue import Kind
from numba_tc.linalg.kernels import hopper
from numba_tc.linalg.outputs import Destination, Output
from numba_tc.linalg.plans import hopper_costs
from numba_tc.linalg.plans.tensor_cores import Product, destination, without_repeats
from numba_tc.linalg.problem import Problem
from numba_tc.linalg.schedule import Schedule

_STEP_BYTES = 128
_MOST_STAGES = 16
_BARRIER_BYTES = 1024
_MOST_ACCUMULATOR_REGISTERS = {1: (128, 128), 2: (128, 192), 3: (96, 128)}
"""By the number of consumers: beside any epilogue, and beside a plain one."""


@dataclass(frozen=True)
class Hopper:
    """A configuration of `kernels.hopper`."""

    tile: tuple[int, int]
    """The rows and columns of a block's tile of the result."""
    consumers: int = 2
    """The warpgroups that multiply."""
    roles: Literal["share", "turns", "alternate"] = "share"
    """They share each tile, share it but take turns on the tensor cores, or alternate between tiles."""
    cluster: tuple[int, int] = (1, 1)
    """The blocks of a cluster along M and N."""
    parts: int = 1
    """How many blocks share the K of a tile or, in a reduction, a row of tiles."""

    def build(self, design: hopper.Design) -> Any:
        """The kernel. A subclass may return a changed copy."""
        return hopper.build(design)

    @property
    def _rows(self) -> int:
        """Of one consumer."""
        return self.tile[0] if self.roles == "alternate" else self.tile[0] // self.consumers

    def _schedule(self, product: Product) -> Schedule:
        splitting, depth = product.problem.splitting, _STEP_BYTES // product.dtypes[0].nbytes
        if splitting and splitting.pieces > 1:
            depth = splitting.pieces * splitting.piece_depth
        return Schedule((*self.tile, depth), self.cluster, product.problem.reduction is not None)

    def _loaded_rows(self, product: Product) -> int:
        can_stop_short = product.have_k_contiguous[0] and self.cluster == (1, 1)
        return min(round_up(product.problem.m, 16), self.tile[0]) if can_stop_short else self.tile[0]

    def _design(self, product: Product, part: Problem) -> hopper.Design:
        """Shared memory goes to three stages, then to the epilogue's operands, then to further stages."""
        schedule = self._schedule(product)
        stage_bytes = sum(self.tile) * schedule.tile[2] * product.dtypes[0].nbytes

        def stages(output: Output) -> int:
            room = product.gpu.target.shared_bytes - _BARRIER_BYTES - output.shared_bytes
            return min(room // stage_bytes, _MOST_STAGES)

        output = product.output(part, 4 * self.consumers, (self._rows // 4, self.tile[1]))
        for index in _matrix_operands(part):
            with_it = replace(output, prefetched=(*output.prefetched, index))
            output = with_it if with_it.has_whole_pieces and stages(with_it) >= 3 else output
        if stages(output) < min(stages(narrow := replace(output, strip_bytes=64)), 4):
            output = narrow
        if output.stored and all(_can_store(result) for result in part.results):
            strips = math.prod(output.warp_shape) // math.prod(output.strip)
            options = [replace(output, uses_tma=True, buffers=n) for n in (4, 2, 1) if strips % n == 0]
            output = next(option for option in options if stages(option) >= min(stages(output), 5))
        elif stages(wide := replace(output, strip_bytes=256)) >= min(stages(output), 5):
            output = wide  # each row of a strip ends in two partial sectors, which L2 is slow to write
        # The producer prefetches a tile's operands. From many tiles ahead they would not stay in L2.
        steps = schedule.counts(product.problem)[2]
        count = min(stages(output), max(2, steps)) if output.prefetched else stages(output)
        return hopper.Design(
            schedule,
            output,
            product.dtypes,
            product.orders,
            count,
            self.consumers,
            alternate=self.roles == "alternate",
            # A consumer that waits for its turn holds back all the stages of a tile that it shares.
            take_turns=self.roles == "alternate" or (self.roles == "turns" and count >= steps),
            promote=product.promotes,
            pieces=part.splitting.pieces if part.splitting else 1,
            loaded_rows=self._loaded_rows(product),
        )

    def _planned(self, product: Product) -> hopper.Design:
        """The design, but for its schedule and loaded rows, which are all that the cluster changes."""
        key = self.tile, self.consumers, self.roles, self.parts > 1
        if key not in product.designs:
            part = product.problem
            if self.parts > 1 and not part.reduction:
                part = part.storing(partials.partial_products(Program(product.gpu), part, 1)[0])
            product.designs[key] = self._design(product, part)
        return product.designs[key]

    def _fits_in_registers(self, product: Product) -> bool:
        registers = self._rows * self.tile[1] * product.dtypes[2].nbytes // (4 * hopper.WARPGROUP)
        problem, epilogue = product.problem, product.problem.epilogue
        if product.promotes:  # a partial sum takes as many again, or half if that is whole panels wide
            return registers <= (64 if self.consumers == 3 else 128) and self.tile[1] != 224
        has_arrays = any(operand.kind.is_array for operand in epilogue.operands)
        is_plain = not (has_arrays or epilogue.function or problem.reduction or product.dtypes[0].bits == 64)
        return registers <= _MOST_ACCUMULATOR_REGISTERS[self.consumers][is_plain]

    def _suits(self, product: Product) -> bool:
        """Whether it can work for the problem, and could be the best."""
        problem, (m, n), (down, across) = product.problem, self.tile, self.cluster
        is_double = product.dtypes[0] is dtypes.float64
        if (self.roles != "share" and (product.promotes or is_double)) or (is_double and down * across > 1):
            return False
        if not product.gpu.clusters(down * across):
            return False
        if problem.reduction and (across > 1 or self.roles == "alternate"):
            return False
        has_short_lines = n % 64 and not product.have_k_contiguous[1] and product.dtypes[1].bits == 16
        if has_short_lines and problem.b.shape[2] > n and self.tile != (192, 96):  # which TMA is slow on
            return False
        # Each block of a cluster has a tile, and the factor that they share is not mostly padding.
        sides = (down, across, m, problem.m), (across, down, n, problem.b.shape[2])
        if any(
            (along > 1 and size <= side) or (sharing > 1 and 2 * size <= side)
            for along, sharing, side, size in sides
        ):
            return False
        return self._fits_in_registers(product)

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        product = _product(problem, gpu)
        assert product
        design = replace(
            self._planned(product), schedule=self._schedule(product), loaded_rows=self._loaded_rows(product)
        )
        multiplying = hopper_costs.seconds(design, product, self.parts)
        return product.packing_seconds + multiplying + product.completion_cost(self.parts)

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        product = _product(problem, gpu)
        assert product
        a, b = product.packed(program)
        with product.in_parts(program, self.parts) as part:
            design = self._design(product, part)
            (m, n, k), (down, across) = design.schedule.tile, self.cluster
            work = design.schedule.work(product.problem, self.parts, (a.shape[0], b.shape[0]), gpu)
            program.launch(
                self.build(design),
                min(int(work.jobs), gpu.clusters(down * across)) * down * across,
                hopper.WARPGROUP * (self.consumers + 1),
                _map(program, a, (design.loaded_rows, k), product.orders[0], across),
                _map(program, b, (k, n), product.orders[1], down),
                work,
                _destination(program, part, design.output, m),
                overlap=True,
            )


def _destination(program: Program, part: Problem, output: Output, rows: int) -> Destination:
    """With tensor maps for what TMA stores and prefetches, in tiles of that many rows."""
    results = [_map(program, item, output.strip) if output.uses_tma else item for item in part.results]
    maps, width = [], output.warp_shape[1]
    for index in output.prefetched:
        matrices = without_repeats(_matrix_operands(part)[index])
        whole = program.tensor_map(matrices, (1, rows, width), inner_axis=2)
        maps.append((whole, _map(program, matrices, (16, width))))
    return destination(part, results, maps)


def _matrix_operands(problem: Problem) -> dict[int, Tensor]:
    """Those of the epilogue's operands that are whole matrices which TMA can load, by their place."""
    return {
        index: argument
        for index, (operand, argument) in enumerate(zip(problem.epilogue.operands, problem.operands))
        if operand.kind is Kind.MATRIX and isinstance(argument, Tensor) and _can_load(argument)
    }


def _can_load(matrices: Tensor) -> bool:
    return matrices.dtype.bits <= 64 and packing.is_packed(matrices, matrices.dtype, "row")


def _can_store(matrices: Tensor) -> bool:
    ends_evenly = matrices.shape[2] * matrices.dtype.nbytes % 16 == 0  # TMA clips a store in 16-byte pieces
    return ends_evenly and _can_load(matrices)


def _map(
    program: Program, tensor: Tensor, shape: tuple[int, int], order: str = "row", blocks: int = 1
) -> Map:
    box, swizzle = tile.box(shape, tensor.dtype, order, blocks)
    inner_axis = 2 if order == "row" else 1
    # Fetching two steps of a line at once gains 3% where memory is the limit, and costs nothing elsewhere.
    return program.tensor_map(tensor, (1, *box), swizzle=swizzle, l2_promotion=256, inner_axis=inner_axis)


@functools.lru_cache(maxsize=8)
def _product(problem: Problem, gpu: Gpu) -> Product | None:
    product = Product.of(problem, gpu, transposable_bits=(16, 64)) if gpu.target.has(wgmma.TARGETS) else None
    if product is None:
        return None
    a, b, accumulator = product.dtypes
    return product if a is dtypes.float64 or accumulator in wgmma.ACCUMULATORS.get((a, b), ()) else None


_SHAPES = (
    *(Hopper((128, n)) for n in (256, 224, 192, 160, 128, 96, 64, 32, 16)),
    *(Hopper((256, n)) for n in (192, 160, 144, 128, 96, 64)),
    *(Hopper((64, n), consumers=1) for n in (256, 192, 160, 128, 112, 96, 80, 64, 48, 32)),
    *(Hopper(shape, roles="alternate") for shape in ((128, 128), (128, 64), (64, 128), (64, 64))),
    *(Hopper(shape, roles="turns") for shape in ((128, 256), (256, 128), (128, 128))),
    *(Hopper((192, n), consumers=3) for n in (192, 160, 128, 96)),
    Hopper((384, 128), consumers=3),
    Hopper((192, 128), consumers=3, roles="turns"),
)
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2))


def candidates(problem: Problem, gpu: Gpu) -> Iterator[Hopper]:
    product = _product(problem, gpu)
    if product is None:
        return
    for shape, cluster in itertools.product(_SHAPES, _CLUSTERS):
        whole = replace(shape, cluster=cluster)
        if not whole._suits(product):
            continue
        ways = product.ways_to_split(whole._schedule(product), gpu.clusters(math.prod(cluster)))
        for parts in [1] if shape.roles == "alternate" else ways:  # which needs jobs of equal length
            config = replace(whole, parts=parts)
            design = config._planned(product)
            keeps_roles = design.take_turns == (shape.roles != "share")
            if design.stages >= 2 and design.output.has_whole_pieces and keeps_roles:
                yield config

"""Choosing the Hopper kernel's tiles, and launching it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from numba_tc._integers import round_up
from numba_tc._isa import dtypes, wgmma
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc.linalg import packing, partials
from numba_tc.linalg.epilogue import Kind
from numba_tc.linalg.kernels import hopper
from numba_tc.linalg.outputs import Output
from numba_tc.linalg.plans import hopper_costs, hopper_outputs
from numba_tc.linalg.plans.hopper_outputs import tile_map
from numba_tc.linalg.plans.tensor_cores import Product
from numba_tc.linalg.problem import Problem
from numba_tc.linalg.schedule import Schedule
from numba_tc.linalg.sending import STRIP_ROWS

_STEP_BYTES = 128
_LONG_K = 256
_LARGEST_STEP = 2**31 - 1
_BARRIER_BYTES = 1024
_MOST_ACCUMULATOR_REGISTERS = {1: (128, 128), 2: (128, 192), 3: (80, 128)}
"""By the number of consumers: beside any epilogue, and beside a plain one."""
_FUNCTION_REGISTERS = 8
"""Kept free for an epilogue's own values."""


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
    swapped: bool = False
    """Whether it computes the transpose. A tile's rows come in steps of 64, and its columns in steps of 8."""
    stream_k: bool = False
    """Whether blocks that would idle in the last wave take over steps of others' tiles."""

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
        elif product.is_in_float64 and self._has_room_for_deep_steps(product):
            depth *= 2  # mma.sync pauses between steps
        reduces = product.problem.reduction is not None
        return Schedule((*self.tile, depth), self.cluster, reduces, self.stream_k)

    def _has_room_for_deep_steps(self, product: Product) -> bool:
        is_busy = product.has_busy_epilogue or (product.arrays and not product.have_k_contiguous[0])
        most = 64 if is_busy else 96 if product.is_complex else 128
        most = 32 if product.is_complex and product.is_stored_by_threads else most
        has_registers = self._accumulator_registers(product) <= most
        return has_registers and sum(self.tile) <= 256 and product.problem.k >= _LONG_K

    def _loaded_rows(self, product: Product) -> int:
        can_stop_short = product.have_k_contiguous[0] and self.cluster == (1, 1)
        return min(round_up(product.problem.m, 16), self.tile[0]) if can_stop_short else self.tile[0]

    def _loaded_columns(self, product: Product) -> int:
        n, line = self.tile[1], _STEP_BYTES // product.dtypes[1].nbytes
        is_exact = product.have_k_contiguous[1] or product.problem.b.shape[2] <= n or product.is_in_float64
        return n if is_exact else round_up(n, line)

    def _grains(self, product: Product, output: Output) -> tuple[int, int]:
        """The steps in which a tile may move: whole strips, and whole lines of a factor along them."""
        if product.problem.is_in_place:  # none moves, since it would read what its neighbour writes
            return _LARGEST_STEP, _LARGEST_STEP
        line = _STEP_BYTES // product.dtypes[0].nbytes
        rows, columns = (1 if is_line else line for is_line in product.have_k_contiguous)
        return math.lcm(rows, STRIP_ROWS), math.lcm(columns, output.grain)

    def _stages(self, product: Product, output: Output) -> int:
        """How many fit beside an output."""
        lines, depth = self.tile[0] + self._loaded_columns(product), self._schedule(product).tile[2]
        room = product.gpu.target.shared_bytes - _BARRIER_BYTES - output.shared_bytes
        return room // (lines * depth * product.dtypes[0].nbytes)

    def _output(self, product: Product, part: Problem) -> Output:
        simplest = product.output(part, 4 * self.consumers, 4, (self._rows // 4, self.tile[1]))
        spare = _MOST_ACCUMULATOR_REGISTERS[self.consumers][True] - self._accumulator_registers(product)
        if simplest.operand_registers > max(spare, 64) - (32 if product.is_in_float64 else 0):
            simplest = replace(simplest, is_crowded=True)
        order = "col" if self.swapped else "row"
        steps = self._schedule(product).counts(product.problem)[2]
        output = hopper_outputs.fitted(simplest, part, order, functools.partial(self._stages, product), steps)
        if self.roles != "share" or product.promotes or product.is_in_float64:
            return output  # Turns hide the stores anyway, and the others have no registers to spare.
        return hopper_outputs.deferring(
            output, spare - (_FUNCTION_REGISTERS if part.epilogue.function else 0)
        )

    def _design(self, product: Product, part: Problem) -> hopper.Design:
        schedule, output = self._schedule(product), self._output(product, part)
        steps = schedule.counts(product.problem)[2]
        stages = min(self._stages(product, output), hopper_outputs.useful_stages(output, steps))
        return hopper.Design(
            schedule,
            output,
            product.dtypes,
            product.orders,
            stages,
            self.consumers,
            alternate=self.roles == "alternate",
            # A consumer that waits for its turn holds back all the stages of a tile that it shares.
            take_turns=self.roles == "alternate" or (self.roles == "turns" and stages >= steps),
            promote=product.promotes,
            pieces=part.splitting.pieces if part.splitting else 1,
            # Three consumers with so short a product take up to a quarter longer with it.
            prefetch=bool(output.prefetched) and (self.consumers < 3 or steps > 2),
            loaded_rows=self._loaded_rows(product),
            loaded_columns=self._loaded_columns(product),
        )

    def _planned(self, product: Product) -> hopper.Design:
        """The design that many candidates share, each of which has it `_completed`."""
        key = self.tile, self.consumers, self.roles, self.parts > 1
        if key not in product.designs:
            product.designs[key] = self._design(product, product.part if self.parts > 1 else product.problem)
        return product.designs[key]

    def _completed(self, design: hopper.Design, product: Product) -> hopper.Design:
        """With all that the cluster and the number of parts change."""
        schedule, stages = self._schedule(product), design.stages
        _, tiles, steps = schedule.division(product.problem, self.parts)
        if steps <= stages <= tiles * steps // 2:
            stages -= stages % steps  # which then keep a's tile for all of a job's tiles
        return replace(design, schedule=schedule, stages=stages, loaded_rows=self._loaded_rows(product))

    def _accumulator_registers(self, product: Product) -> int:
        return self._rows * self.tile[1] * product.dtypes[2].nbytes // (4 * hopper.WARPGROUP)

    def _fits_in_registers(self, product: Product) -> bool:
        """Beyond these limits ptxas spills."""
        registers, problem, arrays = self._accumulator_registers(product), product.problem, product.arrays
        is_plain = not (arrays or problem.epilogue.function or problem.reduction)
        operations = problem.reduction.operations if problem.reduction else ()
        if operations and (len(operations) > 2 or arrays > 4 or product.is_complex):
            return registers <= (32 if product.is_in_float64 or self.consumers == 3 else 64)
        if product.promotes:  # a partial sum takes as many again, or half if that is whole panels wide
            is_tight = arrays > 2 and product.is_complex and product.is_stored_by_threads
            most = (64 if self.consumers == 3 else 128) * (0.75 if is_tight else 1)
            return registers <= most and self.tile[1] not in (208, 224)
        if product.is_in_float64:  # fragments of the factors take registers too, and more for more rows
            has_room = self._rows == 64 or is_plain
            most = 64 if "logsumexp" in operations else 96 if product.has_busy_epilogue else 128
            return has_room and registers <= min(most, _MOST_ACCUMULATOR_REGISTERS[self.consumers][False])
        return registers <= _MOST_ACCUMULATOR_REGISTERS[self.consumers][is_plain]

    def _suits(self, product: Product) -> bool:
        """Whether it can work for the problem, and could be the best."""
        problem, (m, n), (down, across) = product.problem, self.tile, self.cluster
        is_double = product.is_in_float64
        if self.roles != "share" and (product.promotes or is_double):
            return False
        if n == 8 and not is_double:  # only there is the smallest product still long enough to share out
            return False
        # In float64 a cluster only saves power, which the largest tiles are short of.
        if is_double and down * across > (2 if self._accumulator_registers(product) == 128 else 1):
            return False
        if not product.gpu.clusters(down * across):
            return False
        if problem.reduction and (across > 1 or self.roles == "alternate"):
            return False
        if (m > 128 and m >= 2 * problem.m) or (n > 64 and n >= 2 * problem.b.shape[2]):  # a smaller one fits
            return False
        is_padded = self._loaded_columns(product) > n
        if is_padded and (self.swapped or n % 32):  # so few of its lines start on a sector that TMA is slow
            return False
        # Each block of a cluster has a tile, and the factor that they share is not mostly padding.
        sides = (down, across, m, problem.m), (across, down, n, problem.b.shape[2])
        if any(
            (along > 1 and size <= side) or (sharing > 1 and 2 * size <= side)
            for along, sharing, side, size in sides
        ):
            return False
        return self._fits_in_registers(product)

    def _would_drift(self, product: Product) -> bool:
        """Over many long jobs, blocks that stay drift apart along K, and stop sharing their loads in L2.

        With a cluster for each job, neighbours start together. At 16384³ that reads a quarter as much.
        """
        # fp8's jobs are shorter, so a block's start counts for more. The other types have larger tiles.
        is_fp8 = product.promotes and not product.problem.splitting
        least_k, least_waves = (8192, 40) if is_fp8 else (4096, 24)
        if not (is_fp8 or product.is_in_float64) or product.problem.k < least_k:
            return False
        jobs, _, _ = self._schedule(product).division(product.problem, self.parts)
        return jobs >= least_waves * product.gpu.clusters(math.prod(self.cluster))

    def _has_room_for_stream_k(self, product: Product) -> bool:
        """In float64. These are the cases in which ptxas has been seen to spill."""
        is_widened = product.dtypes[0] is not product.dtypes[2]
        is_short = product.is_complex and product.problem.k < _LONG_K
        is_tight = self._accumulator_registers(product) == 96 or product.is_stored_by_threads
        return not (is_widened or is_short or (product.arrays and is_tight))

    def _suits_stream_k(self, product: Product) -> bool:
        """Blocks that are at different depths share less in L2, which only the quickest tiles can afford."""
        if self.consumers != 2 or self.roles != "share" or product.promotes or product.problem.reduction:
            return False
        if product.is_in_float64:
            is_large = self._accumulator_registers(product) >= 64
            gains = is_large and self._has_room_for_stream_k(product) and not self._would_drift(product)
        else:
            is_quickest = math.prod(self.tile) == 128 * 256 and math.prod(self.cluster) == 2
            # It spills beside a busy epilogue, and loses time beside stores by threads.
            gains = (
                is_quickest and not product.has_busy_epilogue and self._planned(product).output.route.uses_tma
            )
        if not gains:
            return False
        clusters = product.gpu.clusters(math.prod(self.cluster))
        jobs, _, steps = self._schedule(product).division(product.problem, 1)
        return jobs > clusters and jobs % clusters > 0 and 2 * clusters * steps <= _LARGEST_STEP

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        return self.estimator(problem, gpu)(hopper_costs.FITTED)

    def estimator(self, problem: Problem, gpu: Gpu) -> Callable[[hopper_costs.Constants], float]:
        """The cost as a function of the model's constants."""
        product = _product(problem, gpu, self.swapped)
        assert product
        design = self._completed(self._planned(product), product)
        return functools.partial(
            hopper_costs.seconds, design, product, self.parts, not self._would_drift(product)
        )

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        product = _product(problem, gpu, self.swapped)
        assert product
        if self.stream_k and not self._suits_stream_k(product):  # the last portion of a larger problem
            replace(self, stream_k=False).record(problem, gpu, program)
            return
        a, b = product.packed(program)
        with product.in_parts(program, self.parts) as part:
            design = self._completed(self._design(product, part), product)
            (m, _, k), (down, across) = design.schedule.tile, self.cluster
            grains = self._grains(product, design.output)
            work = design.schedule.work(product.problem, self.parts, (a.shape[0], b.shape[0]), gpu, grains)
            jobs, resident = int(work.jobs), gpu.clusters(down * across)
            blocks = (jobs if self._would_drift(product) else min(jobs, resident)) * down * across
            sizes = blocks, 4 * self.consumers, math.prod(self.tile)
            relay = partials.relay(program, *sizes, product.dtypes[2]) if self.stream_k else ()
            program.launch(
                self.build(design),
                blocks,
                hopper.WARPGROUP * (self.consumers + 1),
                tile_map(program, a, (design.loaded_rows, k), product.orders[0], across),
                tile_map(program, b, (k, design.loaded_columns), product.orders[1], down),
                work,
                hopper_outputs.destination_of(program, part, design.output, m),
                relay,
                overlap=True,
            )


@functools.lru_cache(maxsize=8)
def _product(problem: Problem, gpu: Gpu, swapped: bool) -> Product | None:
    if not gpu.target.has(wgmma.TARGETS) or (swapped and not _can_swap(problem)):
        return None
    # The tensor cores have no float32, but float64 holds each product, and is as fast as the ordinary cores.
    dtype, is_allowed = problem.a_dtype, problem.precision in ("full", "fast") and gpu.has_fast_float64
    part = dtypes.part_of(dtype)
    if part is dtypes.float64 or (part is dtypes.float32 and is_allowed):
        product = Product.of(problem, gpu, (dtype.bits,), swapped)
        accumulator = dtypes.complex128 if dtype.kind == "complex" else dtypes.float64
        return product and replace(product, dtypes=(dtype, dtype, accumulator))
    product = Product.of(problem, gpu, (16,), swapped)
    return (
        product if product and product.dtypes[2] in wgmma.ACCUMULATORS.get(product.dtypes[:2], ()) else None
    )


def _can_swap(problem: Problem) -> bool:
    """Only TMA moves the columns of a tile at full speed."""
    if (
        problem.reduction
        or problem.splitting
        or any(each.kind is Kind.MATRIX for each in problem.epilogue.operands)
    ):
        return False
    return packing.can_store(problem.along_rows().results, "row")


# Each is the best by some per cent for some products. More would slow planning, and compile more often.
_SHAPES = (
    *(Hopper((128, n)) for n in (256, 224, 208, 192, 176, 160, 144, 128, 96, 64, 32)),
    *(Hopper((128, n), swapped=True) for n in (224, 208, 160, 144, 96, 80, 48, 32, 16)),
    *(Hopper((256, n)) for n in (192, 160, 144, 128, 64)),
    Hopper((256, 160), swapped=True),
    *(Hopper((64, n), consumers=1) for n in (192, 160, 128, 112, 80, 64, 48, 32, 16, 8)),
    *(Hopper((64, n), consumers=1, swapped=True) for n in (112, 48, 32, 16)),
    *(Hopper((192, n), consumers=3) for n in (192, 160, 128, 96)),
    *(Hopper((192, n), consumers=3, swapped=True) for n in (160, 96)),
    *(Hopper(shape, roles="alternate") for shape in ((128, 128), (64, 128))),
    *(Hopper(shape, roles="turns") for shape in ((128, 256), (256, 128), (128, 128))),
    Hopper((192, 128), consumers=3, roles="turns"),
)
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2))
_UNSPLIT = [replace(shape, cluster=cluster) for shape in _SHAPES for cluster in _CLUSTERS]


def candidates(problem: Problem, gpu: Gpu) -> Iterator[Hopper]:
    products = {swapped: _product(problem, gpu, swapped) for swapped in (False, True)}
    for whole in _UNSPLIT:
        product = products[whole.swapped]
        if product is None or not whole._suits(product):
            continue
        ways = product.numbers_of_parts(whole._schedule(product), gpu.clusters(math.prod(whole.cluster)))
        for parts in [1] if whole.roles == "alternate" else ways:  # which needs jobs of equal length
            config = whole if parts == 1 else replace(whole, parts=parts)
            design = config._planned(product)
            keeps_roles = design.take_turns == (whole.roles != "share")
            if design.stages >= 2 and design.output.has_whole_pieces and keeps_roles:
                yield config
                if parts == 1 and config._suits_stream_k(product):
                    yield replace(config, stream_k=True)

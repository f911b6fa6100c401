"""Choosing how the Hopper kernel's results leave, and the tensor maps that go with that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from numba_tc import tile
from numba_tc._runtime.program import Map, Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import packing
from numba_tc.linalg.epilogue import Kind
from numba_tc.linalg.outputs import Destination, Output
from numba_tc.linalg.plans.tensor_cores import destination, without_repeats
from numba_tc.linalg.problem import Problem
from numba_tc.linalg.sending import STRIP_ROWS, Route

_MOST_BUFFERED_COLUMNS = 256
_MOST_STAGES = 16
_SECTOR_BYTES = 32


def useful_stages(output: Output, steps: int) -> int:
    """The producer prefetches the epilogue's operands, and from many tiles ahead they would leave L2."""
    return min(max(2, steps), _MOST_STAGES) if output.prefetched else _MOST_STAGES


def fitted(output: Output, part: Problem, order: str, stages: Callable[[Output], int], steps: int) -> Output:
    """Shared memory goes to three stages, then to the epilogue's operands, then to further stages."""
    for index in _matrix_operands(part):
        with_it = replace(output, prefetched=(*output.prefetched, index))
        output = with_it if with_it.has_whole_pieces and stages(with_it) >= 3 else output
    useful = useful_stages(output, steps)
    if stages(output) < min(stages(narrow := replace(output, strip_bytes=64)), 4, useful):
        output = narrow
    if not output.stored:
        return output
    least = min(stages(output), 5, useful)
    if packing.can_store(part.results, order):
        for each in _ways_to_cut(output, part, order):
            for buffers in range(min(each.strips, _MOST_BUFFERED_COLUMNS // each.strip[1]), 0, -1):
                if stages(with_tma := replace(each, route=Route(True, order, buffers))) >= least:
                    return with_tma
    wide = replace(output, strip_bytes=256)  # each row ends in partial sectors, which L2 is slow to write
    return wide if stages(wide) >= least else output


def _ways_to_cut(output: Output, part: Problem, order: str) -> Iterator[Output]:
    """The best first. TMA stores rows of one sector so slowly that storing some columns twice is quicker."""
    is_short = output.strip[1] * max(dtype.nbytes for dtype in output.stored) <= _SECTOR_BYTES
    # Only with whole pieces does the strip that moves back still start at a multiple of 16 bytes.
    if is_short and order == "row" and not part.is_in_place and output.has_whole_pieces:
        overlapping = replace(output, strips_may_overlap=True)
        if output.warp_shape[1] > 2 * overlapping.strip[1]:
            yield overlapping
    yield output


def deferring(output: Output, spare_registers: int) -> Output:
    """The registers that the product and the operands leave hold strips."""
    route, (_, width) = output.route, output.strip
    if not output.stored or (width % 32 and not route.uses_tma):
        return output
    deferred = min(
        output.strips - route.buffers * route.uses_tma,
        (spare_registers - output.operand_registers) // output.strip_registers,
    )
    cuts = 1 if route.uses_tma else max(width // 32, 2)
    return replace(output, route=replace(route, deferred=deferred, cuts=cuts)) if deferred > 0 else output


def destination_of(program: Program, part: Problem, output: Output, rows: int) -> Destination:
    """With tensor maps for what TMA stores and prefetches, in tiles of that many rows."""
    route = output.route
    results = [
        tile_map(program, item, output.strip, route.order) if route.uses_tma else item
        for item in part.results
    ]
    maps, width = [], output.warp_shape[1]
    for index in output.prefetched:
        matrices = without_repeats(_matrix_operands(part)[index])
        whole = program.tensor_map(matrices, (1, rows, width), inner_axis=2)
        maps.append((whole, tile_map(program, matrices, (STRIP_ROWS, width))))
    return destination(part, results, maps)


def _matrix_operands(problem: Problem) -> dict[int, Tensor]:
    """Those of the epilogue's operands that are whole matrices which TMA can load, by their place."""
    return {
        index: argument
        for index, (operand, argument) in enumerate(zip(problem.epilogue.operands, problem.operands))
        if operand.kind is Kind.MATRIX and isinstance(argument, Tensor) and _can_load(argument)
    }


def _can_load(matrices: Tensor) -> bool:
    """Rows of complex128 would soon be longer than a box."""
    return matrices.dtype.bits <= 64 and packing.is_packed(matrices, matrices.dtype, "row")


def tile_map(
    program: Program, tensor: Tensor, shape: tuple[int, int], order: str = "row", blocks: int = 1
) -> Map:
    box, swizzle = tile.box(shape, tensor.dtype, order, blocks)
    inner_axis = 2 if order == "row" else 1
    # Fetching two steps of a line at once gains 3% where memory is the limit, and costs nothing elsewhere.
    return program.tensor_map(tensor, (1, *box), swizzle=swizzle, l2_promotion=256, inner_axis=inner_axis)

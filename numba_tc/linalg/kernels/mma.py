"""The product with mma.sync, for every GPU from Turing on.

The work is cut three times:

    block tile        M×N of the result; K comes through shared memory, `k` columns at a time
    warp tile         the block tile's share of one warp, held in registers as 16×8 blocks
    instruction tile  one mma.sync: 16×8×16 for 16-bit floats

Two pipelines keep the tensor cores fed. cp.async fills the stages of shared memory several steps ahead of
their use, and ldmatrix loads the fragments of the next instruction tile while this one is multiplied.

    global --cp.async--> stage 0 | stage 1 | stage 2 --ldmatrix--> fragments, next fragments --mma.sync--> acc

The shared tiles are swizzled, so neither the copies nor ldmatrix meet bank conflicts.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

from numba import cuda

import numba_tc as tc
from numba_tc import mma, pipeline, tile, warp
from numba_tc.linalg.outputs import Output
from numba_tc.linalg.schedule import Schedule


@dataclass(frozen=True)
class Design:
    """All that is fixed when the kernel is compiled."""

    schedule: Schedule
    output: Output
    dtypes: tuple[Any, Any, Any]
    """Of a, of b and of the accumulator."""
    orders: tuple[str, str]
    stages: int
    warps: tuple[int, int]
    """Down the block tile, and across it."""
    instruction: tuple[int, int, int]
    promote: bool
    """Whether each step's product is added on the ordinary cores, which round where tensor cores truncate."""

    @property
    def shared_bytes(self) -> int:
        """The results pass through the memory that the stages had."""
        (m, n, k), (a, b, _) = self.schedule.tile, self.dtypes
        return max(self.stages * k * (m * a.nbytes + n * b.nbytes), self.output.shared_bytes)


@functools.lru_cache(maxsize=256)
def build(design: Design) -> Any:
    """The kernel, for one block to a job."""
    schedule, output, stages = design.schedule, design.output, design.stages
    (m, n, k), (down, across), depth = schedule.tile, design.warps, design.instruction[2]
    a_dtype, b_dtype, accumulator = design.dtypes
    A = mma.fragment("a", design.instruction, a_dtype)
    B = mma.fragment("b", design.instruction, b_dtype)
    a_count, b_count = m // (16 * down), n // (8 * across)  # the fragments of one warp
    factors = ((m, k), a_dtype, stages, design.orders[0]), ((k, n), b_dtype, stages, design.orders[1])

    @tc.jit(cache=True, launch_bounds=(32 * math.prod(design.warps), 1))
    def mma_product(a: Any, b: Any, work: Any, destination: Any) -> None:
        (a_tiles, b_tiles), strips = tile.overlay(factors, output.tiles)
        writer = output.open(destination, strips)
        zeros = tile.zeros((m, n), accumulator, warps=(down, across))
        warp_row, warp_column = zeros.warp_origin
        warps = zeros.warps

        warp.release_next_kernel()
        warp.wait_for_previous_kernel()
        if cuda.blockIdx.x >= schedule.jobs(work):
            return
        job = schedule.job(work, cuda.blockIdx.x)

        for count in range(job.tiles):  # more than one only in a reduction
            column = job.column + count * n

            # Fill all stages but one. A step past the end still commits, which keeps the count of groups.
            for step in range(stages - 1):
                if step < job.steps:
                    at = job.k + step * k
                    a_corner, b_corner = (job.a_matrix, job.row, at), (job.b_matrix, at, column)
                    tile.copy_async(a_tiles[step], a, a_corner, warps=warps, aligned=True)
                    tile.copy_async(b_tiles[step], b, b_corner, warps=warps, aligned=True)
                pipeline.commit()
            pipeline.wait_prior(stages - 2)
            cuda.syncthreads()

            reading, writing = 0, stages - 1
            a_fragments = a_tiles[0].fragments(A, (warp_row, 0), a_count, 16 * down)
            b_fragments = b_tiles[0].fragments(B, (0, warp_column), b_count)
            acc = total = zeros
            for step in range(job.steps):
                for inner in tc.unroll(0, k, depth):
                    if inner == 0:  # refill the stage that the last step emptied
                        if step + stages - 1 < job.steps:
                            at = job.k + (step + stages - 1) * k
                            a_corner, b_corner = (job.a_matrix, job.row, at), (job.b_matrix, at, column)
                            tile.copy_async(a_tiles[writing], a, a_corner, warps=warps, aligned=True)
                            tile.copy_async(b_tiles[writing], b, b_corner, warps=warps, aligned=True)
                        pipeline.commit()
                    if inner == k - depth:  # the next fragments are in the next stage
                        pipeline.wait_prior(stages - 2)
                        cuda.syncthreads()
                        writing = reading
                        reading = 0 if reading == stages - 1 else reading + 1

                    following = (inner + depth) % k
                    next_a = a_tiles[reading].fragments(A, (warp_row, following), a_count, 16 * down)
                    next_b = b_tiles[reading].fragments(B, (following, warp_column), b_count)
                    acc = tile.mma_sync(a_fragments, b_fragments, acc)
                    a_fragments, b_fragments = next_a, next_b
                if design.promote:
                    total, acc = total + acc, zeros

            cuda.syncthreads()  # the results, or the next tile, overwrite the stages
            prepared = writer.prepare(zeros, job, job.row, column)
            writer = prepared.take(total if design.promote else acc)
        writer.finish(zeros, job, job.row)

    return mma_product

"""The product on Hopper: TMA feeds wgmma through a ring of shared tiles.

Each block stays on its multiprocessor and works through many tiles. One thread, the producer, only starts
copies; it runs ahead into the next tile while the consumer warpgroups finish the last one. The blocks of a
cluster have neighbouring tiles, and each loads half of the operand that they share for both.

    producer    | load tile 0   | load tile 1    | load tile 2
    consumers     | multiply 0    | out | multiply 1    | out |
    stores                           | store 0 ..... |     | store 1 |

Consumers either share each tile, by rows, or alternate between tiles. When they take turns on the tensor
cores, one's epilogue hides under the other's product.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from numba import cuda

import numba_tc as tc
from numba_tc import cluster, mbarrier, staged, tile, tma, warp
from numba_tc.linalg.outputs import Output
from numba_tc.linalg.relay import hand_over, take_over
from numba_tc.linalg.schedule import Schedule

WARPGROUP = 128
FIRST_TURN_BARRIER = 8
"""Each consumer waits for its turn at a named barrier of its own, from this one on."""
REGISTERS = {2: (40, 232), 3: (32, 160)}
"""Of the producer and of a consumer, by the number of consumers."""


@dataclass(frozen=True)
class Design:
    """All that is fixed when the kernel is compiled."""

    schedule: Schedule
    output: Output
    dtypes: tuple[Any, Any, Any]
    """Of a, of b and of the accumulator."""
    orders: tuple[str, str]
    stages: int
    consumers: int
    alternate: bool
    """Whether each consumer has whole tiles. Those that do must take turns, or they would overrun a phase."""
    take_turns: bool
    """Consumers that share a tile can only take turns if all of its steps fit in the stages."""
    promote: bool
    """Whether each step's product is added on the ordinary cores, which round where tensor cores truncate."""
    pieces: int
    """A step holds this many ever smaller pieces of the same numbers, side by side along K."""
    prefetch: bool
    """Whether the producer brings the epilogue's matrices into L2, a tile ahead of the consumers' copies."""
    loaded_rows: int
    """Of a's tile. Below a short matrix it is zeroed once, because TMA is slow to fill lines with zeros."""
    loaded_columns: int
    """Of b's tile. It may have more than are multiplied, because TMA is slow on short lines too."""


@staged.operation
def terms(a: Any, b: Any, top: Any, shape: tuple[int, int], pieces: int) -> Any:
    """A consumer's pairs of pieces whose products matter, the smallest first. As a rule there is one."""
    (rows, n), depth = shape, b.shape[0] // pieces
    pairs = [(i, order - i) for order in reversed(range(pieces)) for i in range(order + 1)]
    return (
        tuple(a.wgmma_part((top, i * depth), (rows, depth)) for i, _ in pairs),
        tuple(b.wgmma_part((j * depth, 0), (depth, n)) for _, j in pairs),
    )


@functools.lru_cache(maxsize=256)
def build(design: Design) -> Any:
    """The kernel, for blocks of one warpgroup more than there are consumers."""
    schedule, output, stages, consumers = design.schedule, design.output, design.stages, design.consumers
    (m, n, k), (down, across) = schedule.tile, schedule.cluster
    a_dtype, b_dtype, accumulator = design.dtypes
    blocks = down * across
    sharing_a = across, down  # so many blocks, whose ranks are so far apart
    teams = consumers if design.alternate else 1  # how many jobs a block has in hand
    rows = m * teams // consumers  # of one consumer
    is_float64 = staged.part_of(accumulator) is staged.float64  # wgmma has none, so that is mma.sync
    # The registers that the warpgroups start with are dealt out again, since the producer needs few.
    producer_registers, consumer_registers = REGISTERS.get(consumers, (0, 0))

    @tc.jit(
        cache=True, cluster=blocks if blocks > 1 else None, launch_bounds=(WARPGROUP * (consumers + 1), 1)
    )
    def hopper(a_map: Any, b_map: Any, work: Any, destination: Any, relay: Any) -> None:
        a = tile.shared((m, k), a_dtype, stages, design.orders[0])
        b = tile.shared((k, design.loaded_columns), b_dtype, stages, design.orders[1])
        writer = output.open(destination)
        tma.prefetch_map(a_map)
        tma.prefetch_map(b_map)
        if design.loaded_rows < m and warp.group_index() == 0:
            blank = tile.zeros((64, k), accumulator, warps=tile.team(4))
            for stage in range(stages):
                for row in range(design.loaded_rows // 64 * 64, m, 64):
                    tile.write(a[stage], (row, 0), blank)
            tma.fence()
        ring = tile.ring(stages, warps=4 * consumers // teams, blocks=blocks)
        warp.release_next_kernel()
        warp.wait_for_previous_kernel()  # all that came before overlaps it, and touches no array
        jobs, (first, clusters), group = schedule.jobs(work), schedule.clusters(), warp.group_index()

        if group == consumers:  # the producer
            if consumers > 1:
                warp.decrease_registers(producer_registers)
            if warp.index() == 4 * consumers:
                for number in range(first, jobs, clusters):
                    job = schedule.job(work, number)
                    # Along a row of tiles, if each stage always gets the same step, it has a's part already.
                    keeps_a = schedule.reduces and stages % job.steps == 0
                    for count in range(job.tiles):
                        column = job.column + count * n
                        needs_a = not keeps_a or count * job.steps < stages
                        for step in range(job.steps):
                            a_tile = a[ring.stage].part((0, 0), (design.loaded_rows, k))
                            b_tile, barrier = b[ring.stage], ring.barrier
                            a_corner = job.a_matrix, job.row, job.k + step * k
                            b_corner = job.b_matrix, job.k + step * k, column
                            ring.wait_until_free()
                            if warp.elect():
                                mbarrier.arrive_expect_tx(barrier, needs_a * a_tile.nbytes + b_tile.nbytes)
                                if needs_a:
                                    tile.copy_async(a_tile, a_map, a_corner, barrier, multicast=sharing_a)
                                tile.copy_async(b_tile, b_map, b_corner, barrier, multicast=down)
                            ring = ring.next()
                        if design.prefetch:
                            writer.prefetch(job.matrix, job.row, column)
        else:
            if consumers > 1:
                warp.increase_registers(consumer_registers)
            zeros = tile.zeros((rows, n), accumulator, warps=tile.team(4))
            team, top = (group, 0) if design.alternate else (0, group * rows)
            my_turn, next_turn = FIRST_TURN_BARRIER + group, FIRST_TURN_BARRIER + (group + 1) % consumers
            if design.take_turns and group == consumers - 1:  # the first turn is nobody else's to give
                warp.barrier_arrive(next_turn, 2 * WARPGROUP)
            if design.alternate:
                ring = ring.next(team * work.steps)

            for number in range(first + team * clusters, jobs, teams * clusters):
                job = schedule.job(work, number)
                for count in range(job.tiles):
                    prepared = writer.prepare(zeros, job, job.row + top, job.column + count * n)
                    acc = zeros
                    if schedule.stream_k and job.is_resumed:
                        acc = take_over(relay, (cuda.blockIdx.x, writer.warp), zeros)
                    if design.promote or is_float64:
                        for _ in range(job.steps):
                            ring.wait()
                            left, right = terms(a[ring.stage], b[ring.stage], top, (rows, n), design.pieces)
                            acc = tile.matmul(left, right, acc, promote=design.promote)
                            ring.release(only_wgmma=not is_float64)
                            ring = ring.next()
                    else:
                        if design.take_turns:
                            warp.barrier_sync(my_turn, 2 * WARPGROUP)
                        ring.wait()
                        left, right = terms(a[ring.stage], b[ring.stage], top, (rows, n), design.pieces)
                        running = tile.matmul_async(left, right, acc, accumulate=job.is_resumed)
                        for step in range(1, job.steps):  # one product is always queued behind another
                            last, ring = ring, ring.next()
                            ring.wait()
                            left, right = terms(a[ring.stage], b[ring.stage], top, (rows, n), design.pieces)
                            running = tile.matmul_async(left, right, running)
                            tile.wait_prior(1)
                            last.release(only_wgmma=True)
                            prepared = prepared.trickle(step, job.steps, group)
                        if design.take_turns:
                            warp.barrier_arrive(next_turn, 2 * WARPGROUP)
                        acc = tile.wait(running)
                        ring.release(only_wgmma=True)
                        # Alternating, the stages that follow hold the other consumers' tiles.
                        ring = ring.next(1 + (teams - 1) * job.steps if design.alternate else 1)
                    if schedule.stream_k and job.is_unfinished:
                        hand_over(relay, (cuda.blockIdx.x + blocks, writer.warp), acc)
                        writer = prepared.skip()
                    else:
                        writer = prepared.take(acc)
                writer = writer.finish(zeros, job, job.row + top)
            writer.close()

        if blocks > 1:  # a block's barriers must outlive its neighbour's last arrival
            warp.sync()
            cluster.arrive(relaxed=True)
            cluster.wait()

    return hopper

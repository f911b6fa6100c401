"""Shuffles, barriers, fences and the registers that say where a block is."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tc._isa.dtypes import int32, uint64
from numba_tc._isa.instruction import Instruction
from numba_tc._sim.barriers import Phase
from numba_tc._sim.hazards import report
from numba_tc._sim.instructions.meetings import uniform, warpgroup_of
from numba_tc._sim.instructions.opcodes import handles, parse
from numba_tc._sim.memory import REGION_BITS, WINDOW, WINDOW_BITS
from numba_tc._sim.places import LANE_IDS, WARP, Vector

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

_REGISTERS = 2**16
_RANK_FIELD = 2**REGION_BITS - WINDOW
_NANOSECONDS_PER_ROUND = 1000


def shuffle(mode: str, values: Vector, operand: Vector) -> Vector:
    step = operand.astype(np.int64) % WARP
    sources = {"idx": step, "up": LANE_IDS - step, "down": LANE_IDS + step, "bfly": LANE_IDS ^ step}[mode]
    return values[np.where((sources >= 0) & (sources < WARP), sources, LANE_IDS)]


@handles("shfl.sync")
def _shuffle(batch: Batch, instruction: Instruction, values: Vector, operand: Vector) -> Vector:
    return shuffle(parse(instruction.name).modifiers[2], values, operand)


@handles("elect.sync")
def _elect(batch: Batch, instruction: Instruction) -> Vector:
    return batch.lanes.ids[0] == LANE_IDS


@handles("tie")
def _tie(batch: Batch, instruction: Instruction, registers: Vector) -> Vector:
    return registers


@handles(
    "bar.warp.sync",
    "griddepcontrol",
    "fence.mbarrier_init",
    "prefetch",
    "cp.async.bulk.prefetch",
)
def _nothing(batch: Batch, instruction: Instruction, *inputs: Any) -> None:
    """These change timing only, beyond bringing the threads of their scope together."""


@handles("setmaxnreg")
def _set_registers(batch: Batch, instruction: Instruction, count: int) -> None:
    """A block has the registers that its threads start with, a multiple of 8 each, and no more."""
    budgets, warps = batch.block.register_budgets, len(batch.block.warps)
    budgets.update(dict.fromkeys(warpgroup_of(batch.warp), count))
    start = min(_REGISTERS // (WARP * warps) // 8 * 8, 256)
    wanted = sum(budgets.values())
    if len(budgets) == warps and wanted > start * warps:
        report(
            f"deadlock: the warpgroups ask for {wanted // 4} registers a thread in all, "
            f"and the block starts with {start * warps // 4}",
            batch.access().describe("reached"),
            cure="lower the counts given to warp.increase_registers or warp.decrease_registers",
        )


@handles("trap")
def _trap(batch: Batch, instruction: Instruction) -> None:
    raise RuntimeError(f"{batch.name} trapped in {batch.warp.name(batch.lanes)}")


@handles("fence.proxy.async")
def _fence_proxy(batch: Batch, instruction: Instruction) -> None:
    if "global" not in parse(instruction.name):
        batch.warp.clock.fence_proxy()
        batch.warp.advance()


def arrive_at_barrier(batch: Batch, number: int, threads: int | None) -> Phase:
    phase = batch.block.barriers[number].current(threads)
    counts = [WARP * len(batch.block.warps) if count is None else count for count in (threads, phase.threads)]
    if counts[0] != counts[1]:
        report(
            f"barrier {number} is given {counts[0]} threads while others wait at it for {counts[1]}",
            batch.access().describe("reached"),
            cure="give each use of a barrier its own number; cuda.syncthreads() has number 0",
        )
    phase.arrive(batch.warp, batch.lanes)
    return phase


def wait_at_barrier(batch: Batch, name: str, phase: Phase) -> None:
    batch.wait_until(phase.is_complete, lambda: f"at {name}, {phase}")
    batch.warp.clock.join(phase.clock)


@handles("bar.sync", "bar.arrive")
def _named_barrier(batch: Batch, instruction: Instruction, numbers: Vector, threads: Vector) -> None:
    number = uniform(batch, numbers, "the barrier's number")
    phase = arrive_at_barrier(batch, number, uniform(batch, threads, "the count of threads"))
    if "sync" in parse(instruction.name):
        wait_at_barrier(batch, f"barrier {number}", phase)


@handles("barrier.cluster.arrive")
def _arrive_in_cluster(batch: Batch, instruction: Instruction) -> None:
    arrived, lanes = batch.warp.cluster_phases, batch.lanes.ids.tolist()
    if not arrived.keys().isdisjoint(lanes):
        _report_unpaired(batch)
    phase = batch.block.cluster.barrier.current(None)
    phase.arrive(batch.warp, batch.lanes)
    arrived.update(dict.fromkeys(lanes, phase))


@handles("barrier.cluster.wait")
def _wait_in_cluster(batch: Batch, instruction: Instruction) -> None:
    for phase in dict.fromkeys(
        [batch.warp.cluster_phases.pop(lane, None) for lane in batch.lanes.ids.tolist()]
    ):
        wait_at_barrier(batch, "the cluster's barrier", phase or _report_unpaired(batch))


def _report_unpaired(batch: Batch) -> Any:
    problem = "cluster.arrive and cluster.wait do not alternate"
    report(problem, batch.access().describe("called"), cure="follow each arrive with one wait")


@handles("mov.u32 %cluster_ctarank", "mov.u32 %cluster_nctarank", "mov.u32 %clusterid", "mov.u32 %nclusterid")
def _cluster_register(batch: Batch, instruction: Instruction) -> Vector:
    name, _, axis = instruction.name.partition("%")[2].partition(".")
    found = {
        "cluster_ctarank": batch.block.rank,
        "cluster_nctarank": math.prod(batch.launch.cluster),
        "clusterid": batch.block.cluster.index,
        "nclusterid": batch.launch.cluster_counts,
    }[name]
    return batch.constant(getattr(found, axis) if axis else found, int32)


@handles("mov.u64 %globaltimer")
def _timer(batch: Batch, instruction: Instruction) -> Vector:
    return batch.constant(batch.launch.rounds * _NANOSECONDS_PER_ROUND, uint64)


@handles("mapa")
def _map_to_peer(batch: Batch, instruction: Instruction, addresses: Vector, ranks: Vector) -> Vector:
    mapped = addresses.astype(np.int64) & ~_RANK_FIELD | ranks.astype(np.int64) << WINDOW_BITS
    return mapped.astype(addresses.dtype)


@handles("getctarank")
def _rank_of(batch: Batch, instruction: Instruction, addresses: Vector) -> Vector:
    return ((addresses.astype(np.int64) & _RANK_FIELD) >> WINDOW_BITS).astype(np.int32)

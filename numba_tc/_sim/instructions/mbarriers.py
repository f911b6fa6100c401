"""mbarrier."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from numba_tc._isa.instruction import Instruction
from numba_tc._sim import memory
from numba_tc._sim.barriers import MBarrier
from numba_tc._sim.hazards import Access, Kind, report
from numba_tc._sim.instructions.opcodes import handles, parse
from numba_tc._sim.places import WARP, Vector

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

_INIT = Kind("mbarrier.init", uses_banks=False)
_NBYTES = 8
_INIT_CURE = "call mbarrier.init in one thread, and then cuda.syncthreads() or cluster.sync() in all"


def find(access: Access, address: int) -> MBarrier:
    rank, offset = divmod(address, memory.WINDOW)
    block = memory.block_at(access, rank)
    barrier = block.mbarriers.get(offset)
    if barrier is None:
        problem = f"the mbarrier at {block.launch.shared_layout.name_byte(offset)} has not been initialised"
        report(problem, access.describe("used"), cure=_INIT_CURE)
    if not barrier.init.is_before(access.warps[0].clock):
        lines = barrier.init.describe("initialised"), access.describe("then used")
        report(f"missing barrier: {barrier.name} may not be initialised yet", *lines, cure=_INIT_CURE)
    return barrier


def _each(batch: Batch, addresses: Vector) -> Iterator[tuple[MBarrier, Access]]:
    """Each barrier that the lanes name, while only those that name it are active."""
    for address in dict.fromkeys(addresses[batch.lanes.ids].tolist()):
        with batch.only(batch.lanes.where(addresses == address)):
            access = batch.access()
            yield find(access, address), access


@handles("mbarrier.init")
def _init(batch: Batch, instruction: Instruction, addresses: Vector, counts: Vector) -> None:
    access, lanes, starts = batch.access(_INIT), batch.lanes.ids, batch.addresses(addresses)
    memory.write(access, "shared", starts, np.zeros((len(lanes), _NBYTES), np.uint8), lanes)
    for offset, count in zip((starts % memory.WINDOW).tolist(), counts[lanes].tolist()):
        name = f"the mbarrier at {batch.launch.shared_layout.name_byte(offset)} in block {batch.block.index}"
        batch.block.mbarriers[offset] = MBarrier(name, next(batch.launch.agents), count, access)


@handles("mbarrier.arrive", "mbarrier.expect_tx")
def _arrive(batch: Batch, instruction: Instruction, addresses: Vector, nbytes: Vector | None = None) -> None:
    for barrier, access in _each(batch, addresses):
        expected = 0 if nbytes is None else int(nbytes[batch.lanes.ids].sum())
        if "arrive" in parse(instruction.name):
            barrier.arrive(access, len(batch.lanes.ids), expected)
        else:
            barrier.expected_bytes += expected
    batch.launch.activity += 1


@handles("cp.async.mbarrier.arrive")
def _arrive_on_copies(batch: Batch, instruction: Instruction, addresses: Vector) -> None:
    for barrier, access in _each(batch, addresses):
        barrier.copies += [copy for copy, _ in batch.warp.groups["copies"].pending if copy.in_flight]
        if "noinc" in parse(instruction.name):
            barrier.arrive(access, len(batch.lanes.ids))


@handles("mbarrier.test_wait.parity", "mbarrier.try_wait.parity")
def _wait(batch: Batch, instruction: Instruction, addresses: Vector, parities: Vector) -> Vector | None:
    """A record with no output is the whole loop, and one with an output is one poll."""
    complete = np.zeros(WARP, bool)
    for barrier, _ in _each(batch, addresses):
        for parity in set(parities[batch.lanes.ids].tolist()):
            is_complete = _poll(batch, barrier, parity, blocking=not instruction.outputs)
            complete[batch.lanes.mask & (parities == parity)] = is_complete
    return complete if instruction.outputs else None


def _poll(batch: Batch, barrier: MBarrier, parity: int, blocking: bool) -> bool:
    def is_complete() -> bool:
        return barrier.phase % 2 != parity

    def awaited() -> str:
        return f"for parity {parity} of {barrier}"

    # A second miss within one operation is a loop, which would never let another thread run.
    if blocking or batch.awaits_mbarrier:
        batch.awaits_mbarrier = True
        batch.wait_until(is_complete, awaited)
    batch.awaits_mbarrier = not is_complete()
    if batch.awaits_mbarrier:
        batch.poll_failed(awaited)
        return False
    batch.warp.clock.join(barrier.completed)
    return True

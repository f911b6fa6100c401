"""Barriers in shared memory that count arrivals and bytes."""

from collections.abc import Iterable

from numba_tc._isa import targets
from numba_tc._isa.dtypes import boolean, uint32, uint64
from numba_tc._isa.instruction import Instruction, address, result, source

NBYTES = 8
LARGEST_COUNT = 2**20 - 1
"""Of arrivals, and of bytes in flight."""

_AMPERE_ON, _HOPPER_ON = targets.since("sm_80"), targets.since("sm_90a")
_BARRIER = {"addr": address("shared", NBYTES)}
_WITH_BYTES = _BARRIER | {"txCount": source(uint32)}
_WITH_PARITY = _BARRIER | {"phaseParity": source(uint32)}


def _poll(verb: str, exists_on: frozenset[str]) -> Instruction:
    text = f"mbarrier.{verb}.shared::cta.b64 $waitComplete, [$addr], $phaseParity;"
    return Instruction(text, {"waitComplete": result(boolean)} | _WITH_PARITY, exists_on)


def _until_complete(poll: Instruction) -> Instruction:
    """The loop stays in PTX, where ptxas knows it for a wait and keeps the warp's registers uniform."""
    text = f"{{ .reg .pred done; again: {poll.name} done, [$addr], $phaseParity; @!done bra again; }}"
    return Instruction(text, _WITH_PARITY, poll.targets, name=poll.name)


INIT = Instruction(
    "mbarrier.init.shared::cta.b64 [$addr], $count;", _BARRIER | {"count": source(uint32)}, _AMPERE_ON
)
FENCE_INIT = Instruction("fence.mbarrier_init.release.cluster;", {}, _HOPPER_ON)

ARRIVE = Instruction("mbarrier.arrive.shared::cta.b64 _, [$addr];", _BARRIER, _AMPERE_ON)
ARRIVE_IN_PEER = Instruction("mbarrier.arrive.shared::cluster.b64 _, [$addr];", _BARRIER, _HOPPER_ON)
ARRIVE_FOR_CLUSTER = Instruction(
    "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [$addr];", _BARRIER, _HOPPER_ON
)
ARRIVE_EXPECT_TX = Instruction(
    "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$addr], $txCount;", _WITH_BYTES, _HOPPER_ON
)
ARRIVE_EXPECT_TX_IN_PEER = Instruction(
    "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [$addr], $txCount;", _WITH_BYTES, _HOPPER_ON
)
EXPECT_TX = Instruction("mbarrier.expect_tx.shared::cta.b64 [$addr], $txCount;", _WITH_BYTES, _HOPPER_ON)
ARRIVE_ON_COPIES = Instruction(
    "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$addr];", _BARRIER, _AMPERE_ON
)
HOLD_FOR_COPIES = Instruction("cp.async.mbarrier.arrive.shared::cta.b64 [$addr];", _BARRIER, _AMPERE_ON)

TEST = _poll("test_wait.parity", _AMPERE_ON)
TEST_FOR_CLUSTER = _poll("test_wait.parity.acquire.cluster", _HOPPER_ON)
SPIN = _until_complete(TEST)
WAIT = _until_complete(_poll("try_wait.parity", _HOPPER_ON))
WAIT_FOR_CLUSTER = _until_complete(_poll("try_wait.parity.acquire.cluster", _HOPPER_ON))

NANOSECONDS = Instruction("mov.u64 $d, %globaltimer;", {"d": result(uint64)}, name="mov.u64 %globaltimer")
ADD_TO_TALLY = Instruction(
    "red.relaxed.cluster.shared::cluster.add.u64 [$a], $b;",
    {"a": address("shared", 8), "b": source(uint64)},
    _HOPPER_ON,
)
"""These two serve the checked mode. They are no part of the family, so `records` leaves them out."""


def records() -> Iterable[Instruction]:
    yield from (INIT, FENCE_INIT, ARRIVE, ARRIVE_IN_PEER, ARRIVE_FOR_CLUSTER)
    yield from (ARRIVE_EXPECT_TX, ARRIVE_EXPECT_TX_IN_PEER, EXPECT_TX, ARRIVE_ON_COPIES, HOLD_FOR_COPIES)
    yield from (TEST, TEST_FOR_CLUSTER, SPIN, WAIT, WAIT_FOR_CLUSTER)

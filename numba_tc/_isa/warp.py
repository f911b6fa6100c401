"""Election, shuffles, barriers, register budgets and dependent launches."""

from collections.abc import Iterable

from numba_tc._isa import targets
from numba_tc._isa.dtypes import boolean, uint32
from numba_tc._isa.instruction import Instruction, immediate, result, source

NAMED_BARRIERS = 16
REGISTER_COUNTS = range(24, 257, 8)

_HOPPER_ON = targets.since("sm_90a")
_SHUFFLED = {"d": result(uint32), "a": source(uint32), "b": source(uint32)}
_BARRIER = {"a": source(uint32), "b": source(uint32)}

ELECT = Instruction("elect.sync _|$p, 0xffffffff;", {"p": result(boolean)}, _HOPPER_ON, "warp")
SHUFFLE = Instruction("shfl.sync.idx.b32 $d, $a, $b, 31, 0xffffffff;", _SHUFFLED, scope="warp")
SHUFFLE_XOR = Instruction("shfl.sync.bfly.b32 $d, $a, $b, 31, 0xffffffff;", _SHUFFLED, scope="warp")
SYNC = Instruction("bar.warp.sync 0xffffffff;", {}, scope="warp")
BARRIER_SYNC = Instruction("bar.sync $a, $b;", _BARRIER, scope="warp")
BARRIER_ARRIVE = Instruction("bar.arrive $a, $b;", _BARRIER, scope="warp")
INCREASE_REGISTERS = Instruction(
    "setmaxnreg.inc.sync.aligned.u32 $count;", {"count": immediate()}, _HOPPER_ON, "warpgroup"
)
DECREASE_REGISTERS = Instruction(
    "setmaxnreg.dec.sync.aligned.u32 $count;", {"count": immediate()}, _HOPPER_ON, "warpgroup"
)
WAIT_FOR_PREVIOUS_KERNEL = Instruction("griddepcontrol.wait;", {}, _HOPPER_ON)
RELEASE_NEXT_KERNEL = Instruction("griddepcontrol.launch_dependents;", {}, _HOPPER_ON)


def records() -> Iterable[Instruction]:
    yield from (ELECT, SHUFFLE, SHUFFLE_XOR, SYNC, BARRIER_SYNC, BARRIER_ARRIVE)
    yield from (INCREASE_REGISTERS, DECREASE_REGISTERS, WAIT_FOR_PREVIOUS_KERNEL, RELEASE_NEXT_KERNEL)

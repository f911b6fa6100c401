"""Bringing together the threads that execute an instruction as one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tc._isa.instruction import Instruction
from numba_tc._sim.hazards import report
from numba_tc._sim.instructions.opcodes import Inputs
from numba_tc._sim.places import EVERY_LANE, WARP, lanes_of

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch
    from numba_tc._sim.scheduler import Warp

WARPGROUP = 128
_WARPS = WARPGROUP // WARP
_IGNORING_RETURNED_LANES = ("bar.", "barrier.", "elect.", "shfl.")


@dataclass(eq=False)
class _Meeting:
    inputs: dict[int, Inputs] = field(default_factory=dict)
    """By the lanes, or the warp, that brought them."""
    started: bool = False
    outcome: list[Any] = field(default_factory=list)

    def attend(
        self, batch: Batch, name: str, scope: str, all_here: Callable[[], bool], lead: Callable[[], Any]
    ) -> Any:
        """Whoever first finds everyone here runs `lead`, which may block in turn, for all of them."""
        batch.collective = name, scope
        batch.wait_until(lambda: self.started or all_here(), lambda: f"for the rest of their {scope}")
        batch.collective = None
        if not self.started:
            self.started = True
            self.outcome.append(lead())
        batch.wait_until(lambda: self.outcome, lambda: f"at {name}")
        return self.outcome[0]


def in_warp(
    batch: Batch, name: str, members: int, inputs: Inputs, action: Callable[[Inputs], Any], place: Any = None
) -> Any:
    """Run `action` once, on the inputs of all live lanes among `members`. It orders their accesses."""
    warp, key = batch.warp, (name, members, place)
    if not members & warp.live & ~batch.lanes.bits and key not in warp.meetings:
        warp.advance()
        return action(inputs)
    meeting = warp.meetings.setdefault(key, _Meeting())
    meeting.inputs[batch.lanes.bits] = inputs

    def lead() -> Any:
        del warp.meetings[key]
        merged = dict(inputs)
        for bits, given in meeting.inputs.items():
            for operand, vector in given.items():
                if isinstance(vector, np.ndarray):
                    merged[operand] = np.where(lanes_of(bits).mask, vector, merged[operand])
        warp.advance()
        with batch.only(lanes_of(sum(meeting.inputs))):
            return action(merged)

    return meeting.attend(batch, name, "warp", lambda: not members & warp.live & ~sum(meeting.inputs), lead)


def whole_warp(
    batch: Batch, instruction: Instruction, inputs: Inputs, action: Callable[[Inputs], Any]
) -> Any:
    def complete(given: Inputs) -> Any:
        if batch.lanes.bits != EVERY_LANE and not instruction.name.startswith(_IGNORING_RETURNED_LANES):
            report(
                f"not all threads of a warp reach {batch.name} ({instruction.name})",
                batch.access().describe("reached"),
                cure="call it in all 32 lanes: launch whole warps, and let no lane skip it or return first",
            )
        outputs = action(given)
        batch.warp.advance()
        return outputs

    place = None if instruction.name.startswith(("shfl.", "bar.warp")) else batch.site
    return in_warp(batch, instruction.name, EVERY_LANE, inputs, complete, place)


def warpgroup_of(warp: Warp) -> list[Warp]:
    first = warp.number - warp.number % _WARPS
    return warp.block.warps[first : first + _WARPS]


def whole_warpgroup(
    batch: Batch, instruction: Instruction, inputs: Inputs, action: Callable[[Inputs], Any]
) -> Any:
    """`action` gets and gives vectors of 128 threads."""
    meetings, key = warpgroup_of(batch.warp)[0].meetings, (instruction, batch.site)
    position = batch.warp.number % _WARPS

    def with_other_warps(given: Inputs) -> Any:
        meeting = meetings.setdefault(key, _Meeting())
        meeting.inputs[position] = given

        def lead() -> Any:
            del meetings[key]
            parts = [meeting.inputs[number] for number in range(_WARPS)]
            return action(
                {
                    name: np.concatenate([part[name] for part in parts], -1)
                    if isinstance(x, np.ndarray)
                    else x
                    for name, x in given.items()
                }
            )

        outputs = meeting.attend(batch, batch.name, "warpgroup", lambda: len(meeting.inputs) == _WARPS, lead)
        return [output[..., WARP * position : WARP * (position + 1)] for output in outputs]

    return whole_warp(batch, instruction, inputs, with_other_warps)


def uniform(batch: Batch, vector: Any, what: str) -> int:
    """An operand that all threads of the instruction must agree on."""
    given = vector[batch.lanes.ids] if len(vector) == WARP else vector
    if (given != given[0]).any():
        report(
            f"the threads that call {batch.name} together disagree on {what}",
            batch.access().describe("called"),
            cure=f"compute {what} from the block's or the warp's index, not the thread's",
        )
    return int(given[0])

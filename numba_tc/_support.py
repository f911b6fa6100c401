"""Which instructions a GPU has."""

from __future__ import annotations

from importlib import import_module

from numba_tc._isa import targets
from numba_tc._isa.instruction import Instruction
from numba_tc._runtime.gpu import simulated

FAMILIES = (
    "wmma",
    "mma",
    "ldmatrix",
    "pipeline",
    "vector_mem",
    "cvt",
    "wgmma",
    "tma",
    "mbarrier",
    "cluster",
    "warp",
)


def family_records(family: str) -> tuple[Instruction, ...]:
    return tuple(import_module(f"numba_tc._isa.{family}").records())


def supported(target: str | tuple[int, int] | None = None) -> tuple[Instruction, ...]:
    """The record of each instruction variant that a target has; the current GPU by default.

    A record has `name` (the opcode with its modifiers), `text`, `operands`, `targets` and `scope`.

    Example:
        `[record.name for record in tc.supported("sm_86") if "bf16" in record.name]`
    """
    if target is None:
        from numba_tc._runtime import devices  # which loads the driver's bindings

        chosen = (simulated() or devices.device(devices.current_ordinal())).target
    else:
        chosen = targets.of(target)
    return tuple(
        record for family in FAMILIES for record in family_records(family) if chosen.has(record.targets)
    )

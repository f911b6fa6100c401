"""The GPUs that code is built for."""

from __future__ import annotations

import re
from dataclasses import dataclass

from numba_tc._isa.errors import UsageError

# The most shared memory that one block may use, in KiB, by compute capability.
_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99}
_LEAST_SHARED_KIB_AFTER_TURING = 99

NAMES = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a")
ALL = frozenset(NAMES)


def _number(name: str) -> int:
    return int(name[3:].rstrip("af"))


def since(name: str) -> frozenset[str]:
    """The listed targets from `name` on: where a portable instruction exists."""
    return frozenset(other for other in NAMES if _number(other) >= _number(name))


@dataclass(frozen=True)
class Target:
    """A compute capability, such as 90 for 9.0."""

    number: int

    @property
    def name(self) -> str:
        return f"sm_{self.number}{'a' if self.number >= 90 else ''}"

    @property
    def capability(self) -> tuple[int, int]:
        return divmod(self.number, 10)

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that one block may use."""
        return 1024 * _SHARED_KIB.get(self.number, _LEAST_SHARED_KIB_AFTER_TURING)

    @property
    def static_shared_bytes(self) -> int:
        """How much of it may be static. CUDA 12 allows only 48 KB on every target."""
        return self.shared_bytes if self.number >= 90 else 48 * 1024

    def has(self, targets: frozenset[str]) -> bool:
        """Whether an instruction that exists on `targets` exists here.

        A GPU that is not listed has what the nearest older target has and every later one kept.
        """
        if self.name in ALL:
            return self.name in targets
        nearest = [name for name in NAMES if _number(name) < self.number][-1]
        return since(nearest) <= targets

    def __str__(self) -> str:
        return self.name


def of(spelling: Target | str | tuple[int, ...]) -> Target:
    """The target for a name such as "sm_90" or "sm_90a", or for a compute capability such as (9, 0)."""
    if isinstance(spelling, Target):
        return spelling
    if isinstance(spelling, tuple):
        number = 10 * spelling[0] + spelling[1]
    elif isinstance(spelling, str) and re.fullmatch(r"sm_\d{2,3}[af]?", spelling):
        number = _number(spelling)
    else:
        raise UsageError(f"needs a target such as {', '.join(NAMES)}; got {spelling!r}")
    if number < 75:
        raise UsageError(f"needs a GPU from sm_75 (Turing) on, got sm_{number}")
    return Target(number)


def describe(targets: frozenset[str]) -> str:
    """A set of targets as a message or a table shows it."""
    listed = [name for name in NAMES if name in targets]
    if len(listed) > 1 and targets == since(listed[0]):
        return f"{listed[0]} and later"
    return ", ".join(listed)

"""A kernel that has been built for one target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Compiled:
    """The code of a kernel, and the resources that it uses."""

    name: str = field(repr=False)
    cubin: bytes = field(repr=False)
    registers: int
    """For each thread."""
    shared_bytes: int
    """The shared arrays and tiles of each block, without the dynamic memory that a launch asks for."""
    moved_bytes: int = field(repr=False)
    """How much of that `tc.jit` has put in dynamic shared memory, because it could not be static."""
    local_bytes: int
    """Spills and arrays that did not fit in registers. A fast kernel has none."""
    spilled_bytes: int = field(repr=False)
    """What its stores of spilled registers add up to."""
    warnings: tuple[str, ...]
    """What ptxas had to say. C75xx means that it serialised wgmma or dropped setmaxnreg."""
    threads: int | None = field(repr=False)
    """The block size that the kernel's tiles require."""
    cluster: tuple[int, ...] | None = field(repr=False)
    cooperative: bool = field(repr=False)
    """Whether it synchronises the whole grid."""
    exceptions: Mapping[int, Any] = field(repr=False)
    """What each error code stands for under `debug=True`: class, arguments and place."""
    make_ptx: Callable[[], str] = field(repr=False)

    @property
    def ptx(self) -> str:
        return self.make_ptx()

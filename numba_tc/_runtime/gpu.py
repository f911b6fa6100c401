"""What planning knows about a GPU, real or simulated."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from numba import cuda

from numba_tc._isa import targets
from numba_tc._isa.targets import Target


@dataclass(frozen=True)
class Gpu:
    """What a plan depends on, as in `Gpu("H100", "sm_90a", multiprocessors=132, l2_bytes=50 << 20)`."""

    name: str
    target: Target
    multiprocessors: int
    l2_bytes: int
    ordinal: int | None = None
    """None for the simulator, and for a GPU that is only compiled for."""
    cluster_counts: tuple[tuple[int, int], ...] = ()
    """Pairs of a size and the driver's answer to `clusters`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", targets.of(self.target))

    @property
    def has_fast_float64(self) -> bool:
        """The H800 and the H20 have the H100's target, but a sixtieth of its speed in float64."""
        return self.target.number in (80, 90, 100) and not re.search(r"\bH(800|20)\b", self.name)

    def clusters(self, size: int) -> int:
        """How many clusters run at once if each of their `size` blocks fills a multiprocessor."""
        return dict(self.cluster_counts).get(size, self.multiprocessors // size)


def simulator(target: Target | str = "sm_90a", multiprocessors: int = 4) -> Gpu:
    """Few multiprocessors, so that small products take several waves."""
    return Gpu("simulator", targets.of(target), multiprocessors, 1 << 20)


_simulated = ContextVar("simulated", default=simulator() if cuda.config.ENABLE_CUDASIM else None)
simulated = _simulated.get
"""The simulated GPU if launches go to the simulator, or else None."""


@contextmanager
def simulating(target: Target | str = "sm_90a", multiprocessors: int = 4) -> Iterator[Gpu]:
    """Send launches to the simulator, as NUMBA_ENABLE_CUDASIM=1 does. NumPy arrays are its device memory."""
    gpu = simulator(target, multiprocessors)
    token = _simulated.set(gpu)
    try:
        yield gpu
    finally:
        _simulated.reset(token)

"""`tc.simulate`, which imports the simulator only when it is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numba_tc._isa import targets

if TYPE_CHECKING:
    from numba_tc._sim.launch import Simulation


def simulate(kernel: Any, target: Any = "sm_90a", *, bank_conflicts: bool = False) -> Simulation:
    """Run a `@cuda.jit` or `@tc.jit` kernel on NumPy arrays, on the CPU.

    Launch the result as you would the kernel. It raises `tc.HazardError` at the first race, bad access or
    deadlock, naming the lines, the threads and the cure.

    Args:
        kernel: The kernel. It is not compiled, so `print` and `breakpoint` work in it.
        target: The GPU to imitate, such as "sm_80".
        bank_conflicts: Make each launch return its counts of bank conflicts by source line.

    Example:
        `tc.simulate(matmul)[(4, 4), 32](a, b, c)`
    """
    from numba_tc._sim.launch import Simulation

    return Simulation(kernel, targets.of(target), bank_conflicts)

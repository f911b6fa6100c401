"""The errors for a rule that is broken before anything runs, and for one that the simulator sees broken."""


class UsageError(TypeError, ValueError):
    """A wrong shape, dtype, alignment, address space or target. Numba reports it as a `TypingError`."""


class HazardError(RuntimeError):
    """A race, a bad access or a deadlock that the simulator found. It names the lines and the cure."""

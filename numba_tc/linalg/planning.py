"""Choosing the kernel for a problem: each one offers the configurations that suit, and the cheapest wins."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Protocol

from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc.linalg.problem import Problem

KERNELS = ("cores", "vector", "tiny")
"""The modules of `plans`. Each has `candidates(problem, gpu)`, which gives every configuration that suits."""


class Config(Protocol):
    """A frozen dataclass that says how one kernel is to compute a problem."""

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        """An estimate of the seconds that `record`'s launches take."""

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        """Add the launches to the program."""


@dataclass(frozen=True)
class Choice:
    """A configuration, and what it is expected to take."""

    kernel: str
    config: Config
    seconds: float

    def __str__(self) -> str:
        return f"{self.seconds * 1e6:10.1f} µs  {self.kernel}: {self.config}"


def choices(problem: Problem, gpu: Gpu) -> list[Choice]:
    """Everything that suits the problem, the cheapest first."""
    names = KERNELS if min(problem.m, problem.n, problem.k) > 0 else ("cores",)
    found = [
        Choice(name, config, config.cost(problem, gpu))
        for name in names
        for config in importlib.import_module(f"numba_tc.linalg.plans.{name}").candidates(problem, gpu)
    ]
    return sorted(found, key=lambda choice: choice.seconds)


def choose(problem: Problem, gpu: Gpu, config: Config | str | None = None) -> Choice:
    """The cheapest choice: of all, of the kernel that `config` names, or the one that is `config`."""
    if isinstance(config, str) and config not in KERNELS:
        raise ValueError(f"config must be one of {', '.join(map(repr, KERNELS))} or a plan's, got {config!r}")
    suitable = choices(problem, gpu)
    for choice in suitable:
        if config in (None, choice.kernel, choice.config) or 0 in (problem.m, problem.n, problem.k):
            return choice
    kernels = ", ".join(dict.fromkeys(repr(choice.kernel) for choice in suitable))
    raise ValueError(f"config={config!r} does not suit {problem} on {gpu.target}; {kernels} would")

"""Choosing the kernel for a problem: each one offers the configurations that suit, and the cheapest wins."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc.linalg import partials
from numba_tc.linalg.problem import Problem

KERNELS = ("hopper", "mma", "cores", "vector", "tiny", "split")
"""The modules of `plans`. Each has `candidates(problem, gpu)`, which gives every configuration that suits."""

_SECONDS = operator.attrgetter("seconds")
_MOST_STORED_VALUES = 1 << 18
_MOST_STORED_LINES = 16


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


@dataclass(frozen=True)
class StoreThenReduce:
    """A reduction of few values, which another configuration stores in workspace first."""

    storing: Config

    def cost(self, problem: Problem, gpu: Gpu) -> float:
        length = problem.n if problem.axis == -1 else problem.m
        storing = self.storing.cost(_unreduced(problem, Program(gpu)), gpu)
        return storing + partials.merge_cost(problem, length + 1, gpu)  # even one value takes the pass

    def record(self, problem: Problem, gpu: Gpu, program: Program) -> None:
        unreduced = _unreduced(problem, program)
        self.storing.record(unreduced, gpu, program)
        values = unreduced.results[0].transpose((2, 0, 1) if problem.axis == -1 else (1, 0, 2))
        partials.record_merge(program, problem, (values,), are_values=True)


def _unreduced(problem: Problem, program: Program) -> Problem:
    values = program.temporary((problem.batch, problem.m, problem.n), problem.epilogue.results[0])
    return replace(problem, results=(values,), reduction=None)


def _candidates(name: str, problem: Problem, gpu: Gpu) -> Iterator[Config]:
    module = importlib.import_module(f"numba_tc.linalg.plans.{name}")
    yield from module.candidates(problem, gpu)
    batch, m, n = problem.batch, problem.m, problem.n
    most_values = max(_MOST_STORED_VALUES, _MOST_STORED_LINES * batch * (m + n))
    if problem.reduction and 0 < batch * m * n <= most_values:
        yield from map(StoreThenReduce, module.candidates(_unreduced(problem, Program(gpu)), gpu))


def _choices_of(name: str, problem: Problem, gpu: Gpu) -> list[Choice]:
    return [Choice(name, config, config.cost(problem, gpu)) for config in _candidates(name, problem, gpu)]


def choices(problem: Problem, gpu: Gpu) -> list[Choice]:
    """Everything that suits the problem, the cheapest first."""
    names = KERNELS if min(problem.m, problem.n, problem.k) > 0 else ("cores",)
    return sorted((choice for name in names for choice in _choices_of(name, problem, gpu)), key=_SECONDS)


def require_known(config: object) -> None:
    if not (config is None or config in KERNELS or hasattr(config, "record")):
        names = ", ".join(map(repr, KERNELS))
        raise ValueError(f"config must be one of {names} or the .config of a plan, got {config!r:.80}")


def _matching(found: list[Choice], config: Config | str | None) -> list[Choice]:
    """A subclass of a configuration, which brings a kernel of its own, suits where that one does."""
    if config is None or isinstance(config, str):
        return found
    return [
        replace(choice, config=config)
        for choice in found
        if isinstance(config, type(choice.config)) and vars(config) == vars(choice.config)
    ]


def choose(problem: Problem, gpu: Gpu, config: Config | str | None = None) -> Choice:
    """The cheapest choice: of all, of the kernel that `config` names, or the one that is `config`."""
    if 0 in (problem.m, problem.n, problem.k):
        return choices(problem, gpu)[0]
    found: list[Choice] = []
    for name in (config,) if isinstance(config, str) else KERNELS:
        if not (config is None and name == "mma" and found):  # what the Hopper kernel takes, it does faster
            found += _matching(_choices_of(name, problem, gpu), config)
    if found:
        return min(found, key=_SECONDS)
    suitable = choices(problem, gpu)
    kernels = ", ".join(dict.fromkeys(repr(choice.kernel) for choice in suitable))
    raise ValueError(f"config={config!r} does not suit {problem} on {gpu.target}; {kernels} would")

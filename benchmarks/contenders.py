"""Each case as a user of numba_tc, of PyTorch or of JAX would write it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import numba_tc as tc
from benchmarks import fusions
from benchmarks.cases import Case
from benchmarks.timing import Graph, Timed, turns_for

SHORT_SECONDS = 100e-6

InputSets = Sequence[list[torch.Tensor]]


def with_numba_tc(case: Case, config: Any = None) -> Callable[..., Any]:
    def multiply(*inputs: torch.Tensor) -> Any:
        args, keywords = fusions.arguments(case, *inputs)
        return (tc.gemm_reduce if case.kind == "reduce" else tc.gemm)(*args, **keywords, config=config)

    return multiply


def torch_product(case: Case) -> Callable[..., Any]:
    """It takes `a`, `b` and perhaps `out=`."""
    if case.family == "fp8":
        one = torch.ones((), device="cuda")
        return functools.partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
    return torch._int_mm if case.family == "int8" else torch.matmul


def with_torch(case: Case) -> Callable[..., Any]:
    product, function = torch_product(case), fusions.ON_ARRAYS[case.function]
    return lambda a, b, *extras: function(torch, torch.nn.functional, product(a, b), *extras)


def with_torch_compile(case: Case) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(with_torch(case), mode="max-autotune-no-cudagraphs", dynamic=False)


ON_TENSORS = {"numba_tc": with_numba_tc, "eager": with_torch, "compile": with_torch_compile}


class Jax:
    """JAX runs on a stream of its own that cannot be captured, so the wall clock times it.

    The time of dispatching next to nothing is taken off. Dispatching may take as long as a short
    product, so that also runs with all its sets of inputs in one dispatch, and the faster way counts.
    """

    def __init__(self, case: Case, input_sets: InputSets) -> None:
        import jax
        import jax.numpy as jnp

        def one(*stored: Any) -> Any:
            a, b, *extras = case.oriented(stored)
            result_type = {"int8": jnp.int32, "fp8": jnp.bfloat16}.get(case.family)
            precision = "highest" if case.dtype in ("float32", "complex64") else None
            product = jnp.matmul(a, b, precision=precision, preferred_element_type=result_type)
            return fusions.ON_ARRAYS[case.function](jnp, jax.nn, product, *extras)

        def imported(tensor: torch.Tensor) -> Any:
            if case.family == "fp8":
                return jax.dlpack.from_dlpack(tensor.view(torch.uint8)).view(jnp.float8_e4m3fn)
            return jax.dlpack.from_dlpack(tensor)

        torch.cuda.synchronize()
        sets = [[imported(tensor) for tensor in stored] for stored in input_sets]
        each, nothing, small = jax.jit(one), jax.jit(jnp.sin), jnp.ones(1)

        def one_by_one(sets: list[Any]) -> list[Any]:
            return [each(*stored) for stored in sets]

        ways = [one_by_one, jax.jit(one_by_one)] if case.floor_seconds < SHORT_SECONDS else [one_by_one]
        turns = [functools.partial(way, sets) for way in ways]
        seconds = [min(self._wall_seconds(turn, 3) for _ in range(3)) / 3 for turn in turns]
        self._turn, self._nothing = turns[seconds.index(min(seconds))], lambda: [nothing(small)]
        self._turns = turns_for(min(seconds) / 2)
        self.calls = self._turns * len(sets)

    def _wall_seconds(self, work: Callable[[], Any], turns: int) -> float:
        start = time.perf_counter()
        for _ in range(turns):
            self._results = work()
        self._results[-1].block_until_ready()
        return time.perf_counter() - start

    def sample(self) -> float:
        latency = min(self._wall_seconds(self._nothing, 1) for _ in range(10))  # also wakes JAX's threads
        return (self._wall_seconds(self._turn, self._turns) - latency) / self.calls

    def result(self) -> torch.Tensor:
        return torch.from_dlpack(self._results[-1])


def prepared(name: str, case: Case, input_sets: InputSets) -> Timed:
    if name == "jax":
        return Jax(case, input_sets)
    return Graph(ON_TENSORS[name](case), [case.oriented(stored) for stored in input_sets])

"""What the plans' estimates of time share. The figures are an H100's, scaled by a GPU's size."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg.problem import Problem

LAUNCH_SECONDS = 2e-6
"""What even an empty kernel takes."""
LATENCY_SECONDS = 0.5e-6
"""A round trip to global memory."""
CYCLES_PER_SECOND = 1.7e9
_BYTES_PER_SECOND_AND_MULTIPROCESSOR = 3.0e12 / 132


def memory_seconds(nbytes: float, gpu: Gpu) -> float:
    return nbytes / (_BYTES_PER_SECOND_AND_MULTIPROCESSOR * gpu.multiprocessors)


def distinct_bytes(items: Iterable[Any]) -> int:
    """The size of the tensors among `items`, counting what is broadcast once."""
    return sum(
        item.dtype.nbytes * math.prod(size for size, stride in zip(item.shape, item.strides) if stride)
        for item in items
        if isinstance(item, Tensor)
    )


def traffic_seconds(problem: Problem, gpu: Gpu) -> float:
    """The time to read and write each array once, which no plan can beat."""
    return memory_seconds(distinct_bytes((problem.a, problem.b, *problem.operands, *problem.results)), gpu)


def multiply_adds_per_cycle(problem: Problem, gpu: Gpu) -> float:
    """On the ordinary cores of one multiprocessor."""
    accumulator = problem.accumulator
    is_double = accumulator.name in ("float64", "complex128")
    lanes = (
        2 if is_double and not gpu.has_fast_float64 else 64 if is_double or accumulator.is_integer else 128
    )
    return lanes / (4 if accumulator.kind == "complex" else 1)

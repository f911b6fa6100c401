"""Whether the arrays that a call writes share memory with those that it reads, or with each other."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_tc._runtime.view import View, numpy_at

Watch = tuple[int, int, int, int]
"""Two arrays, and the open range of differences of their pointers at which their extents meet."""


def watches(views: Sequence[View], out_count: int) -> list[Watch]:
    """What to test on each run, with the same shapes and strides, to tell that nothing overlaps."""
    spans = [[edge - view.pointer for edge in view.extent] for view in views]
    return [
        (out, other, spans[other][0] - spans[out][1], spans[other][1] - spans[out][0])
        for out in range(len(views) - out_count, len(views))
        for other in range(out)
        if views[out].device == views[other].device and 0 not in (*views[out].shape, *views[other].shape)
    ]


def overlaps(watched: Sequence[Watch], pointers: Sequence[int]) -> tuple[tuple[int, int, bool], ...]:
    """The pairs of arrays whose extents meet, and whether they start at the same address."""
    found: tuple[tuple[int, int, bool], ...] = ()
    for out, other, low, high in watched:
        if low < pointers[out] - pointers[other] < high:
            found += ((out, other, pointers[out] == pointers[other]),)
    return found


def require_writable(view: View, array: Any) -> None:
    if view.readonly:
        raise ValueError(f"out must be writable, got a read-only or immutable {type(array).__name__}")
    span = view.dtype.nbytes
    for stride, size in sorted(
        (abs(stride), size) for stride, size in zip(view.strides, view.shape) if size > 1
    ):
        if stride < span and 0 not in view.shape:
            raise ValueError(f"out overlaps itself, with shape {view.shape} and strides {view.strides}")
        span += (size - 1) * stride


def require_apart(outs: Sequence[View]) -> None:
    """Results may interleave, as the real and imaginary parts of one array do."""
    for pair in itertools.combinations(outs, 2):
        # NumPy only compares the addresses, so they may be a GPU's.
        first, second = (numpy_at(view.pointer, view.shape, view.strides, view.dtype, None) for view in pair)
        if np.shares_memory(first, second):
            raise ValueError("the arrays of out overlap each other")

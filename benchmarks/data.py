"""Random inputs for a case, and the error of a result."""

from __future__ import annotations

from typing import Any

import torch

from benchmarks import fusions
from benchmarks.cases import Case

CHECKED_ROWS = 509


def normal(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
    if dtype == "int8":
        return (32 * torch.randn(shape, device="cuda")).clamp(-128, 127).to(torch.int8)
    drawn_as = getattr(torch, "float32" if dtype.startswith("float8") else dtype)
    return torch.randn(shape, dtype=drawn_as, device="cuda").to(getattr(torch, dtype))


def inputs(case: Case) -> list[torch.Tensor]:
    """A and B as they are stored, then what the case fuses in."""
    batch = (case.batch,) if case.batch else ()
    shapes = (case.m, case.k), (case.k, case.n)
    a, b = (
        normal(batch + (shape[::-1] if order == "T" else shape), case.dtype)
        for shape, order in zip(shapes, case.layout)
    )
    if case.wide_range:
        a *= torch.exp2(60 * torch.rand_like(a) - 30)
        b *= torch.exp2(60 * torch.rand_like(b) - 30)
    if case.kind == "fused":
        return [a, b, normal((case.n,), case.dtype), normal((case.m, case.n), case.dtype)]
    if case.kind == "reduce":
        return [a, b, oriented(case, [a, b])[1].float().square().sum(0).to(b.dtype)]
    return [a, b]


def oriented(case: Case, stored: list[Any]) -> list[Any]:
    """A and B as they are multiplied, and the rest as it is."""
    return [x.T if order == "T" else x for x, order in zip(stored, case.layout)] + list(stored[2:])


def error(case: Case, stored: list[torch.Tensor], result: torch.Tensor) -> float:
    """The norm of the error over that of the float64 result, on evenly spaced rows or matrices."""
    a, b, *extras = oriented(case, stored)
    rows = torch.linspace(0, len(a) - 1, min(len(a), CHECKED_ROWS), dtype=torch.float64, device="cuda").long()
    wide = torch.complex128 if a.is_complex() else torch.float64
    a, b = a.to(wide)[rows], b.to(wide)
    exact, got = a @ (b[rows] if case.batch else b), result[rows]
    if case.function != "argmin":
        extras = [extra[rows] if extra.ndim == 2 else extra for extra in extras]
        exact = fusions.ON_ARRAYS[case.function](torch, torch.nn.functional, exact, *extras)
    else:  # A near tie may go either way, so judge by the distance that was chosen.
        distances = extras[0] - 2 * exact
        exact, got = distances.amin(1), distances.gather(1, got.long().clamp(0, case.n - 1)[:, None])[:, 0]
    return (torch.linalg.vector_norm(got.to(wide) - exact) / torch.linalg.vector_norm(exact)).item()

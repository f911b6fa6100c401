"""Random inputs for a case, and the error of a result."""

from __future__ import annotations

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
    """As they are stored."""
    a, b, *extras = (normal(shape, case.dtype) for shape in case.stored_shapes)
    if case.wide_range:
        a *= torch.exp2(60 * torch.rand_like(a) - 30)
        b *= torch.exp2(60 * torch.rand_like(b) - 30)
    if case.kind == "reduce":
        extras = [case.oriented([a, b])[1].float().square().sum(0).to(b.dtype)]
    return [a, b, *extras]


def error(case: Case, stored: list[torch.Tensor], result: torch.Tensor) -> float:
    """The norm of the error over that of the float64 result, on evenly spaced rows or matrices."""
    a, b, *extras = case.oriented(stored)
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

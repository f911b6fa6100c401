"""The error of `tc.gemm` beside cuBLAS's, as a Markdown table: `python -m benchmarks.accuracy`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import torch

import numba_tc as tc

DEPTHS = (2**8, 2**12, 2**16, 2**20)
KINDS = ("normal", "positive", "wide range")
# A dtype, a precision, and how many powers of two its wide-range data spreads to either side of 1.
CASES = (
    ("float32", "full", 30),
    ("float32", "ieee", 30),
    ("float32", "tf32", 30),
    ("complex64", "full", 30),
    ("float64", "full", 30),
    ("complex128", "full", 30),
    ("float16", "full", 10),
    ("bfloat16", "full", 30),
    ("float8_e4m3fn", "full", 6),
    ("float8_e4m3fn", "fast", 6),
    ("float8_e5m2", "full", 10),
    ("int8", "full", 4),
)
CHECKED = 32
"""Errors are taken over a square of this side, in the corner of the result."""


def side_for(k: int) -> int:
    return 1024 if k <= 2**12 else 128


def draw(shape: tuple[int, int], dtype: torch.dtype, kind: str, binades: int) -> torch.Tensor:
    if dtype.is_complex:
        return torch.complex(*(draw(shape, dtype.to_real(), kind, binades) for _ in range(2)))
    values = torch.randn(
        shape, dtype=torch.float64 if dtype is torch.float64 else torch.float32, device="cuda"
    )
    if kind == "positive":
        values.abs_()
    if kind == "wide range":
        values *= torch.exp2(binades * (2 * torch.rand_like(values) - 1))
    return (4 * values).clamp(-128, 127).to(dtype) if dtype is torch.int8 else values.to(dtype)


def slices(lines: torch.Tensor, bits: int) -> list[torch.Tensor]:
    """Terms that add up to `lines`. In each but the last, a line is small integers times a power of two."""
    terms = []
    for _ in range(3):
        _, exponent = torch.frexp(lines.abs().amax(1, keepdim=True))
        unit = ((exponent.long() - bits + 1023) << 52).view(torch.float64)
        terms.append((lines / unit).round() * unit)
        lines = lines - terms[-1]
    return [*terms, lines]


def real_difference(a: torch.Tensor, b: torch.Tensor, got: torch.Tensor) -> torch.Tensor:
    """`got - a @ b.T` to well below float64's own error, since the leading slices multiply exactly."""
    bits = (52 - math.ceil(math.log2(a.shape[1]))) // 2
    products = [x @ y.T for x, y in itertools.product(slices(a, bits), slices(b, bits))]
    terms = torch.stack([-got, *products], -1).flatten(0, 1).tolist()
    return torch.tensor([-math.fsum(each) for each in terms], dtype=torch.float64).view(got.shape)


def error(a: torch.Tensor, b: torch.Tensor, got: torch.Tensor) -> float:
    """The largest error of `a @ b.T`, as a share of `abs(a) @ abs(b).T`."""
    wide = torch.complex128 if a.is_complex() else torch.float64
    a, b, got = a[:CHECKED].to(wide), b[:CHECKED].to(wide), got[:CHECKED, :CHECKED].to(wide)
    if a.is_complex():
        parts = torch.cat([a.real, a.imag], 1)
        real = real_difference(parts, torch.cat([b.real, -b.imag], 1), got.real)
        difference = torch.hypot(real, real_difference(parts, torch.cat([b.imag, b.real], 1), got.imag))
    else:
        difference = real_difference(a, b, got)
    return (difference.abs() / (a.abs() @ b.abs().T).cpu()).max().item()


def cublas(dtype: torch.dtype, precision: str) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None:
    """Narrow floats give float32, so that the rounding of the result does not hide the error of the sum."""
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    if dtype is torch.float8_e5m2:
        return None
    if dtype is torch.float8_e4m3fn:
        one = torch.ones((), device="cuda")
        return lambda a, b: torch._scaled_mm(
            a, b, one, one, out_dtype=torch.float32, use_fast_accum=precision == "fast"
        )
    if dtype is torch.int8:
        return torch._int_mm
    return (lambda a, b: torch.mm(a, b, out_dtype=torch.float32)) if dtype.itemsize == 2 else torch.mm


def cell(dtype: torch.dtype, precision: str, kind: str, binades: int, k: int) -> str:
    a, b = (draw((side_for(k), k), dtype, kind, binades) for _ in range(2))
    ours = tc.gemm(a, b.T, precision=precision, out_dtype="float32" if dtype.itemsize == 2 else None)
    peer = cublas(dtype, precision)
    return f"{error(a, b, ours):.1e} / " + (f"{error(a, b, peer(a, b.T)):.1e}" if peer else "none")


def main() -> None:
    torch.manual_seed(0)
    print(
        f"The largest error over `abs(a) @ abs(b)`, numba_tc / cuBLAS, on {torch.cuda.get_device_name()}.\n"
    )
    headings = [f"{side_for(k)}×{side_for(k)}×{k}" for k in DEPTHS]
    print("| dtype | precision | data |", " | ".join(headings), "|")
    print("|---" * (3 + len(DEPTHS)) + "|")
    for (name, precision, binades), kind in itertools.product(CASES, KINDS):
        cells = [cell(getattr(torch, name), precision, kind, binades, k) for k in DEPTHS]
        print(f"| {name} | {precision} | {kind} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

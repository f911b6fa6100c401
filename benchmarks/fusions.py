"""The functions that the fused cases apply, for numba_tc and for the peers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes

from benchmarks.cases import Case


def gate(x: float, bias: float, r: float) -> float:
    x += bias
    return x / (1 + math.exp(-x)) * r


def residual(x: float, bias: float, r: float) -> float:
    return max(x + bias, 0) + r


def gaussian(x: float, bias: float, r: float) -> float:
    x = (x + bias) / 16
    return math.exp(-x * x) * r


EPILOGUES: dict[str, Callable[[float, float, float], float]] = {
    function.__name__: function for function in (gate, residual, gaussian)
}


def arguments(case: Case, a: Any, b: Any, *extras: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Of `tc.gemm` or, for a reduction, of `tc.gemm_reduce`."""
    if case.kind == "fused":
        return (a, b), {"epilogue": (EPILOGUES[case.function], *extras)}
    if case.kind == "reduce":
        return (a, b, case.function), {"alpha": -2, "c": extras[0]}
    return (a, b), {"out_dtype": ml_dtypes.bfloat16} if case.family == "fp8" else {}


ON_ARRAYS: dict[str | None, Callable[..., Any]] = {
    None: lambda xp, nn, product: product,
    "gate": lambda xp, nn, product, bias, r: nn.silu(product + bias) * r,
    "residual": lambda xp, nn, product, bias, r: nn.relu(product + bias) + r,
    "gaussian": lambda xp, nn, product, bias, r: xp.exp(-(((product + bias) / 16) ** 2)) * r,
    "argmin": lambda xp, nn, product, norms: xp.argmin(norms - 2 * product, -1),
    "max": lambda xp, nn, product, norms: xp.amax(norms - 2 * product, -1),
    "logsumexp": lambda xp, nn, product, norms: (xp if hasattr(xp, "logsumexp") else nn).logsumexp(
        norms - 2 * product, -1
    ),
}
"""What follows the product. `xp` and `nn` are PyTorch's or JAX's modules of such functions."""

"""The functions that the fused cases apply, for numba_tc and for the peers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any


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

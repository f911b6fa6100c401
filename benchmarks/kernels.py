"""Kernels that users read or write, against the libraries' own."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import numba_tc as tc
from benchmarks import data, timing
from benchmarks.measure import INPUT_SETS
from benchmarks.report import Measured

SIZE = 4096
ATTENTION_SHAPE = (4, 16, 4096, 128)


def example(name: str) -> Any:
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    return importlib.import_module(name)


def returning(function: Callable[..., None]) -> Callable[..., torch.Tensor]:
    """An example takes its result as the last argument."""

    def call(*operands: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(operands[0])
        function(*operands, out)
        return out

    return call


def compared(
    what: str,
    operations: float,
    shapes: list[tuple[int, ...]],
    ours: Callable[..., Any],
    peers: dict[str, Any],
) -> Iterator[Measured]:
    input_sets = [[data.normal(shape, "float16") for shape in shapes] for _ in range(INPUT_SETS)]
    graphs = {name: timing.Graph(function, input_sets) for name, function in {what: ours, **peers}.items()}
    rates = {name: operations / seconds / 1e12 for name, seconds in timing.medians(graphs).items()}
    for peer in peers:
        got, expected = graphs[what].result().float(), graphs[peer].result().float()
        if not (error := ((got - expected).norm() / expected.norm()).item()) <= 2e-3:
            raise AssertionError(f"{what} differs from {peer} by {error:.1e}")
        yield what, rates[what], "TFLOP/s", peer, rates[peer]


def product(what: str, ours: Callable[..., Any]) -> Iterator[Measured]:
    return compared(f"{what}, fp16 {SIZE}³", 2 * SIZE**3, [(SIZE, SIZE)] * 2, ours, {"cuBLAS": torch.matmul})


def mma() -> Iterator[Measured]:
    return product("the mma.sync kernel", partial(tc.gemm, config="mma"))


def tile() -> Iterator[Measured]:
    return product("the tile-level example", returning(example("05_tiles").matmul))


def attention() -> Iterator[Measured]:
    def fused(backend: SDPBackend, *operands: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(*operands)

    batch, heads, tokens, head_size = ATTENTION_SHAPE
    backends = {"FlashAttention": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    return compared(
        f"the attention example, fp16 {ATTENTION_SHAPE}",
        4 * batch * heads * tokens**2 * head_size,
        [ATTENTION_SHAPE] * 3,
        returning(example("09_attention").attention),
        {name: partial(fused, backend) for name, backend in backends.items()},
    )

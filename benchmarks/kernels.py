"""Kernels that users read or write, against the libraries' own."""

from __future__ import annotations

import importlib
import itertools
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
from benchmarks.report import STEP, Measured

SIZE = 4096
ATTENTION_SHAPES = (4, 16, 4096, 128), (4, 32, 4096, 64)
LADDER = {
    "02_wmma": "wmma",
    "03_mma_ldmatrix": "mma with ldmatrix",
    "04_cp_async": "a cp.async pipeline",
    "05_tiles": "tiles",
    "06_tma_wgmma": "TMA with wgmma",
    "07_cluster": "a cluster",
}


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


def ladder() -> Iterator[Measured]:
    for module, idea in LADDER.items():
        yield from product(f"{STEP}{int(module[:2])}: {idea}", returning(example(module).matmul))


def attention() -> Iterator[Measured]:
    def fused(backend: SDPBackend, causal: bool, *operands: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=causal)

    backends = {"FlashAttention": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    for shape, causal in itertools.product(ATTENTION_SHAPES, (False, True)):
        batch, heads, tokens, head_size = shape
        yield from compared(
            f"the attention example, {'causal, ' * causal}fp16 {shape}",
            (2 if causal else 4) * batch * heads * tokens**2 * head_size,
            [shape] * 3,
            returning(partial(example("09_attention").attention, causal=causal)),
            {name: partial(fused, backend, causal) for name, backend in backends.items()},
        )

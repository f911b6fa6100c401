"""The speed of the kernels in examples/: each product of the ladder, and attention."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import numba_tc as tc
from benchmarks import data
from benchmarks.report import LADDER, Measured
from benchmarks.timing import Graph, medians

SIZE = 4096
STEPS = {
    "2. wmma": "02_wmma",
    "3. mma with ldmatrix": "03_mma_ldmatrix",
    "4. cp.async pipeline": "04_cp_async",
    "5. tiles": "05_tiles",
    "6. TMA with wgmma": "06_tma_wgmma",
    "7. cluster": "07_cluster",
}
ATTENTION_PEERS = {"FlashAttention": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))


def _returning(example: Callable[..., None], **options: Any) -> Callable[..., torch.Tensor]:
    """The examples write to their last argument, which here has the shape of the first."""

    def call(*inputs: torch.Tensor) -> torch.Tensor:
        example(*inputs, out := torch.empty_like(inputs[0]), **options)
        return out

    return call


def _teraflops(functions: Mapping[str, Any], shapes: Sequence[Any], operations: float) -> dict[str, float]:
    """All results must agree with that of the last function."""
    input_sets = [[data.normal(shape, "float16") for shape in shapes] for _ in range(3)]
    graphs = {name: Graph(function, input_sets) for name, function in functions.items()}
    seconds = medians(graphs)
    expected = list(graphs.values())[-1].result().float()
    for name, graph in graphs.items():
        error = ((graph.result() - expected).norm() / expected.norm()).item()
        if not error < 2e-3:
            raise AssertionError(f"{name} is wrong by {error:.1e}")
    return {name: operations / time / 1e12 for name, time in seconds.items()}


def ladder() -> Iterator[Measured]:
    functions = {step: _returning(importlib.import_module(module).matmul) for step, module in STEPS.items()}
    functions |= {"tc.gemm": tc.gemm, "cuBLAS": torch.matmul}
    speeds = _teraflops(functions, [(SIZE, SIZE)] * 2, 2 * SIZE**3)
    peer = speeds.pop("cuBLAS")
    for step, speed in speeds.items():
        yield LADDER + step, speed, "TFLOP/s", "cuBLAS", peer


def _torch_attention(backend: SDPBackend, causal: bool, *inputs: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal)


def attention() -> Iterator[Measured]:
    example = importlib.import_module("09_attention").attention
    for heads, head_size, causal in ((16, 128, False), (16, 128, True), (32, 64, False), (32, 64, True)):
        functions = {"example": _returning(example, causal=causal)} | {
            name: functools.partial(_torch_attention, backend, causal)
            for name, backend in ATTENTION_PEERS.items()
        }
        operations = 4 * 4 * heads * SIZE**2 * head_size / (2 if causal else 1)
        speeds = _teraflops(functions, [(4, heads, SIZE, head_size)] * 3, operations)
        what = f"{'causal ' * causal}attention, fp16, batch 4, {heads} heads of {head_size}, {SIZE} tokens"
        for peer in ATTENTION_PEERS:
            yield what, speeds["example"], "TFLOP/s", peer, speeds[peer]

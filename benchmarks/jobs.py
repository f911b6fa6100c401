"""The jobs of examples/jobs, against the same jobs in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks import timing
from benchmarks.kernels import example
from benchmarks.report import Measured

correlator, density, kmeans, neighbours, quantized_layer, spectra = (
    example(f"jobs.{name}")
    for name in ("correlator", "density", "kmeans", "neighbours", "quantized_layer", "spectra")
)
MILLION, QUERIES, BANDWIDTH = 1_000_000, 4096, 0.5
QUERIES_AT_ONCE = 512  # PyTorch stores their distances: 2 GB


@dataclass(frozen=True)
class Job:
    name: str
    inputs: Callable[[], tuple[Any, ...]]
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    tolerance: float
    """Of the difference between the two results, relative to the largest element."""
    waits: bool = False
    """Whether it brings its result to the host, so that no CUDA graph can hold it."""


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def int8(*shape: int) -> torch.Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8, device="cuda")


def blobs(clusters: int) -> tuple[torch.Tensor, np.ndarray]:
    centres = normal(clusters, 64)
    labels = torch.randint(clusters, (MILLION,), device="cuda")
    return centres[labels] + normal(MILLION, 64), centres.cpu().numpy()


def cluster_sums(points: torch.Tensor, on_host: np.ndarray) -> np.ndarray:
    centres = torch.from_numpy(on_host).cuda()
    labels = torch.addmm((centres * centres).sum(1), points, centres.T, alpha=-2).argmin(1)
    sums = torch.zeros_like(centres).index_add_(0, labels, points)
    return torch.column_stack([sums, labels.bincount(minlength=len(centres))]).cpu().numpy()


def nearest(queries: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    origin = points[:: len(points) // 1000 + 1].mean(0)
    queries, points = queries - origin, points - origin
    norms = (points * points).sum(1)
    parts = queries.split(QUERIES_AT_ONCE)
    index = torch.cat([torch.addmm(norms, part, points.T, alpha=-2).argmin(1) for part in parts])
    return ((queries - points[index]) ** 2).sum(1)


def log_density(queries: torch.Tensor, samples: torch.Tensor, bandwidth: float) -> torch.Tensor:
    origin = samples[:: len(samples) // 1000 + 1].mean(0)
    queries, samples = (queries - origin) / bandwidth, (samples - origin) / bandwidth
    halves = (samples * samples).sum(1) / -2
    parts = queries.split(QUERIES_AT_ONCE)
    sums = torch.cat([torch.addmm(halves, part, samples.T).logsumexp(1) for part in parts])
    scale = len(samples) * (2 * np.pi * bandwidth**2) ** (samples.shape[1] / 2)
    return sums - (queries * queries).sum(1) / 2 - float(np.log(scale))


def layer_inputs(tokens: int) -> tuple[torch.Tensor, ...]:
    half = partial(normal, dtype=torch.float16)
    return half(tokens, 4096), int8(4096, 4096), half(4096) / 4096, half(4096)


def layer(x: torch.Tensor, weights: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.gelu(F.linear(x, weights * scales[:, None], bias))


def frames(length: int) -> tuple[torch.Tensor, ...]:
    dft = torch.from_numpy(spectra.dft_matrix(length)).cuda()
    return normal(2**25 // length, length, dtype=torch.complex64), torch.hann_window(length).cuda(), dft


def power_spectra(frames: torch.Tensor, window: torch.Tensor, dft: torch.Tensor) -> torch.Tensor:
    bins = torch.fft.fft(frames * window)
    return torch.addcmul(bins.real.square(), bins.imag, bins.imag)


def correlate(samples: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch's int8 product takes one matrix at a time, with time along the rows."""
    sums = torch.stack([torch._int_mm(part, part.T) for part in samples.flatten(2).mT.contiguous()]).long()
    return sums[:, ::2, ::2] + sums[:, 1::2, 1::2], sums[:, 1::2, ::2] - sums[:, ::2, 1::2]


JOBS = [
    Job(
        "a k-means step, 10⁶ points × 64, 1024 centres",
        partial(blobs, 1024),
        kmeans.cluster_sums,
        cluster_sums,
        5e-3,
        waits=True,
    ),
    Job(
        f"the nearest of 10⁶ points × 64 to {QUERIES} queries",
        lambda: (10_000 + normal(QUERIES, 64), 10_000 + normal(MILLION, 64)),
        lambda queries, points: neighbours.nearest(queries, points)[1],
        nearest,
        1e-5,
    ),
    Job(
        f"the density of 10⁶ samples × 32 at {QUERIES} queries",
        lambda: (1000 + normal(QUERIES, 32), 1000 + normal(MILLION, 32), BANDWIDTH),
        density.log_density,
        log_density,
        1e-5,
    ),
    *(
        Job(
            f"an int8 layer of 4096 × 4096 with GELU, {tokens} token{'s' * (tokens > 1)}",
            partial(layer_inputs, tokens),
            quantized_layer.layer,
            layer,
            3e-3,
        )
        for tokens in (1, 4096)
    ),
    *(
        Job(
            f"{2**25 // length} power spectra of {length} points",
            partial(frames, length),
            spectra.power_spectra,
            power_spectra,
            1e-5,
        )
        for length in (32, 256)
    ),
    Job(
        "a correlator of 512 antennas, 16 channels, 16384 samples",
        lambda: (int8(16, 16384, 512, 2),),
        correlator.correlate,
        correlate,
        0,
    ),
]


def warm(first: int, step: int) -> None:
    """Fill the disk cache."""
    for job in JOBS[first::step]:
        job.ours(*job.inputs())


def _as_tensor(result: Any) -> torch.Tensor:
    return torch.stack(result) if isinstance(result, tuple) else torch.as_tensor(result)


def _seconds(job: Job, function: Callable[..., Any], inputs: tuple[Any, ...]) -> float:
    if job.waits:
        return timing.host_seconds([lambda: function(*inputs)], repeats=1, samples=15)[0]

    def first_result(*arguments: Any) -> torch.Tensor:
        result = function(*arguments)
        return result[0] if isinstance(result, tuple) else result

    return timing.medians({job.name: timing.Graph(first_result, [inputs])})[job.name]


def jobs() -> Iterator[Measured]:
    for job in JOBS:
        inputs = job.inputs()
        got, expected = (_as_tensor(function(*inputs)).double() for function in (job.ours, job.peer))
        error = float((got - expected).abs().max() / expected.abs().max())
        if not error <= job.tolerance:
            raise AssertionError(f"{job.name} differs from PyTorch by {error:.1e}")
        ours, theirs = (1e3 * _seconds(job, function, inputs) for function in (job.ours, job.peer))
        yield job.name, ours, "ms", "PyTorch", theirs

"""What lies beyond the library call's GPU time: the host, the first call, kernels that users write."""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np
import torch
from numba import cuda

import numba_tc as tc
from benchmarks import data, jobs, kernels
from benchmarks.report import Measured
from benchmarks.timing import host_seconds


def _small_arrays() -> dict[str, list[object]]:
    tensors = [data.normal((64, 64), "float16") for _ in range(3)]
    hosts = [tensor.cpu().numpy() for tensor in tensors]
    return {
        "PyTorch": tensors,
        "CuPy": list(map(cupy.asarray, hosts)),
        "Numba": list(map(tc.to_device, hosts)),
    }


def _host_times(rows: dict[str, tuple[Any, str, Any]]) -> Iterator[Measured]:
    """Each row has our call, a peer's name and its call. All take turns, since a host's speed drifts."""
    calls = [call for ours, _, theirs in rows.values() for call in (ours, theirs) if call]
    microseconds = {call: 1e6 * seconds for call, seconds in zip(calls, host_seconds(calls))}
    for what, (ours, peer, theirs) in rows.items():
        yield what, microseconds[ours], "µs", peer, microseconds.get(theirs)


def gemm_host_time() -> Iterator[Measured]:
    rows = {}
    for (library, (a, b, out)), allocates in itertools.product(_small_arrays().items(), (False, True)):
        peer, given = {"PyTorch": torch, "CuPy": cupy}.get(library), None if allocates else out
        ours, theirs = (
            multiply and (lambda f=multiply, a=a, b=b, out=given: f(a, b, out=out))
            for multiply in (tc.gemm, peer and peer.matmul)
        )
        what = f"host time of gemm on {library} arrays" + ", with no `out=`" * allocates
        rows[what] = ours, f"{peer.__name__}.matmul" if peer else "", theirs
    return _host_times(rows)


def launch_host_time() -> Iterator[Measured]:
    def add(a, b, out):
        out[0, cuda.threadIdx.x] = a[0, cuda.threadIdx.x] + b[0, cuda.threadIdx.x]

    launchers, rows = (tc.jit(add), cuda.jit(add)), {}
    for library, (a, b, out) in _small_arrays().items():
        ours, stock = (
            lambda kernel=kernel, a=a, b=b, out=out: kernel[1, 64](a, b, out) for kernel in launchers
        )
        rows[f"host time of a tc.jit launch on {library} arrays"] = ours, "cuda.jit", stock
    return _host_times(rows)


_IMPORT = """
import time, numba.cuda
start = time.perf_counter()
import numba_tc
print(time.perf_counter() - start)
"""


def import_time() -> Iterator[Measured]:
    samples = [float(subprocess.check_output([sys.executable, "-c", _IMPORT])) for _ in range(5)]
    yield "import numba_tc after numba.cuda", 1e3 * statistics.median(samples), "ms", "", None


_FIRST_CALL = """
import time, numpy as np, numba_tc as tc
from numba import cuda
a = tc.to_device(np.ones(({size}, {size}), np.float16))
start = time.perf_counter()
result = tc.gemm(a, a)
cuda.synchronize()
print(time.perf_counter() - start)
assert (result.copy_to_host() == {size}).all()
"""


def _first_call_seconds(size: int, **environment: str) -> float:
    command = [sys.executable, "-c", _FIRST_CALL.format(size=size)]
    return float(subprocess.check_output(command, env=os.environ | environment, text=True))


def first_call() -> Iterator[Measured]:
    with tempfile.TemporaryDirectory() as folder:
        for state in ("empty", "warm"):
            seconds = _first_call_seconds(4096, NUMBA_TC_CACHE_DIR=folder, CUDA_CACHE_PATH=folder)
            yield f"first gemm of a process, disk cache {state}", seconds, "s", "", None


def simulator() -> Iterator[Measured]:
    yield "gemm of 256³ in the simulator", _first_call_seconds(256, NUMBA_ENABLE_CUDASIM="1"), "s", "", None


def numpy_round_trip() -> Iterator[Measured]:
    a, b = (data.normal((4096, 4096), "float16").cpu().numpy() for _ in range(2))
    calls = lambda: tc.gemm(a, b), lambda: (cupy.asarray(a) @ cupy.asarray(b)).get()
    np.testing.assert_allclose(calls[0]()[::61], calls[1]()[::61], atol=0.5)
    ours, theirs = (1e3 * seconds for seconds in host_seconds(calls, repeats=1, samples=7))
    yield "gemm from and to NumPy arrays, fp16 4096³", ours, "ms", "CuPy", theirs


MEASUREMENTS = {
    "host": gemm_host_time,
    "launch": launch_host_time,
    "import": import_time,
    "first-call": first_call,
    "mma": kernels.mma,
    "ladder": kernels.ladder,
    "attention": kernels.attention,
    "jobs": jobs.jobs,
    "numpy": numpy_round_trip,
    "simulator": simulator,
}


def measure(name: str) -> list[Measured]:
    return list(MEASUREMENTS[name]())

"""`python -m numba_tc`: what is installed, what the GPU offers, and whether a product comes out right."""

from __future__ import annotations

import platform
import sys
import time
from importlib import metadata
from typing import Any

import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
from numba import cuda

import numba_tc as tc
from numba_tc._call import gpu_for
from numba_tc._runtime.driver import NoGpuError
from numba_tc._runtime.gpu import simulated, simulating
from numba_tc._support import FAMILIES, family_records

_PACKAGES = ("numba", "numba-cuda", "cuda-core", "cuda-bindings", "numpy")
_SIZE, _SIMULATED_SIZE, _CHECKED_ROWS, _REPEATS = 4096, 64, 64, 20
_TOLERANCE = 1e-3


def _missing() -> str | None:
    """Why kernels cannot run on a GPU here, and what to do about it."""
    if simulated():
        return "NUMBA_ENABLE_CUDASIM is set"
    reasons = []
    try:
        gpu_for([])
    except NoGpuError as error:
        reasons.append(error.args[0])
    except ValueError as error:
        reasons.append(f"numba_tc {error}")
    try:
        for library in ("nvvm", "nvJitLink"):
            load_nvidia_dynamic_lib(library)
    except DynamicLibNotFoundError:
        reasons.append("NVIDIA's compiler is missing (pip install 'numba_tc[cu13]', or [cu12] for CUDA 12)")
    return ", and ".join(reasons) or None


def _multiply(size: int) -> bool:
    """Whether a float16 product agrees with NumPy's in float64."""
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(np.float16)
    start = time.perf_counter()
    product = tc.gemm(a, b)
    seconds = time.perf_counter() - start
    rows = slice(None, None, -max(1, size // _CHECKED_ROWS))
    exact = a[rows].astype(np.float64) @ b.astype(np.float64)
    error = np.linalg.norm(product[rows] - exact) / np.linalg.norm(exact)
    verdict = "agrees with" if error <= _TOLERANCE else "DIFFERS from"
    print(f"float16 {size}×{size}×{size} {verdict} NumPy (error {error:.1e}); first call {seconds:.1f} s")
    if not simulated():
        _print_speed(tc.to_device(a), tc.to_device(b), tc.to_device(product))
    return bool(error <= _TOLERANCE)


def _print_speed(a: Any, b: Any, out: Any) -> None:
    start, end = cuda.event(), cuda.event()
    tc.gemm(a, b, out=out)
    start.record()
    for _ in range(_REPEATS):
        tc.gemm(a, b, out=out)
    end.record()
    end.synchronize()
    seconds = start.elapsed_time(end) / 1e3 / _REPEATS
    teraflops = 2 * a.size * b.shape[1] / seconds / 1e12
    print(f"on device arrays it takes {1e6 * seconds:.0f} µs: {teraflops:.0f} TFLOP/s")


def main() -> int:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    print(f"numba_tc {tc.__version__} on Python {platform.python_version()}, {versions}")
    if missing := _missing():
        print(f"Using the simulator: {missing}.")
        with simulating():
            return not _multiply(_SIMULATED_SIZE)
    gpu = gpu_for([])
    counts = {
        name: sum(gpu.target.has(record.targets) for record in family_records(name)) for name in FAMILIES
    }
    print(f"{gpu.name}: {gpu.target}, {gpu.multiprocessors} multiprocessors")
    print(
        "instruction variants:", ", ".join(f"{family} {count}" for family, count in counts.items() if count)
    )
    return not _multiply(_SIZE)


if __name__ == "__main__":
    sys.exit(main())

"""Square products from 64 to 16,384, in each dtype and layout, and on each library's arrays.

    python -m benchmarks.sweep

Calls are made one after another, as a program makes them, so the host's time counts where it is the longer.
"""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import cupy
import torch
from numba import cuda

import numba_tc as tc
from benchmarks import calibration, contenders, data, fusions, measure, timing
from benchmarks.cases import ELEMENTS, Case, plain
from benchmarks.workers import processes

SIZES = (64, 256, 1024, 4096, 16384)
LAYOUTS = ("NT", "NN", "TN", "TT")
VIEWS = {"CuPy": cupy.asarray, "Numba": functools.partial(cuda.as_cuda_array, sync=False)}
"""Of a tensor's memory, for the dtypes that the CUDA array interface can name."""


def case_of(dtype: str, size: int, layout: str) -> Case:
    return plain(dtype, size, size, size, layout)


def seconds(call: Callable[[], Any]) -> float:
    call()
    first = timing.gpu_seconds(call)
    if first > 10 * timing.SAMPLE_SECONDS:
        return first
    count, samples = timing.turns_for(first), []

    def repeat() -> None:
        for _ in range(count):
            call()

    for _ in range(5):
        time.sleep(4 * count * first)  # The clocks recover.
        samples.append(timing.gpu_seconds(repeat) / count)
    return statistics.median(samples)


def ratios(dtype: str, size: int) -> dict[str, float]:
    """PyTorch's time over ours, by layout and by library. PyTorch takes 8-bit types in few layouts."""
    measure.free_memory()
    found, stored = {}, data.inputs(case_of(dtype, size, "NT"))
    for layout in LAYOUTS[: 1 if ELEMENTS[dtype].nbytes == 1 else None]:
        case = case_of(dtype, size, layout)
        (a, b), keywords = fusions.arguments(case, *case.oriented(stored))
        peer = functools.partial(contenders.torch_product(case), a, b)
        result = peer()
        theirs = seconds(functools.partial(peer, out=result))
        arrays = {layout: (a, b, result)}
        if layout == "NT" and dtype not in ("bfloat16", "float8_e4m3fn"):
            arrays |= {name: tuple(map(view, arrays[layout])) for name, view in VIEWS.items()}
        for name, (x, y, out) in arrays.items():
            result.view(torch.uint8).zero_()
            found[name] = theirs / seconds(functools.partial(tc.gemm, x, y, out=out, **keywords))
            assert data.error(case, stored, result) <= ELEMENTS[dtype].tolerance, (case, name)
    return found


def main() -> None:
    gpu = calibration.this_gpu()
    cases = itertools.starmap(case_of, itertools.product(ELEMENTS, SIZES, LAYOUTS))
    with processes.Pool() as pool:
        pool.starmap(calibration.compile_into_cache, [(case, None, gpu) for case in cases], 1)
    print("| dtype |", " | ".join(f"{size}³" for size in SIZES), "|\n|---" + "|--:" * len(SIZES) + "|")
    for dtype in ELEMENTS:
        cells = []
        for size in SIZES:
            found = ratios(dtype, size)
            worst = min(found, key=found.__getitem__)
            cells.append(f"{found[worst]:.2f} ({worst}) to {max(found.values()):.2f}")
        print(f"| {dtype} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

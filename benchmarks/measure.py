"""What the worker processes do: fill the compile caches, and time a case."""

from __future__ import annotations

import fcntl
import functools
import gc
import os
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks import contenders, data, timing
from benchmarks.cases import Case

INPUT_SETS = 3


def failure(error: Exception) -> dict[str, str]:
    return {"failure": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}


@functools.cache  # A second wrapper would wait for the first one's lock.
def _autotune_one_process_at_a_time() -> None:
    """torch.compile picks its kernel by timing, which the other workers would disturb."""
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmark_gpu = benchmarker.benchmark_gpu

    def alone(candidate: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        candidate()  # Compiles, which all can do at once.
        with open(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).with_name("autotune.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return benchmark_gpu(candidate, *args, **kwargs)

    benchmarker.benchmark_gpu = alone


def warm(name: str, cases: Sequence[Case]) -> None:
    """Compile for some cases. What fails here fails again when it is timed, and is reported then."""
    if name == "compile":
        _autotune_one_process_at_a_time()
    for case in cases:
        try:
            contenders.ON_TENSORS[name](case)(*case.oriented(data.inputs(case)))
        except Exception as error:
            print(f"  warming {name} for {case}: {type(error).__name__}", flush=True)
        torch.cuda.empty_cache()


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def measure(case: Case, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """For each contender, its seconds, its error and the calls in a sample, or its failure."""
    free_memory()
    torch.manual_seed(0)
    input_sets = [data.inputs(case) for _ in range(INPUT_SETS)]
    ready, outcomes = {}, {}
    for name in names:
        try:
            ready[name] = contenders.prepared(name, case, input_sets)
        except Exception as raised:
            outcomes[name] = failure(raised)
    for name, seconds in timing.medians(ready).items():
        error = data.error(case, input_sets[-1], ready[name].result())
        outcomes[name] = {"seconds": seconds, "error": error, "calls": ready[name].calls}
    return outcomes


def machine() -> str:
    return torch.cuda.get_device_name()

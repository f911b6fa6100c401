"""The processes that do the work."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import cases
from benchmarks.report import OURS

# Of the cores, for filling the compile caches. JAX compiles later, alone: on a busy GPU it picks bad kernels.
SHARES = {OURS: 1 / 4, "compile": 3 / 4}
WARMING_SECONDS, CASE_SECONDS = 300, 90

processes = multiprocessing.get_context("spawn")


def set_up_peers(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=str(cache.resolve() / "inductor"),
        TORCHINDUCTOR_COMPILE_THREADS="1",
        TORCHINDUCTOR_AUTOTUNE_NUM_CHOICES_DISPLAYED="0",
        JAX_COMPILATION_CACHE_DIR=str(cache.resolve() / "jax"),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        JAX_ENABLE_X64="1",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
        NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS="0",
    )


def call(module: str, function: str, *args: Any) -> Any:
    """In a worker. This process never touches the GPU, so it outlives whatever happens there."""
    return getattr(importlib.import_module(f"benchmarks.{module}"), function)(*args)


def warm_quietly(log: Path, name: str, chosen: list[cases.Case]) -> None:
    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    call("measure", "warm", name, chosen)


def warm(chosen: list[cases.Case], names: list[str], jobs: int, log: Path) -> None:
    workers, start = [], time.monotonic()
    for name in filter(SHARES.__contains__, names):
        count = min(len(chosen), max(1, round(jobs * SHARES[name])))
        for index in range(count):
            workers.append(
                (name, processes.Process(target=warm_quietly, args=(log, name, chosen[index::count])))
            )
            workers[-1][1].start()
    for done, (name, worker) in enumerate(workers, 1):
        worker.join(max(0, start + WARMING_SECONDS - time.monotonic()))
        worker.kill()
        print(
            f"compiled {done} of {len(workers)} ({name}), {time.monotonic() - start:.0f} s", file=sys.stderr
        )


@contextmanager
def warming_jobs(cores: int) -> Iterator[None]:
    """Compile the examples' jobs meanwhile."""
    count = (cores + 1) // 2
    workers = [processes.Process(target=call, args=("jobs", "warm", index, count)) for index in range(count)]
    for worker in workers:
        worker.start()
    try:
        yield
        for worker in workers:
            worker.join(CASE_SECONDS)
    finally:
        for worker in workers:
            worker.kill()


class Worker:
    """One process that does all the timing, and is replaced if a case breaks its GPU context or hangs."""

    def __init__(self) -> None:
        self._pool = processes.Pool(1)

    def call(self, *args: Any) -> Any:
        try:
            return self._pool.apply_async(call, args).get(CASE_SECONDS)
        except Exception:
            self._pool.terminate()
            self._pool = processes.Pool(1)
            raise

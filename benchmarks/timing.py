"""How time is taken."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch

SAMPLE_SECONDS = 2e-3
SAMPLES = 7


class Timed(Protocol):
    calls: int

    def sample(self) -> float:
        """The seconds for one call."""

    def result(self) -> torch.Tensor:
        """What the last sample gave for the last set of inputs."""


def turns_for(seconds: float, sample_seconds: float = SAMPLE_SECONDS) -> int:
    """How many times to go through the sets of inputs, if once takes so long."""
    return max(1, min(100, round(sample_seconds / seconds)))


def gpu_seconds(work: Callable[[], Any]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(300_000)  # The host gets ahead, so that its own time does not count.
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


class Graph:
    """Calls on PyTorch tensors, captured in a CUDA graph that rotates through the sets of inputs."""

    def __init__(
        self,
        function: Callable[..., Any],
        input_sets: Sequence[Sequence[Any]],
        sample_seconds: float = SAMPLE_SECONDS,
    ) -> None:
        self._results: list[Any] = [None] * len(input_sets)

        def turn() -> None:
            for index, arguments in enumerate(input_sets):
                self._results[index] = function(*arguments)

        turn()
        # One stall of the host here would make the graph so short that its own start counted.
        turns = turns_for(min(gpu_seconds(turn) for _ in range(3)), sample_seconds)
        self.calls, self._graph = turns * len(input_sets), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # torch.cuda.graph would collect garbage first, which is slow.
            turn()  # cuBLAS sets up a workspace for each stream.
            stream.synchronize()
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                for _ in range(turns):
                    turn()
            finally:
                self._graph.capture_end()
        self.result().zero_()
        self._graph.replay()

    def sample(self) -> float:
        return gpu_seconds(self._graph.replay) / self.calls

    def result(self) -> torch.Tensor:
        return self._results[-1]


def medians(contenders: Mapping[Any, Timed], samples: int = SAMPLES) -> dict[Any, float]:
    """Contenders take turns, and the GPU rests after each sample so that its clocks recover."""
    taken: dict[Any, list[float]] = {name: [] for name in contenders}
    torch.cuda.synchronize()
    time.sleep(0.1)
    for _ in range(samples):
        for name, contender in contenders.items():
            taken[name].append(contender.sample())
            time.sleep(min(0.01 + 4 * taken[name][-1] * contender.calls, 0.06))
    return {name: statistics.median(times) for name, times in taken.items()}


def host_seconds(calls: Sequence[Callable[[], Any]], repeats: int = 200, samples: int = 45) -> list[float]:
    """The host's time for each call. They take turns, in runs too short to fill the GPU's queue."""
    taken: list[list[float]] = [[] for _ in calls]
    for _ in range(samples):
        for call, times in zip(calls, taken):
            call()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            times.append((time.perf_counter() - start) / repeats)
    return [statistics.median(times) for times in taken]

"""Calling a user's function of scalars from the body of an operation, and learning the type of its result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tc._isa import dtypes
from numba_tc._sim import scalars
from numba_tc._sim.exchange import Gatherer, LaneFunctions, scatter
from numba_tc._sim.places import WARP
from numba_tc._staging.backend import caller
from numba_tc._staging.operation import Method, Operation
from numba_tc._staging.values import Value

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch

_PROBES = (0, 1, -1, 100, -100)
_WHOLE_PROBES = (0, 1, 100)
_SINGLE: dict[type, type] = {float: np.float32, np.float64: np.float32, np.complex128: np.complex64}
_DOUBLE: dict[type, type] = {float: np.float64}


class _Alone:
    """Stands in for a thread while a body calls a user's function for it. Its operations run at once."""

    def __init__(self, batch: Batch, lane: int) -> None:
        self._batch, self.warp, self.lane = batch, batch.warp, lane

    @property
    def index(self) -> Any:
        return self.warp.threads[self.lane].index

    def call(self, lane: int, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Python's integers raise where they divide by zero, and have complex roots. NumPy's do neither."""
        self.lane = lane
        with contextlib.suppress(ZeroDivisionError):
            result = function(*args)
            if complex not in map(type, result if isinstance(result, tuple) else (result,)):
                return result
        return function(*[np.int64(arg) if isinstance(arg, int) else arg for arg in args])

    def invoke(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.args, self.kwargs = args, kwargs
        alone = type(self._batch)(self.warp, self._batch.site, [self])  # type: ignore[list-item]
        return alone.run(operation)[self.lane]


def call_in_each_lane(batch: Batch, function: Any, args: Sequence[Any]) -> Any:
    """A user's function of scalars, on the values that each active lane has."""
    if isinstance(function, Operation | Method):
        return function(*args)
    is_local = isinstance(function, LaneFunctions)
    function = function if is_local else batch.launch.namespace.simulated(function)
    lanes = batch.lanes.ids.tolist() or [batch.threads[0].lane]
    rows = list(zip(*[scatter(arg, batch.lanes) for arg in args])) or [()] * WARP
    thread, precision = _Alone(batch, lanes[0]), _SINGLE if _is_single(function, args) else _DOUBLE
    token = caller.set(thread)
    try:
        results = [thread.call(lane, function, rows[lane]) for lane in lanes]
        key = function.__code__ if is_local else function, tuple(map(type, rows[0]))
        samples = batch.launch.sample_results.setdefault(key, [])
        if not samples and _could_be_wider(results, precision):
            samples += _probe(function, rows[thread.lane])
    finally:
        caller.reset(token)
    samples += results[:1] if not samples else []
    return _typed(Gatherer(batch, lanes), results, samples, precision)


def _is_single(function: Any, args: Sequence[Any]) -> bool:
    """As on the GPU, a function that is given no float64, and names none, returns none."""
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    given = [dtypes.part_of(arg.dtype) for arg in args if isinstance(arg, Value)]
    return dtypes.float64 not in given and dtypes.DOUBLE_NAMES.isdisjoint(names)


def _could_be_wider(results: Sequence[Any], precision: dict[type, type]) -> bool:
    if isinstance(results[0], tuple):
        return any(_could_be_wider(part, precision) for part in zip(*results))
    narrow = (int, float, np.float32) if precision is _DOUBLE else (int, float)
    return all(type(result) in narrow for result in results)


def _probe(function: Callable[..., Any], row: Sequence[Any]) -> list[Any]:
    """Results from other branches: `x if x > 0 else 0` returns a float, even if no lane's x is positive."""
    results: list[Any] = []
    if not any(isinstance(arg, float | np.floating) for arg in row):
        return results
    for position, arg in enumerate(row):
        for probe in _PROBES if isinstance(arg, np.floating) else _WHOLE_PROBES:
            with contextlib.suppress(Exception):  # the function never promised to take this number
                results.append(function(*row[:position], type(arg)(probe), *row[position + 1 :]))
    return results


def _typed(
    gatherer: Gatherer, results: Sequence[Any], samples: Sequence[Any], precision: dict[type, type]
) -> Any:
    first = results[0]
    if isinstance(first, tuple):
        return tuple(
            _typed(gatherer, [row[i] for row in results], [row[i] for row in samples], precision)
            for i in range(len(first))
        )
    if not scalars.dtype_of(first):
        return gatherer.gather(results)
    kinds = {*map(type, results), *map(type, samples)}
    return gatherer.value(results, scalars.unified(frozenset(precision.get(kind, kind) for kind in kinds)))

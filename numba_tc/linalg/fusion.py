"""Users' functions: telling when two are the same, and learning what they return."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from random import Random
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._runtime import cache
from numba_tc._runtime.bounded import Bounded
from numba_tc._runtime.fingerprint import Fingerprint
from numba_tc._runtime.gpu import Gpu, simulated
from numba_tc._staging import control
from numba_tc._staging.values import Value, cast, common_dtype
from numba_tc.linalg.epilogue import Function

_SAMPLES = (1, 0, -1, 3, -3, 100, -100, 10**6, -(10**6))
_SAMPLED_CALLS = 48
_RECENT_FOR_EACH_CODE = 8

_by_key: Bounded[Hashable, tuple[Fingerprint, Function]] = Bounded(256)
_by_code: Bounded[int, list[tuple[Fingerprint, Fingerprint, Function]]] = Bounded(256)


def function_for(given: Any, name: str) -> Function:
    """The one `Function` for this code and for the values that it reads now.

    Kernels are compiled and simulated from the first function that was seen, so that one serves only as
    long as what it reads is unchanged too.
    """
    code = id(getattr(given, "__code__", given))
    recent = _by_code.get(code, ())
    for own, first, function in recent:
        if own.matches(given) and (given is function.callable or first.matches(function.callable)):
            return function
    if not callable(given):
        raise TypeError(f"{name} must be a function, or a tuple of a function and its extras, got {given!r}")
    own = Fingerprint(given)
    known = _by_key.get(own.key)
    current = known and Fingerprint(known[1].callable)
    first, function = (
        (current, known[1]) if known and current and current.key == own.key else (own, Function(given))
    )
    _by_key.put(own.key, (first, function))
    _by_code.put(code, [(own, first, function), *recent[: _RECENT_FOR_EACH_CODE - 1]])
    return function


@functools.lru_cache(maxsize=256)
def returned_dtypes(function: Function, arguments: tuple[DType, ...], gpu: Gpu) -> DType | tuple[DType, ...]:
    """The type of a function's result, or a tuple of them if it returns a tuple."""
    if simulated():
        return _from_samples(function.callable, arguments, gpu)
    digest = Fingerprint((function.callable, arguments, "returned dtypes")).digest
    if stored := digest and cache.load(digest):
        names = stored[0]
    else:
        from numba_tc._numba import functions, retargeting  # which NUMBA_ENABLE_CUDASIM=1 rules out

        with retargeting.compiling_for(gpu.target):
            names = functions.returned_names(function.callable, arguments)
        if digest:
            cache.store(digest, names)
    return dtypes.of(names) if isinstance(names, str) else tuple(map(dtypes.of, names))


def _from_samples(function: Callable[..., Any], arguments: Sequence[DType], gpu: Gpu) -> Any:
    """Python has no type for a function's result, so join the types that it gives on several numbers."""
    from numba_tc._sim.launch import evaluate

    random, calls, errors = Random(0), [], []

    def sample(numbers: Sequence[int]) -> Any:
        values = [cast(cast(number, dtypes.int64), dtype) for number, dtype in zip(numbers, arguments)]
        return control.call(function, *values)

    drawn = [random.choices(_SAMPLES, k=len(arguments)) for _ in range(_SAMPLED_CALLS)]
    for numbers in ([0] * len(arguments), [1] * len(arguments), *drawn):
        try:
            calls.append(evaluate(functools.partial(sample, numbers), gpu.target))
        except Exception as error:  # It never promised to take this number: it may index a table.
            errors.append(error)
    if not calls:
        raise errors[0]
    is_tuple = isinstance(calls[0], tuple)
    results = list(zip(*(call if isinstance(call, tuple) else (call,) for call in calls)))
    are_alike = len({len(call) if isinstance(call, tuple) else None for call in calls}) == 1
    if not (
        are_alike and results and all(isinstance(value, Value) for values in results for value in values)
    ):
        raise TypeError("needs a function that returns a number or a tuple of numbers")
    types = tuple(common_dtype(*values) for values in results)
    if not arguments[0].is_integer:  # A branch that no sample took may return a float.
        types = tuple(dtypes.float64 if dtype.kind in ("bool", "int") else dtype for dtype in types)
    return types if is_tuple else types[0]

"""`gemm`, `gemm_reduce` and `plan`, and the cache that makes a repeated call cheap."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from numba_tc._call import Call, gpu_for
from numba_tc._runtime import devices
from numba_tc._runtime.bounded import Bounded
from numba_tc._runtime.gpu import Gpu, simulated
from numba_tc._runtime.libraries import Guard, identifiers, view_of
from numba_tc.linalg import aliasing, shortcuts
from numba_tc.linalg.lowering import Plan, lower, require_shapes
from numba_tc.linalg.request import PLAIN, Request, take_apart
from numba_tc.linalg.shortcuts import hints

_ONE = 1


class _Variants:
    """The calls for one request on arrays of one kind.

    There is one for each way in which `out` overlaps them and, if all are on the host, for each current GPU.
    """

    __slots__ = ("calls", "follows_device", "guard", "may_be_scalar", "request", "returns_tuple", "watched")

    def __init__(self, request: Request, arrays: Sequence[Any]) -> None:
        views = [view_of(array) for array in arrays]
        for index in range(len(arrays) - request.out_count, len(arrays)):
            aliasing.require_writable(views[index], arrays[index])
        self.request, self.watched = request, aliasing.watches(views, request.out_count)
        self.may_be_scalar = views[0].ndim == 1 or views[1].ndim == 1
        self.follows_device = all(view.device is None for view in views) and not simulated()
        self.returns_tuple = False
        self.guard: Guard | None = None
        self.calls: dict[Hashable, Call] = {}

    def plan(self, arrays: Sequence[Any], overlaps: Any, gpu: Gpu | None = None) -> Plan:
        views = [view_of(array) for array in arrays]
        gpu = gpu or gpu_for(views)
        with nullcontext() if gpu.ordinal is None else devices.device(gpu.ordinal).setting_up():
            return lower(self.request, views, overlaps, gpu)

    def call(self, arrays: Sequence[Any], pointers: Sequence[int]) -> Call:
        overlaps = aliasing.overlaps(self.watched, pointers)
        if overlaps and (count := self.request.out_count) > 1:
            aliasing.require_apart([view_of(array) for array in arrays[-count:]])
        key = (overlaps, devices.current_ordinal()) if self.follows_device else overlaps
        call = self.calls.get(key)
        if call is None:
            planned = self.plan(arrays, overlaps)
            self.returns_tuple = planned.returns_tuple
            call = self.calls[key] = Call(planned.program, arrays)
        return call


_variants: Bounded[Hashable, _Variants] = Bounded(1024)


def _describe(
    a: Any, b: Any, c: Any, alpha: Any, beta: Any, out: Any, prologue_a: Any, prologue_b: Any, epilogue: Any
) -> tuple[Any, int | None, list[Any], list[Any]]:
    """The form of a call, how it gave `out`, its arrays and its scalars."""
    arrays, form = [a, b], PLAIN
    scalars: list[Any] = []
    if not (alpha is _ONE and c is epilogue is prologue_a is prologue_b is None):
        form = take_apart(arrays, scalars, c, alpha, beta, prologue_a, prologue_b, epilogue)
    if out is None:
        return form, None, arrays, scalars
    if isinstance(out, tuple):
        return form, len(out), [*arrays, *out], scalars
    arrays.append(out)
    return form, -1, arrays, scalars


def _run(request: tuple[Any, ...], arrays: list[Any], scalars: list[Any], stream: Any) -> Any:
    """Returns the results that the call allocated, as the user is to get them."""
    try:
        pointers, signatures = zip(*[identifiers[type(array)](array) for array in arrays])
        key = request, signatures, simulated()
        variants = _variants.get(key)
    except TypeError:  # An argument is no array, or cannot be hashed: planning says which.
        _plan(request, arrays, None)
        raise
    if variants is None:
        variants = _variants.put(key, _Variants(Request(*request), arrays))
    call = variants.call(arrays, pointers)
    if call.is_direct and variants.request.is_bare:
        variants.guard = shortcuts.add(variants.request, call, arrays, pointers, variants.guard)
    results = call(arrays, pointers, scalars, stream)
    if variants.may_be_scalar:
        results = [item[()] if type(item) is np.ndarray and not item.ndim else item for item in results]
    return tuple(results) if variants.returns_tuple or not results else results[0]


def _plan(request: tuple[Any, ...], arrays: list[Any], gpu: Gpu | None) -> Plan:
    if any(isinstance(item, numbers.Number | np.generic) for item in arrays[:2]):
        require_shapes(*(tuple(getattr(item, "shape", ())) for item in arrays[:2]))
    variants = _Variants(Request(*request), arrays)
    pointers = [identifiers[type(array)](array)[0] for array in arrays]
    return variants.plan(arrays, aliasing.overlaps(variants.watched, pointers), gpu)


def gemm(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    prologue_a: Any = None,
    prologue_b: Any = None,
    epilogue: Any = None,
    stream: Any = None,
    config: Any = None,
) -> Any:
    """`epilogue(alpha * (prologue_a(a) @ prologue_b(b)) + beta * c)`, with the shapes of `np.matmul`.

    Args:
        a: A NumPy, Numba, CuPy, PyTorch, JAX or DLPack array with any strides, of float16, bfloat16, float32,
            float64, complex64, complex128, int8, uint8, float8_e4m3fn or float8_e5m2.
        b: Another such array.
        c: An array that broadcasts against the result, such as a bias. It is not read if `beta` is 0.
        alpha: A number, or a 0-d array.
        beta: A number, or a 0-d array.
        out: Where to write the result; a tuple if the epilogue returns one. It may overlap any operand.
        out_dtype: By default the operands' type; int32 for 8-bit integers, and float32 for fp8.
        precision: "full", "ieee" (the ordinary cores), "tf32" or "fast" (fp8 sums without promotion).
        prologue_a: `function` or `(function, *extras)`, applied to each element of `a`. An extra is a number,
            an array that broadcasts, `tc.ROW` or `tc.COLUMN`.
        prologue_b: The same for `b`.
        epilogue: The same for the result. A function that returns a tuple gives a tuple of arrays.
        stream: By default the current stream of the arrays' library.
        config: A kernel's name, or a configuration from `tc.linalg.plan`, to use instead of the cheapest.

    Returns:
        `out`, or a new array of the library of the first operand that is on a GPU. No call on device arrays
            waits for the GPU.
    """
    if alpha is _ONE and c is epilogue is prologue_a is prologue_b is None:
        try:
            x, y, z = hints[type(a)](a), hints[type(b)](b), hints[type(out)](out)
            guard, run = shortcuts.known[x, y, z, out_dtype, precision, config, simulated()]
        except (KeyError, TypeError, RuntimeError):  # `_run` says what is wrong, if anything is.
            pass
        else:
            if out is None:
                if not guard or guard(a, b):
                    return run((a, b), stream)[0]
            elif not guard or guard(a, b, out):
                run((a, b, out), stream)
                return out
    form, out_form, arrays, scalars = _describe(a, b, c, alpha, beta, out, prologue_a, prologue_b, epilogue)
    results = _run((form, out_form, out_dtype, precision, config, None, -1), arrays, scalars, stream)
    return results if out is None else out


def gemm_reduce(
    a: Any,
    b: Any,
    op: str | tuple[str, ...],
    *,
    axis: int = -1,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    out_dtype: Any = None,
    precision: str = "full",
    prologue_a: Any = None,
    prologue_b: Any = None,
    epilogue: Any = None,
    stream: Any = None,
    config: Any = None,
) -> Any:
    """Reduce what `gemm` would give along one axis, in memory that grows with M + N and not with M × N.

    Ties, NaN and empty axes follow NumPy, and "logsumexp" follows SciPy. The other arguments are `gemm`'s.

    Args:
        op: "sum", "min", "max", "argmin", "argmax", "logsumexp", or a tuple of them.
        axis: -1 or -2.

    Returns:
        Values in the working type or `out_dtype`, and indices in int64. A tuple if `op` is one.
    """
    form, _, arrays, scalars = _describe(a, b, c, alpha, beta, None, prologue_a, prologue_b, epilogue)
    return _run(
        (form, None, out_dtype, precision, config, () if op is None else op, axis), arrays, scalars, stream
    )


def plan(
    a: Any,
    b: Any,
    op: str | tuple[str, ...] | None = None,
    *,
    axis: int = -1,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    prologue_a: Any = None,
    prologue_b: Any = None,
    epilogue: Any = None,
    config: Any = None,
    gpu: Gpu | None = None,
) -> Plan:
    """What `gemm`, or with `op` `gemm_reduce`, would launch. It runs nothing.

    Args:
        gpu: A `tc.linalg.Gpu` to plan for, which need not be present. By default the operands' own.
    """
    if op is not None and out is not None:
        raise TypeError("a reduction takes no out")
    if not isinstance(gpu, Gpu | None):
        raise TypeError(f'gpu must be like tc.linalg.Gpu("H100", "sm_90a", 132, 50 << 20), got {gpu!r}')
    form, out_form, arrays, _ = _describe(a, b, c, alpha, beta, out, prologue_a, prologue_b, epilogue)
    return _plan((form, out_form, out_dtype, precision, config, op, axis), arrays, gpu)

"""`math`, `cmath` and the builtins as a GPU has them: float32 stays float32, and nothing raises."""

from __future__ import annotations

import builtins
import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_tc._isa import dtypes
from numba_tc._sim import scalars


def _through_python(function: Callable[[float], float]) -> Callable[[Any], Any]:
    """For what NumPy lacks."""

    def simulated(x: Any) -> Any:
        kind = type(x) if isinstance(x, np.floating) else np.float64
        try:
            return kind(function(float(x)))
        except OverflowError:
            return kind(math.inf)
        except ValueError:  # a pole
            return kind(math.nan if function is math.gamma and x else math.inf)

    return simulated


def _on_floats(ufunc: Callable[..., Any]) -> Callable[..., Any]:
    def simulated(*args: Any) -> Any:
        return ufunc(*[float(arg) if isinstance(arg, int) else arg for arg in args])

    return simulated


def _on_complex(ufunc: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def simulated(x: Any) -> Any:
        return ufunc(np.complex64(x) if isinstance(x, np.float32 | np.complex64) else np.complex128(x))

    return simulated


def fma(a: Any, b: Any, c: Any) -> Any:
    kind = scalars.unified(frozenset(map(type, (a, b, c))))
    if kind.is_integer:
        return a * b + c
    wide = np.longdouble if kind is dtypes.float64 else np.float64
    return kind.numpy.type(wide(a) * wide(b) + wide(c))


def _extreme(pythons: Callable[..., Any], of_two_floats: np.ufunc) -> Callable[..., Any]:
    """Numbers are promoted. Between two floats NaN loses, as in CUDA's fmin and fmax."""

    def simulated(*args: Any) -> Any:
        numbers = args if len(args) > 1 else tuple(args[0])
        kinds = frozenset(map(type, numbers))
        if all(issubclass(kind, int) for kind in kinds):
            return pythons(numbers)
        convert = float if all(map(scalars.is_weak, kinds)) else scalars.scalar_type(scalars.unified(kinds))
        if len(args) == 2 and not any(issubclass(kind, int | np.integer) for kind in kinds):
            return convert(of_two_floats(*map(convert, numbers)))
        return pythons(map(convert, numbers))

    return simulated


class _Int(int):
    dtype = np.dtype(np.int64)

    def __new__(cls, number: Any = 0) -> Any:
        return int(scalars.integer_type(dtypes.int64)(number))


class _Float(float):
    dtype = np.dtype(np.float64)

    def __new__(cls, number: Any = 0) -> Any:
        return number if isinstance(number, np.float32) else np.float64(number)


def _round(number: Any, digits: int | None = None) -> Any:
    return _Int(np.rint(number)) if digits is None else np.round(number, digits)


_SAME_IN_NUMPY = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees exp exp2
    expm1 fabs floor fmod hypot isfinite isinf isnan log log10 log1p log2 modf nextafter pow radians sin sinh
    sqrt tan tanh trunc"""

MATH: dict[str, Callable[..., Any]] = {
    **{name: _on_floats(getattr(np, name)) for name in _SAME_IN_NUMPY.split()},
    **{name: _through_python(getattr(math, name)) for name in ("erf", "erfc", "gamma", "lgamma")},
    "frexp": lambda x: (np.frexp(x)[0], int(np.frexp(x)[1])),
    "ldexp": lambda x, exponent: np.ldexp(x, int(exponent)),
}
CMATH = {name: _on_complex(getattr(np, name)) for name in _SAME_IN_NUMPY.split() if hasattr(cmath, name)}
BUILTINS: dict[str, Any] = {
    "min": _extreme(builtins.min, np.fmin),
    "max": _extreme(builtins.max, np.fmax),
    "int": _Int,
    "float": _Float,
    "round": _round,
}

_ONLY_IN_LIBDEVICE: dict[str, Callable[..., Any]] = {
    "exp10": lambda x: 10**x,
    "fdivide": np.divide,
    "fma": fma,
    "fmax": np.fmax,
    "fmin": np.fmin,
    "rint": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
}


def _in_precision(function: Callable[..., Any], kind: type) -> Callable[..., Any]:
    return lambda *args: function(*map(kind, args))


LIBDEVICE = {
    spelling: _in_precision(function, kind)
    for name, function in (MATH | _ONLY_IN_LIBDEVICE).items()
    for spelling, kind in ((name, np.float64), (f"{name}f", np.float32), (f"fast_{name}f", np.float32))
}
_HALF_PRECISION: dict[str, Any] = {
    **MATH,
    **_ONLY_IN_LIBDEVICE,
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "abs": np.abs, "max": np.fmax, "min": np.fmin, "rcp": np.reciprocal},
}
FLOAT16 = {f"h{name}": _in_precision(function, np.float16) for name, function in _HALF_PRECISION.items()}

"""NumPy's functions of scalars that Numba's CUDA target lacks, and what stands in for them."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np
from numba.cuda import libdevice, types, ufuncs
from numba.cuda.extending import overload

from numba_tc._isa.errors import UsageError


def _by_type(usual: Any, special: Any, *special_types: Any) -> Any:
    def function(x: Any) -> Any:
        """Exists only in kernels."""

    def choose(x):  # type: ignore[no-untyped-def]  # Numba wants the very signature of the lambda.
        chosen = special if x in special_types else usual
        return lambda x: chosen(x)

    overload(function)(choose)
    return function


def _square(x: Any) -> Any:
    return x * x


def _sign(x: Any) -> Any:
    return 1 if x > 0 else -1 if x < 0 else x - x  # which keeps a NaN


def _clip(x: Any, low: Any, high: Any) -> Any:
    raised = low if x < low else x
    return high if raised > high else raised


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


def _logaddexp(x: Any, y: Any) -> Any:
    gap = 0 if x == y else abs(x - y)  # Infinities may be equal.
    return max(x, y) + math.log1p(math.exp(-gap))


_IN_MATH = ("exp2", "expm1", "log1p", "floor", "ceil", "trunc", "copysign", "fabs", "isinf", "isfinite")
_rint = _by_type(libdevice.rint, libdevice.rintf, types.float32)
_PAIRS = (
    *((getattr(np, name), getattr(math, name)) for name in _IN_MATH),
    (np.exp, _by_type(math.exp, cmath.exp, types.complex64, types.complex128)),
    (np.sqrt, _by_type(math.sqrt, cmath.sqrt, types.complex64, types.complex128)),
    (np.absolute, abs),
    (np.add, operator.add),
    (np.clip, _clip),
    (np.logaddexp, _logaddexp),
    (np.multiply, operator.mul),
    (np.negative, operator.neg),
    (np.power, pow),
    (np.rint, _rint),
    (np.round, _rint),
    (np.sign, _sign),
    (np.square, _square),
    (np.subtract, operator.sub),
    (np.where, _where),
)
_BY_IDENTITY = {id(missing): present for missing, present in _PAIRS}


def stand_in_for(given: Any) -> Any:
    """`given` itself, unless it is one of these."""
    found = _BY_IDENTITY.get(id(given), given)
    is_numpys = isinstance(found, np.ufunc) and getattr(np, found.__name__, None) is found
    if is_numpys and found not in ufuncs.ufunc_db():
        raise UsageError(f"there is no np.{found.__name__} on the GPU: write it with operators and math")
    return found

"""Users' functions of scalars, as device functions."""

from __future__ import annotations

import functools
import types as python_types
from typing import Any

from numba import cuda


@functools.lru_cache(maxsize=256)
def device_function(function: Any) -> Any:
    """Something that Numba can call in place of `function`."""
    if isinstance(function, python_types.FunctionType):
        return cuda.jit(function, device=True, forceinline=True)
    return function

"""Copies of a kernel's functions in which `cuda`, `math` and device functions are simulated ones."""

from __future__ import annotations

import builtins
import cmath
import contextlib
import dataclasses
import math
from functools import cache
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from numba_tc._isa import dtypes
from numba_tc._python import names_in, tuple_like
from numba_tc._sim import cuda_api, math_api, scalars
from numba_tc._sim.arrays import LocalArray
from numba_tc._sim.places import SITES
from numba_tc._staging.structs import Static, Struct


def python_function(item: Any) -> FunctionType | None:
    """The function behind a kernel or a device function, whichever decorator made it."""
    for name in ("py_func", "fn") if callable(item) and not isinstance(item, type | Static | Struct) else ():
        if isinstance(function := getattr(item, name, None), FunctionType):
            return function
    return item if isinstance(item, FunctionType) else None


@cache
def _replacements() -> dict[int, Any]:
    """By the identity of the real object, however kernel code imported it."""
    pairs = [(getattr(cuda, name, None), item) for name, item in cuda_api.NAMES.items()]
    pairs += [(getattr(math, name, None), item) for name, item in math_api.MATH.items()]
    pairs += [(getattr(cmath, name), item) for name, item in math_api.CMATH.items()]
    pairs += [(getattr(builtins, name), item) for name, item in math_api.BUILTINS.items()]
    pairs.append((np.where, lambda condition, if_true, if_false: if_true if condition else if_false))
    return {id(real): item for real, item in pairs if real is not None and not isinstance(real, int)}


class _Attributes:
    """A module or a configuration whose attributes are simulated as they are looked up."""

    def __init__(self, real: Any, namespace: Namespace) -> None:
        self.__real, self.__namespace = real, namespace

    def __getattr__(self, name: str) -> Any:
        if self.__real is cuda and name == "laneid":
            return cuda_api.lane()
        if self.__real is cuda and name in cuda_api.NAMES:
            self.__dict__[name] = cuda_api.NAMES[name]
        else:
            self.__dict__[name] = self.__namespace.simulated(getattr(self.__real, name))
        return self.__dict__[name]


class Namespace:
    """The simulated counterparts of what one launch can reach. The user's own objects are never changed."""

    def __init__(self) -> None:
        self._counterparts: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}

    def original(self, item: Any) -> Any:
        return self._originals.get(id(item), item)

    def simulated(self, item: Any) -> Any:
        if id(item) not in self._counterparts:
            function = python_function(item)
            if id(item) in _replacements():
                self._remember(item, _replacements()[id(item)])
            elif function is None:
                self._remember(item, self._simulated_object(item))
            elif SITES in function.__globals__ or str(function.__module__).startswith("numba_tc._sim"):
                return function
            else:
                self._copy(item, function)
        return self._counterparts[id(item)][1]

    def _remember(self, item: Any, counterpart: Any) -> None:
        self._counterparts[id(item)] = item, counterpart
        if not isinstance(counterpart, type | int):
            self._originals[id(counterpart)] = item

    def _simulated_object(self, item: Any) -> Any:
        if isinstance(item, ModuleType):
            return _Attributes(item, self)
        if isinstance(item, np.ndarray):
            return LocalArray(np.lib.stride_tricks.as_strided(item, writeable=False).view(item.dtype))
        if isinstance(item, np.integer):
            return (
                int(item) if isinstance(item, np.int64) else scalars.scalar_type(dtypes.of(item.dtype))(item)
            )
        is_numba_number = type(item).__module__.startswith("numba.") and hasattr(item, "cast_python_value")
        if is_numba_number or (isinstance(item, type) and issubclass(item, np.integer)):
            with contextlib.suppress(TypeError):
                return scalars.scalar_type(dtypes.of(item))
        if isinstance(item, tuple):
            return tuple_like(item, map(self.simulated, item))
        is_configuration = dataclasses.is_dataclass(item) or isinstance(item, SimpleNamespace)
        if is_configuration and not (callable(item) or isinstance(item, Static | Struct | dtypes.DType)):
            return _Attributes(item, self)
        return item

    def _copy(self, item: Any, function: FunctionType) -> None:
        scope: dict[str, Any] = {SITES: {}, "__name__": function.__module__, **math_api.BUILTINS}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, function.__name__, None, cells)
        self._remember(item, copy)  # first, since functions can refer to each other
        for name in names_in(function.__code__):
            if name in function.__globals__:
                scope[name] = self.simulated(function.__globals__[name])
        for cell, real in zip(cells, function.__closure__ or ()):
            cell.cell_contents = self.simulated(real.cell_contents)
        copy.__defaults__ = self.simulated(function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__

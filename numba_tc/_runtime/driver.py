"""Calls into the CUDA driver."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any

from cuda.bindings import driver as api


class CudaError(RuntimeError):
    """The driver refused a call."""


class NoGpuError(CudaError):
    """There is no driver, or it finds no GPU."""

    def __str__(self) -> str:
        return f"needs an NVIDIA GPU, but {self.args[0]}; set NUMBA_ENABLE_CUDASIM=1 to run in the simulator"


def check(status: int, name: str) -> None:
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the GPU is out of memory ({name})")
    if status:
        raise CudaError(f"{name} failed with {api.CUresult(status).name}")


def call(name: str, *args: Any) -> Any:
    """The result of a driver function, if it has one."""
    status, *results = getattr(api, name)(*args)
    check(status, name)
    return results[0] if len(results) == 1 else results


@functools.cache
def initialize() -> None:
    try:
        call("cuInit", 0)
    except CudaError as error:
        raise NoGpuError(f"NVIDIA's driver finds no GPU ({error})") from None
    except (RuntimeError, OSError):
        raise NoGpuError("NVIDIA's driver is not installed (see nvidia.com/drivers)") from None


@functools.cache
def entry_point(name: str, *, blocks: bool) -> Callable[..., int]:
    """A driver function that takes ctypes objects and returns its status, for a tenth of the cost of `call`.

    One that never `blocks` keeps the interpreter's lock.
    """
    address = call("cuGetProcAddress", name.encode(), 12000, 0)[0]
    function = (ctypes.CFUNCTYPE if blocks else ctypes.PYFUNCTYPE)(ctypes.c_int)(int(address))
    function.argtypes = None  # type: ignore[assignment]
    return function


def set_attribute(function: Any, name: str, value: int) -> None:
    call(
        "cuFuncSetAttribute", function, getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), value
    )


class Config:
    """The bytes of a `CUlaunchConfig`, and of the attributes that it points to."""

    _CONFIG = struct.Struct("7I4xQQI4x")
    _ATTRIBUTE_BYTES = 72

    def __init__(self, attributes: Mapping[str, tuple[int, ...]]) -> None:
        self.memory = ctypes.create_string_buffer(self._CONFIG.size + self._ATTRIBUTE_BYTES * len(attributes))
        self._attributes = ctypes.addressof(self.memory) + self._CONFIG.size, len(attributes)
        for index, (name, words) in enumerate(attributes.items()):
            number = getattr(api.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            offset = self._CONFIG.size + self._ATTRIBUTE_BYTES * index
            struct.pack_into(f"I4x{len(words)}I", self.memory, offset, number, *words)

    def set(self, grid: tuple[int, ...], block: tuple[int, ...], shared_bytes: int, stream: int) -> None:
        self._CONFIG.pack_into(self.memory, 0, *grid, *block, shared_bytes, stream, *self._attributes)

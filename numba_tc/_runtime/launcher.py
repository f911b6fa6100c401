"""Loading a cubin and launching it."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from dataclasses import dataclass
from typing import Any

from numba_tc._runtime.devices import PORTABLE_CLUSTER_SIZE, Device
from numba_tc._runtime.driver import Config, api, call, check, entry_point, set_attribute
from numba_tc._runtime.geometry import Geometry
from numba_tc._runtime.parameters import Parameters

Failure = tuple[type[BaseException], tuple[Any, ...], tuple[str, str, int] | None]
"""An exception's class and arguments, and the function, file and line that raise it."""

_UNSET = Geometry((), (), 0)


@dataclass(frozen=True)
class Binary:
    """All that a launch needs of a compilation."""

    cubin: bytes
    name: str
    threads: int | None
    """The size of block that the code was written for, if it depends on one."""
    cooperative: bool
    moved_bytes: int
    """The start of dynamic shared memory, which holds the kernel's own arrays. Each launch adds it."""
    exceptions: dict[int, Failure] | None
    """By error code, if the kernel reports them."""


@functools.cache
def _load(cubin: bytes, device: Device, carveout: int | None) -> Any:
    """Modules stay loaded, because a CUDA graph may hold a kernel for longer than Python does."""
    return call("cuModuleLoadData", cubin)


class Function:
    """A kernel on a device."""

    def __init__(self, binary: Binary, device: Device, label: str, carveout: int | None) -> None:
        self.binary, self.device, self.label = binary, device, label
        self.reporting = threading.Lock()
        """Held from `clear_exception` to `raise_exception`: all launches share the error code."""
        with device.setting_up():
            self._module = _load(binary.cubin, device, carveout)
            self.handle = call("cuModuleGetFunction", self._module, binary.name.encode())
            static_bytes = self._attribute("SHARED_SIZE_BYTES")
            self._own_bytes = static_bytes + binary.moved_bytes
            self._most_threads = self._attribute("MAX_THREADS_PER_BLOCK")
            # The limit is only a permission: occupancy follows what each launch asks for.
            set_attribute(self.handle, "MAX_DYNAMIC_SHARED_SIZE_BYTES", device.shared_bytes - static_bytes)
            if carveout is not None:
                set_attribute(self.handle, "PREFERRED_SHARED_MEMORY_CARVEOUT", carveout)
            if device.target.number >= 90:
                sizes = [self._attribute(f"REQUIRED_CLUSTER_{axis}") for axis in ("WIDTH", "HEIGHT", "DEPTH")]
                if math.prod(sizes) > PORTABLE_CLUSTER_SIZE:
                    set_attribute(self.handle, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def _attribute(self, name: str) -> int:
        attribute = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return call("cuFuncGetAttribute", attribute, self.handle)

    def require_fit(self, geometry: Geometry) -> None:
        threads = math.prod(geometry.block)
        if self.binary.threads not in (None, threads):
            raise ValueError(f"{self.label} needs blocks of {self.binary.threads} threads, got {threads}")
        if self.binary.threads not in (None, geometry.block[0]):
            raise ValueError(f"{self.label} needs its {threads} threads along x, got {geometry.block}")
        if threads > self._most_threads:
            raise ValueError(
                f"{self.label} can have {self._most_threads} threads in a block, given its registers and "
                f"launch_bounds; got {threads}"
            )
        if geometry.shared_bytes > (room := self.device.shared_bytes - self._own_bytes):
            raise ValueError(
                f"{self.label} can have {room} bytes of dynamic shared memory beside the {self._own_bytes} "
                f"of its shared arrays and tiles on {self.device.target}, got {geometry.shared_bytes}"
            )

    def _symbol(self, suffix: str) -> int:
        return int(call("cuModuleGetGlobal", self._module, f"{self.binary.name}__{suffix}__".encode())[0])

    def _read(self, suffix: str) -> int:
        value = ctypes.c_int32()
        call("cuMemcpyDtoH", ctypes.addressof(value), self._symbol(suffix), ctypes.sizeof(value))
        return value.value

    def clear_exception(self, stream: int) -> None:
        call("cuMemsetD8Async", self._symbol("errcode"), 0, 4, stream)

    def raise_exception(self, stream: int) -> None:
        """Wait for the kernel, and raise what its first failing thread raised."""
        call("cuStreamSynchronize", stream)
        if code := self._read("errcode"):
            unknown = RuntimeError, (f"error code {code}",), None
            kind, args, location = (self.binary.exceptions or {}).get(code, unknown)
            thread, block = (tuple(self._read(name + axis) for axis in "xyz") for name in ("tid", "ctaid"))
            place = "{} ({}:{})".format(*location) if location else self.label
            prefix = f"in {place}, thread {thread} of block {block}"
            raise kind(*([f"{prefix}: {args[0]}", *args[1:]] if args else [prefix]))


class Launch:
    """One launch, laid out in host memory as the driver reads it. One thread uses it at a time."""

    __slots__ = ("_config", "_function", "_parameters", "geometry", "start", "stream")

    def __init__(self, function: Function, parameters: Parameters, overlap: bool = False) -> None:
        attributes = {"COOPERATIVE": (1,)} if function.binary.cooperative else {}
        if overlap and function.device.target.number >= 90:
            attributes["PROGRAMMATIC_STREAM_SERIALIZATION"] = (1,)
        self._function, self._parameters, self._config = function, parameters, Config(attributes)
        self.geometry = _UNSET
        self.stream: int | None = None
        addresses = (ctypes.c_void_p * len(parameters.addresses))()
        addresses[:] = [*parameters.addresses]
        self.start = functools.partial(
            entry_point("cuLaunchKernelEx", blocks=True),
            ctypes.byref(self._config.memory),
            ctypes.c_void_p.from_param(int(function.handle)),
            ctypes.byref(addresses),
            None,
        )
        """Launches, and returns the driver's status."""

    def configure(self, geometry: Geometry, stream: int) -> None:
        if geometry is not self.geometry:
            self._function.require_fit(geometry)
        shared_bytes = geometry.shared_bytes + self._function.binary.moved_bytes
        self._config.set(geometry.grid, geometry.block, shared_bytes, stream)
        self.geometry, self.stream = geometry, stream

    def fail(self, status: int) -> None:
        check(status, f"launching {self._function.label}")


class ContextProbe:
    """Tells cheaply which context is current: `read()`, then look at `current.value`."""

    __slots__ = ("current", "read")

    def __init__(self) -> None:
        self.current = ctypes.c_void_p()
        self.read = functools.partial(
            entry_point("cuCtxGetCurrent", blocks=False), ctypes.byref(self.current)
        )

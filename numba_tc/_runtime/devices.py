"""The GPUs of this machine: their contexts, their code and their memory."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from numba_tc._isa import cluster, targets
from numba_tc._runtime.driver import Config, api, call, check, entry_point, initialize, set_attribute
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.view import View

PORTABLE_CLUSTER_SIZE = cluster.MOST_BLOCKS

# The pool gives whatever it holds beyond this back to the driver at the next synchronisation.
_RETAINED_WORKSPACE_BYTES = 1 << 30

# The driver tells how many clusters fit only when it is shown a kernel.
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n\0"


class Device:
    """A GPU and its primary context, which Numba, CuPy, PyTorch and JAX share."""

    def __init__(self, ordinal: int) -> None:
        initialize()
        self.ordinal = ordinal
        self._handle = call("cuDeviceGet", ordinal)
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.target = targets.of((major, minor))
        self.context = int(call("cuDevicePrimaryCtxRetain", self._handle))
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _attribute(self, name: str) -> int:
        attribute = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return call("cuDeviceGetAttribute", attribute, self._handle)

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Make this the current device. A thread that had none keeps it, as with the CUDA runtime."""
        previous = int(call("cuCtxGetCurrent"))
        if previous != self.context:
            call("cuCtxSetCurrent", self.context)
        try:
            yield
        finally:
            if previous not in (0, self.context):
                call("cuCtxSetCurrent", previous)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Activate the device, and allow one-time work even while a CUDA graph is being captured.

        Planning and compiling need it too: they set off the garbage collector, which may free Numba's arrays.
        """
        with self.activated():
            relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            previous = call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                yield
            finally:
                call("cuThreadExchangeStreamCaptureMode", previous)

    @functools.cached_property
    def gpu(self) -> Gpu:
        name = call("cuDeviceGetName", 256, self._handle).split(b"\0")[0].decode()
        sizes = self._attribute("MULTIPROCESSOR_COUNT"), self._attribute("L2_CACHE_SIZE")
        clusters = self._count_clusters() if self.target.number >= 90 else ()
        return Gpu(name, self.target, *sizes, self.ordinal, clusters)

    def _count_clusters(self) -> tuple[tuple[int, int], ...]:
        with self.setting_up():
            module = call("cuModuleLoadData", _EMPTY_KERNEL)
            function = call("cuModuleGetFunction", module, b"empty")
            set_attribute(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", self.shared_bytes)
            counts = []
            for size in range(2, PORTABLE_CLUSTER_SIZE + 1):
                config = Config(attributes={"CLUSTER_DIMENSION": (size, 1, 1)})
                config.set((size, 1, 1), (128, 1, 1), self.shared_bytes, 0)
                wrapped = api.CUlaunchConfig(ctypes.addressof(config.memory))
                counts.append((size, call("cuOccupancyMaxActiveClusters", function, wrapped)))
            call("cuModuleUnload", module)
        return tuple(counts)

    @functools.cached_property
    def _pool(self) -> Any:
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        with self.setting_up():
            pool = call("cuMemPoolCreate", properties)
            threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            call("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(_RETAINED_WORKSPACE_BYTES))
        return pool

    def allocate(self, nbytes: int, stream: int) -> int:
        """Memory for the work that `stream` gets between now and `free`."""
        return int(call("cuMemAllocFromPoolAsync", nbytes, self._pool, stream))

    def free(self, pointer: int, stream: int) -> None:
        call("cuMemFreeAsync", pointer, stream)


@functools.cache
def device(ordinal: int) -> Device:
    return Device(ordinal)


@functools.cache
def count() -> int:
    initialize()
    return call("cuDeviceGetCount")


def current_ordinal() -> int:
    initialize()
    return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0


def ordinal_of(pointer: int | None) -> int:
    """The device that holds an address. An empty array has none, and counts as on the current device."""
    if not pointer:
        return current_ordinal()
    initialize()
    # Some releases of cuda.bindings, 13.3 among them, answer 0 for every device (cuda-python issue 2928).
    name, ordinal = "cuPointerGetAttribute", ctypes.c_int()
    attribute = int(api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    check(entry_point(name, blocks=True)(ctypes.byref(ordinal), attribute, ctypes.c_uint64(pointer)), name)
    return ordinal.value


def device_of(views: Iterable[View]) -> Device:
    """The one device that the arrays are on, or the current one if they are all on the host."""
    on_devices = [view for view in views if view.device is not None]
    ordinals = {view.device for view in [view for view in on_devices if view.pointer] or on_devices[:1]}
    if len(ordinals) > 1:
        listed = " and ".join(sorted(map(str, ordinals)))
        raise ValueError(f"needs all arrays on one GPU, got arrays on GPUs {listed}: copy them to one")
    return device(ordinals.pop() if ordinals else current_ordinal())

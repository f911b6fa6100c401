"""A pytest plugin that stands in for libcuda, below cuda.bindings and Numba, on a machine with no GPU.

Device memory is host memory. A launch decodes its parameters by the PTX's own list of them, and runs the
kernel in the simulator. Every call is logged, so that tests can check order, streams and leaks.
"""

import ctypes
import itertools
import re
import struct
import subprocess
import tempfile
import threading
import traceback
from collections import namedtuple

import numpy as np

SHIM = """
static void *(*resolve)(const char *);
static int succeed(void) { return 0; }
void set_resolver(void *(*function)(const char *)) { resolve = function; }
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long flags, int *status) {
    *found = __builtin_strcmp(name, "cuGetProcAddress") ? resolve(name) : (void *)cuGetProcAddress_v2;
    if (!__builtin_strcmp(name, "cuDevicePrimaryCtxRelease")) *found = succeed;  /* after Python has ended */
    if (status) *status = 0;
    return 0;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_HANDLE, NOT_SUPPORTED, UNKNOWN = (
    1,
    2,
    201,
    400,
    801,
    999,
)
DEVICES, FIRST_CONTEXT, SHARED_BYTES = 2, 0x1000, 227 * 1024
GLOBAL_CAPTURE, RELAXED_CAPTURE = 0, 2
ATTRIBUTES = {16: 4, 38: 1 << 20, 75: 9, 76: 0, 97: SHARED_BYTES}
Launched = namedtuple("Launched", "kernel grid block shared_bytes stream attributes device")


def put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def put_int(address, value):
    put(address, value, ctypes.c_int32)


def unpack(layout, address):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def as_int(register):
    return ctypes.c_int32(register).value


class Driver:
    def __init__(self):
        self.log, self.launches, self.capturing = [], [], set()
        self.memory, self.workspace, self.events, self.modules, self.functions = {}, set(), {}, {}, {}
        self.kernels, self.maps = {}, []
        self.executes, self.free_bytes = True, 1 << 30
        self._handles = itertools.count(0x10000, 16)
        self._simulator = threading.Lock()
        self._contexts, self._thread = {}, threading.local()

    @property
    def stack(self):
        return self._contexts.setdefault(threading.get_ident(), [0])

    @property
    def capture_mode(self):
        return getattr(self._thread, "capture_mode", GLOBAL_CAPTURE)

    @property
    def device(self):
        return self.stack[-1] - FIRST_CONTEXT

    def _new_handle(self, out):
        put(out, handle := next(self._handles))
        return handle

    def _succeed(self):
        pass

    cuInit = cuCtxSynchronize = cuStreamSynchronize = cuEventSynchronize = cuStreamDestroy = _succeed
    cuMemPoolSetAttribute = cuModuleUnload = cuDeviceGetUuid = _succeed

    def cuThreadExchangeStreamCaptureMode(self, mode):
        previous, self._thread.capture_mode = self.capture_mode, unpack("i", mode)[0]
        put_int(mode, previous)

    def cuDriverGetVersion(self, out):
        put_int(out, 13000)

    def cuGetErrorName(self, _, out):
        put(out, b"fake error", ctypes.c_char_p)

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self, out):
        put_int(out, DEVICES)

    def cuDeviceGet(self, out, ordinal):
        put_int(out, as_int(ordinal))

    def cuDeviceGetName(self, out):
        ctypes.memmove(out, b"Fake\0", 5)

    def cuDeviceGetAttribute(self, out, attribute):
        put_int(out, ATTRIBUTES.get(as_int(attribute), 1))

    def cuDevicePrimaryCtxRetain(self, out, ordinal):
        put(out, FIRST_CONTEXT + as_int(ordinal))

    def cuCtxGetCurrent(self, out):
        put(out, self.stack[-1])

    def cuCtxSetCurrent(self, context):
        self.stack[1:] = [*self.stack[1:-1], context]

    def cuCtxPushCurrent(self, context):
        self.stack.append(context)

    def cuCtxPopCurrent(self, out):
        put(out, self.stack.pop())

    def cuCtxGetDevice(self, out):
        return put_int(out, self.device) if self.stack[-1] else INVALID_CONTEXT

    def cuMemGetInfo(self, free, total):
        put(free, self.free_bytes)
        put(total, 1 << 30)

    def cuMemAlloc(self, out, nbytes):
        if not self.stack[-1]:
            return INVALID_CONTEXT
        if nbytes > self.free_bytes:
            return OUT_OF_MEMORY
        block = np.full(nbytes + 256, 0xFF, np.uint8)
        put(out, pointer := block.ctypes.data + -block.ctypes.data % 256)
        self.memory[pointer] = block, nbytes, self.device
        return None

    cuMemHostAlloc = cuMemAlloc

    def cuMemFree(self, pointer):
        del self.memory[pointer]

    def cuMemAllocManaged(self, out, nbytes):
        return self.cuMemAlloc(out, nbytes)

    def cuMemAllocFromPoolAsync(self, out, nbytes):
        return self.cuMemAlloc(out, nbytes) or self.workspace.add(*unpack("Q", out))

    def cuMemFreeAsync(self, pointer):
        self.workspace.remove(pointer)
        self.cuMemFree(pointer)

    def cuPointerGetAttribute(self, out, attribute, pointer):
        assert as_int(attribute) == 9  # the device's ordinal
        for start, (_, nbytes, device) in list(self.memory.items()):
            if start <= pointer < start + nbytes:
                return put_int(out, device)
        return INVALID_VALUE

    def cuMemcpyHtoD(self, destination, source, nbytes):
        ctypes.memmove(destination, source, nbytes)

    cuMemcpyDtoH = cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyHtoD

    def cuMemsetD8Async(self, pointer, byte, nbytes):
        ctypes.memset(pointer, byte & 255, nbytes)

    def cuStreamCreate(self, out):
        self._new_handle(out)

    cuMemPoolCreate = cuStreamCreateWithPriority = cuStreamCreate

    def cuStreamIsCapturing(self, stream, out):
        put_int(out, stream in self.capturing)

    def cuEventCreate(self, out):
        self.events[self._new_handle(out)] = None

    def cuEventRecord(self, event, stream):
        self.events[event] = stream

    def cuEventDestroy(self, event):
        del self.events[event]

    def cuStreamWaitEvent(self, stream, event):
        self.log.append(("wait", stream, self.events[event]))

    def cuModuleLoadData(self, out):
        self.modules[self._new_handle(out)] = self.device

    def cuModuleGetFunction(self, out, module, name):
        self.functions[self._new_handle(out)] = (
            ctypes.string_at(name).decode(),
            self.modules[module],
            {8: 48 << 10},
        )

    def cuFuncGetAttribute(self, out, attribute):
        put_int(out, 1024 if as_int(attribute) == 0 else 0)

    def cuFuncSetAttribute(self, function, attribute, value):
        self.functions[function][2][as_int(attribute)] = as_int(value)

    def cuOccupancyMaxActiveClusters(self, out, _, config):
        put_int(out, ATTRIBUTES[16] // self._config(config)[-1][4])

    def cuTensorMapEncodeTiled(self, out, _, rank, pointer, shape, strides):
        rank = as_int(rank)
        self.maps.append((unpack(f"{rank}Q", shape), unpack(f"{rank - 1}Q", strides)))
        put(out, pointer)
        put(out + 8, len(self.maps) - 1)

    def cuTensorMapReplaceAddress(self, encoded, pointer):
        return INVALID_VALUE if encoded % 64 else put(encoded, pointer)

    def _config(self, address):
        """Read by cuda.bindings, which knows the layout apart from the code under test."""
        from cuda.bindings import driver

        config = driver.CUlaunchConfig(address)
        first = unpack("Q", address + 40)[0]
        listed = [driver.CUlaunchAttribute(first + 72 * index) for index in range(config.numAttrs)]
        attributes = {int(attribute.id): attribute.value.clusterDim.x for attribute in listed}
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        return grid, block, config.sharedMemBytes, int(config.hStream), attributes

    def cuLaunchKernelEx(self, config, function, parameters):
        import numba_tc as tc

        name, device, attributes = self.functions[function]
        kernel, types, sizes, moved_bytes = self.kernels[name]
        launched = Launched(kernel, *self._config(config), device)
        if device != self.device:
            return INVALID_HANDLE
        if launched.shared_bytes > attributes[8]:
            return INVALID_VALUE
        self.launches.append(launched)
        raw = iter(map(ctypes.string_at, unpack(f"{len(sizes)}Q", parameters), sizes))
        args = [self._decode(each, raw) for each in types]
        assert next(raw, None) is None
        if self.executes:
            with self._simulator:
                tc.simulate(kernel)[launched.grid, launched.block, 0, launched.shared_bytes - moved_bytes](
                    *args
                )
        return None

    def _decode(self, kind, raw):
        from numba_tc._isa import dtypes
        from numba_tc._isa.signature import ArrayType, TensorMapType, TupleType
        from numba_tc._runtime.libraries import view_of
        from numba_tc._runtime.tensor_map import TensorMap
        from numba_tc._runtime.view import numpy_at

        if hasattr(kind, "mutable"):  # the Numba type of an array that an extension passes
            kind = ArrayType(dtypes.of(kind.dtype), kind.ndim)
        if isinstance(kind, TupleType):
            items = [self._decode(item, raw) for item in kind.items]
            return tuple(items) if kind.kind is tuple else kind.kind(*items)
        if isinstance(kind, ArrayType):
            words = [struct.unpack("q", next(raw))[0] for _ in range(5 + 2 * kind.ndim)]
            shape, strides = tuple(words[5 : 5 + kind.ndim]), tuple(words[5 + kind.ndim :])
            assert words[:4] == [0, 0, np.prod(shape), kind.dtype.nbytes]
            return numpy_at(words[4], shape, strides, kind.dtype, None)
        if isinstance(kind, TensorMapType):
            pointer, index = struct.unpack_from("2Q", next(raw))
            (shape, strides), layout = self.maps[index], kind.layout
            shape = shape[0] * min(layout.dtype.nbytes, 8) // layout.dtype.nbytes, *shape[1:]
            by_axis = sorted(zip(layout.axes, shape, (layout.dtype.nbytes, *strides)))
            _, shape, strides = zip(*by_axis)
            return TensorMap(
                view_of(numpy_at(pointer, shape, strides, layout.dtype, None)), layout, 128, "zero"
            )
        return np.frombuffer(next(raw) + (next(raw) if kind.kind == "complex" else b""), kind.numpy)[0]


driver = Driver()
_callbacks = {}


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _resolve(spelled):
    name = spelled.decode()
    method = getattr(driver, name, None)
    count = method.__code__.co_argcount - 1 if method else 0

    def answer(*args):
        driver.log.append((name, *args))
        try:
            return (method(*args) or 0) if method else NOT_SUPPORTED
        except BaseException:
            traceback.print_exc()
            return UNKNOWN

    callback = _callbacks.setdefault(name, ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * count)(answer))
    return ctypes.cast(callback, ctypes.c_void_p).value


def install():
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "-xc",
            "-",
            "-o",
            f"{folder}/libcuda.so.1",
        ]
        subprocess.run(command, input=SHIM, text=True, check=True)
        ctypes.CDLL(f"{folder}/libcuda.so.1").set_resolver(_resolve)

    from numba_tc._jit import Kernel

    compile_for = Kernel.compile_for

    def compile_and_note(kernel, types, target, **options):
        compiled = compile_for(kernel, types, target, **options)
        declared = re.search(r"\.entry [^(]*\(([^)]*)\)", compiled.ptx)[1]
        widths = re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?", declared)
        driver.kernels[compiled.name] = (
            kernel,
            types,
            [int(bits) // 8 * int(count or 1) for bits, count in widths],
            compiled.moved_bytes,
        )
        return compiled

    Kernel.compile_for = compile_and_note
    Kernel._cache_key = lambda *_: None


install()

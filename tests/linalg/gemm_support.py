"""Arrays with any strides on either machine, and NumPy's answer to a call."""

import ml_dtypes
import numpy as np
import scipy.special
from numba import cuda

import numba_tc as tc
from numba_tc.linalg import planning

bfloat16, e4m3, e5m2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
DTYPES = [
    np.float16,
    bfloat16,
    np.float32,
    np.float64,
    np.complex64,
    np.complex128,
    np.int8,
    np.uint8,
    e4m3,
    e5m2,
]
H100 = tc.linalg.Gpu("H100", "sm_90a", 132, 50 << 20)
REDUCTIONS = {
    "sum": np.sum,
    "min": np.min,
    "max": np.max,
    "argmin": np.argmin,
    "argmax": np.argmax,
    "logsumexp": scipy.special.logsumexp,
}


def with_numpy(x):
    """Functions that Numba's CUDA target lacks."""
    piecewise = np.sign(x), np.clip(x, -1, 1), np.where(x > 0, x, 0), np.rint(x), np.negative(np.square(x))
    smooth = np.logaddexp(x, 0), np.logaddexp(x, x), np.exp(x), np.sqrt(x), np.multiply(x, np.add(x, 1))
    return piecewise + smooth


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


def small_integers(rng, shape, dtype):
    """Numbers that every dtype holds, and whose products add up exactly."""
    values = rng.integers(0 if np.dtype(dtype).kind == "u" else -3, 4, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values).astype(dtype)


def wide(array):
    return np.asarray(array).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def assert_no_local_memory(plan):
    for compiled in plan.program.compile():
        assert (compiled.local_bytes, compiled.warnings) == (0, ())


def assert_equal(got, expected, context=""):
    """`expected`, rounded to the dtype of `got`."""
    assert got.shape == np.shape(expected), context
    np.testing.assert_array_equal(
        wide(got), wide(np.asarray(expected).astype(got.dtype)), err_msg=str(context)
    )


def owner_of(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class DeviceView:
    """A view, with the strides of a NumPy one, of a device copy of all the memory that it is part of."""

    def __init__(self, view, memory):
        self.memory, self.dtype = memory, view.dtype
        pointer = memory.device_ctypes_pointer.value or 0
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": view.shape,
            "strides": view.strides,
            "typestr": view.dtype.str
            if view.dtype.kind in "biufc" and view.dtype.isbuiltin == 1
            else f"|V{view.itemsize}",
            "data": (pointer + view.ctypes.data - owner_of(view).ctypes.data if view.size else 0, False),
        }


class Bench:
    """Makes a call on NumPy arrays as on device arrays that are laid out, and overlap, as they do."""

    def __init__(self, is_gpu):
        self.is_gpu = is_gpu

    def moved(self, item, memories):
        if isinstance(item, tuple):
            return tuple(self.moved(member, memories) for member in item)
        if not (self.is_gpu and isinstance(item, np.ndarray)):
            return item
        owner = owner_of(item)
        if id(owner) not in memories:
            host = owner.ravel(order="K").view(np.uint8)
            memories[id(owner)] = host, cuda.to_device(host)
        return DeviceView(item, memories[id(owner)][1])

    def _call(self, function, args, keywords):
        memories = {}
        moved = {name: self.moved(item, memories) for name, item in keywords.items()}
        result = function(*self.moved(args, memories), **moved)
        for host, memory in memories.values():
            if host.size and function is not tc.linalg.plan:
                memory.copy_to_host(host)
        return result

    def gemm(self, *args, **keywords):
        result = self._call(tc.gemm, args, keywords)
        return keywords["out"] if "out" in keywords else on_host(result)

    def reduce(self, *args, **keywords):
        return on_host(self._call(tc.gemm_reduce, args, keywords))

    def plan(self, *args, **keywords):
        return self._call(tc.linalg.plan, args, keywords)

    def paths(self, *args, **keywords):
        """For each kernel that suits: its cheapest configuration, and its cheapest that splits the work.

        All that split end in the same pass, so the simulator, which is slow, takes one of them.
        """
        chosen = {}
        for choice in self.plan(*args, **keywords).candidates:
            stores = isinstance(choice.config, planning.StoreThenReduce)
            splits = stores or getattr(choice.config, "parts", 1) > 1
            kernel = (
                (choice.kernel, getattr(choice.config, "tensor_cores", None))
                if self.is_gpu or not splits
                else None
            )
            chosen.setdefault((kernel, stores, splits), choice.config)
        return list(chosen.values()) or [None]

    def check(self, expected, *args, **keywords):
        """That `gemm`, or with an op `gemm_reduce`, gives exactly this on every path."""
        for config in self.paths(*args, **keywords):
            got = (self.gemm if len(args) == 2 else self.reduce)(*args, config=config, **keywords)
            for result, wanted in (
                zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
            ):
                assert_equal(result, wanted, config)


def on_host(result):
    if isinstance(result, tuple):
        return tuple(map(on_host, result))
    return result.copy_to_host() if hasattr(result, "copy_to_host") else result

"""Inputs whose products are exact, and one way to launch on any machine."""

import ml_dtypes
import numpy as np

import numba_tc as tc

bfloat16, e4m3, e5m2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def integers(rng, shape, dtype=np.float16, order="row"):
    """Small enough for every dtype, and with no symmetry."""
    values = rng.integers(0 if dtype is np.uint8 else -4, 5, shape)
    return np.asarray(values, np.float32 if dtype is tc.tfloat32 else dtype, "C" if order == "row" else "F")


def counting(shape, dtype=np.float16):
    """Neighbours differ, and none is zero."""
    period = 113 if np.dtype(dtype).itemsize == 1 else 2039
    return (1 + np.arange(np.prod(shape)) % period).reshape(shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def window(array, index, shape):
    """The part of `array` from `index` on, with zeros outside it."""
    rows, columns = np.indices(shape) + np.reshape(index, (2, 1, 1))
    inside = (rows >= 0) & (rows < array.shape[0]) & (columns >= 0) & (columns < array.shape[1])
    result = np.zeros(shape, array.dtype)
    result[inside] = array[rows[inside], columns[inside]]
    return result


def run(machine, kernel, threads, *args, grid=1):
    """Launch with copies of the NumPy arguments, and return the last one as it is afterwards."""
    placed = [machine.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    machine.launch(kernel, grid, threads, *placed)
    return machine.numpy(placed[-1])

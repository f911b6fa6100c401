"""What the examples share: they run on a GPU if there is one, and otherwise in the simulator."""

import numpy as np
from numba import cuda

import numba_tc as tc

ON_GPU = cuda.is_available() and not cuda.config.ENABLE_CUDASIM
rng = np.random.default_rng(0)
AMPERE_ON, HOPPER = range(8, 100), (9,)


def need(generations):
    """On a GPU of another major compute capability, the simulator stands in."""
    global ON_GPU
    ON_GPU = ON_GPU and cuda.get_current_device().compute_capability[0] in generations


def runnable(kernel):
    return kernel if ON_GPU else tc.simulate(kernel)


def to_device(array):
    return tc.to_device(array) if ON_GPU else array


def to_host(array):
    return array.copy_to_host() if ON_GPU else array


def multiprocessors():
    return cuda.get_current_device().MULTIPROCESSOR_COUNT if ON_GPU else 2


def size(on_gpu, simulated):
    return on_gpu if ON_GPU else simulated


def normal(*shape):
    return rng.standard_normal(shape, np.float32).astype(np.float16)


def blocks(length, block):
    """How many blocks cover a length."""
    return -(-length // block)


def require_multiples(a, b, multiples):
    """The first steps leave out the edges."""
    sizes = a.shape[0], b.shape[1], a.shape[1]
    if any(size % multiple for size, multiple in zip(sizes, multiples)):
        raise ValueError(f"needs (M, N, K) in multiples of {multiples}, got {sizes}")


def check(name, result, expected, tolerance=2e-3):
    """The tolerance is relative to the largest element; float16 rounds by 5e-4."""
    error = np.abs(to_host(result) - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise AssertionError(f"{name} is wrong by {error:.1e} of its largest element")
    print(f"{name}: right to {error:.0e} {'on the GPU' if ON_GPU else 'in the simulator'}")


def check_matmul(matmul, m, n, k):
    a, b = normal(m, k), normal(k, n)
    c = to_device(np.full((m, n), np.nan, np.float16))
    matmul(to_device(a), to_device(b), c)
    check(f"{m}×{n}×{k} product", c, a.astype(np.float32) @ b.astype(np.float32))

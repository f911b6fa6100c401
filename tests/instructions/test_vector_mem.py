from itertools import product

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from warp_cases import run, skip_unless_present

import numba_tc as tc
from numba_tc import staged, vector_mem
from numba_tc._isa import dtypes, targets
from numba_tc._isa.vector_mem import ACCESS_BYTES, EVICTIONS, PREFETCH_BYTES

DTYPES = """bool int8 float8_e4m3fn float8_e5m2 uint16 float16 bfloat16 int32 float32
    int64 float64 complex64 complex128"""


def data(rng, shape, dtype):
    numbers = rng.integers(0, 2 if dtype == np.bool_ else 100, shape)
    return (numbers + 1j * numbers[::-1] if dtype.kind == "c" else numbers).astype(dtype)


@pytest.mark.parametrize("name", DTYPES.split())
def test_sixteen_bytes_of_each_dtype_through_shared_memory_and_hints(machine, rng, name):
    dtype = dtypes.of(name).numpy
    count = 16 // dtype.itemsize

    @cuda.jit
    def kernel(x, y):
        shared, lane = cuda.shared.array((32, count), dtype), cuda.laneid
        vector_mem.store(shared, (lane, 0), vector_mem.load(x, (lane, 0), count))
        cuda.syncthreads()
        vector_mem.store(y, (0, lane, 0), vector_mem.load(shared, (31 - lane, 0), count))
        vector_mem.store(y, (1, lane, 0), vector_mem.load(x, (lane, 0), count), evict="first")
        vector_mem.store(y, (2, lane, 0), vector_mem.load(x, (lane, 0), count, nc=True))

    x = data(rng, (32, count), dtype)
    assert (
        run(machine, kernel, x, np.zeros((3, *x.shape), dtype)).tobytes()
        == np.stack([x[::-1], x, x]).tobytes()
    )


@pytest.mark.parametrize("nbytes", ACCESS_BYTES)
def test_every_hint(machine, rng, request, nbytes):
    skip_unless_present(request, targets.since("sm_80"))
    hints = list(product((False, True), EVICTIONS, (None, *PREFETCH_BYTES)))

    @staged.operation
    def copy_with_each_hint(x, y, lane):
        for row, (nc, evict, prefetch_bytes) in enumerate(hints):
            values = vector_mem.load(x, (row, lane, 0), nbytes, nc, evict, prefetch_bytes)
            vector_mem.store(y, (row, lane, 0), values, evict)

    @cuda.jit
    def kernel(x, y):
        copy_with_each_hint(x, y, cuda.laneid)

    x = rng.integers(0, 256, (len(hints), 32, nbytes), np.uint8)
    assert_array_equal(run(machine, kernel, x, np.zeros_like(x)), x)


def test_store_takes_tuples_and_vector_types(machine, rng):
    @cuda.jit
    def kernel(x, y):
        i = cuda.laneid
        a, b, c, d = vector_mem.load(x, 4 * i, 4)
        vector_mem.store(y, (i, 0), (d, 2 * c, i, 0.5))
        vector_mem.store(y, (i, 4), cuda.float32x4(b, a, d, c))
        vector_mem.store(y, (i, 8), cuda.float32x2(c, a))
        vector_mem.store(y, (i, 10), vector_mem.load(x, 4 * i + 2, 2))

    x = rng.random(128, np.float32)
    a, b, c, d = x.reshape(32, 4).T
    expected = np.column_stack([d, 2 * c, np.arange(32), np.full(32, 0.5), b, a, d, c, c, a, c, d])
    assert_array_equal(run(machine, kernel, x, np.zeros((32, 12), np.float32)), expected)


def test_view_indexes_whole_vectors(machine, rng):
    @cuda.jit
    def kernel(x, y):
        source, destination = vector_mem.view(x, 4), vector_mem.view(y, 4)
        for i in range(cuda.laneid, len(source), 32):
            destination[i % destination.shape[0], i // destination.shape[0]] = source[i]

    x = rng.random(163, np.float32)
    y = run(machine, kernel, x, np.zeros((8, 20), np.float32, order="F"))
    assert_array_equal(y.ravel("F"), x[:160])


@pytest.mark.parametrize("step", [1, 2, -1])
def test_slices_give_the_same_elements(machine, rng, step):
    @cuda.jit
    def kernel(x, y):
        vector_mem.store(y[::step], 4 * cuda.laneid, vector_mem.load(x[::step], 4 * cuda.laneid + 4, 4))

    x, expected = rng.random(264, np.float32), np.zeros(256, np.float32)
    expected[::step][:128] = x[::step][4:132]
    assert_array_equal(run(machine, kernel, x, np.zeros_like(expected)), expected)


@pytest.mark.parametrize(("start", "complaint"), [(2, "aligned to 16"), (16, "leave axis 0")])
def test_the_simulator_names_a_bad_access(start, complaint):
    @cuda.jit
    def kernel(x):
        vector_mem.load(x, start, 4)

    with pytest.raises(tc.HazardError, match=complaint):
        tc.simulate(kernel)[1, 1](np.zeros(18, np.float32))

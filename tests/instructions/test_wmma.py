import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from warp_cases import product_case, product_of, run, skip_unless_present, small_integers

import numba_tc as tc
from numba_tc import wmma
from numba_tc._isa import dtypes, targets
from numba_tc._isa.wmma import table

A = wmma.fragment("a", (16, 16, 16), np.float16)
B = wmma.fragment("b", (16, 16, 16), np.float16)
Acc = wmma.fragment("accumulator", (16, 16, 16), np.float32)


@cuda.jit
def copy(destination, source):
    for i in range(cuda.laneid, source.size, 32):
        destination[i] = source[i]
    cuda.syncthreads()


@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize("record", list(table()), ids=lambda record: record.name)
def test_product_in_each_memory(machine, rng, request, record, layout):
    """Each matrix has padded rows and starts one row in, in global, shared and generic memory."""
    skip_unless_present(request, record.targets)
    Left, Right, Sum = (wmma.fragment(r, record.shape, getattr(record, r)) for r in ("a", "b", "accumulator"))
    satfinite, stride, size = record.satfinite, 64, 64 * 33
    operand_type, sum_type = record.a.numpy, record.accumulator.numpy

    def multiply(a, b, c):
        x = wmma.load_matrix_sync(Left, a, stride, layout, stride)
        y = wmma.load_matrix_sync(Right, b, stride, layout, stride)
        acc = wmma.load_matrix_sync(Sum, c, stride, layout, stride)
        wmma.store_matrix_sync(c, stride, wmma.mma_sync(x, y, acc, satfinite), layout, stride)

    inlined, called = cuda.jit(multiply, device=True, inline="always"), cuda.jit(multiply, device=True)

    @cuda.jit
    def kernel(a, b, c_global, c_shared, c_generic):
        x, y = cuda.shared.array(size, operand_type), cuda.shared.array(size, operand_type)
        z = cuda.shared.array(size, sum_type)
        copy(x, a)
        copy(y, b)
        copy(z, c_shared)
        inlined(a, b, c_global)
        inlined(x, y, z)
        called(x, b, c_generic)
        cuda.syncthreads()
        copy(c_shared, z)

    def stored(matrix):
        lines = matrix if layout == "row" else matrix.T
        memory = np.ones((33, stride), matrix.dtype)
        memory[1 : 1 + len(lines), : lines.shape[1]] = lines
        return memory.ravel()

    a, b, c = product_case(rng, record)
    arrays = [machine.array(stored(matrix)) for matrix in (a, b, c, c, c)]
    machine.launch(kernel, 1, 32, *arrays)
    for space, result in zip(("global", "shared", "generic"), arrays[2:]):
        assert_array_equal(machine.numpy(result), stored(product_of(record, a, b, c)), space)


@cuda.jit
def matmul(a, b, c):
    i, j = 16 * (cuda.blockIdx.x // 3), 16 * (cuda.blockIdx.x % 3)
    acc = wmma.fill_fragment(Acc, 0)
    for k in range(0, a.shape[1], 16):
        acc = wmma.mma_sync(wmma.load_matrix_sync(A, a, (i, k)), wmma.load_matrix_sync(B, b, (k, j)), acc)
    wmma.store_matrix_sync(c, (i, j), acc)


@pytest.mark.parametrize("orders", ["CCC", "CFF", "FCF", "FFC"])
def test_order_and_stride_come_from_the_array(machine, rng, orders):
    a, b = small_integers(rng, (32, 64), dtypes.float16), small_integers(rng, (64, 48), dtypes.float16)
    arrays = [np.array(x, order=order) for x, order in zip((a, b, np.zeros((32, 48), "f4")), orders)]
    assert_array_equal(run(machine, matmul, *arrays, blocks=6), a @ b)


def test_slices_batches_transposes_and_padding(machine, rng):
    @cuda.jit
    def kernel(a, b, c):
        padded = cuda.shared.array((16, 24), np.float16)
        for i in range(cuda.laneid, 256, 32):
            padded[i // 16, i % 16] = b[i // 16, i % 16]
        cuda.syncthreads()
        x = wmma.load_matrix_sync(A, a[:, ::2, 16:], (1, 0, 0), layout="row")
        y = wmma.load_matrix_sync(B, padded, (0, 0), layout="col")
        wmma.store_matrix_sync(c, (0, 0), wmma.mma_sync(x, y, wmma.fill_fragment(Acc, 1)))

    a, b = small_integers(rng, (2, 32, 32), dtypes.float16), small_integers(rng, (16, 16), dtypes.float16)
    assert_array_equal(run(machine, kernel, a, b, np.zeros((16, 16), "f4")), a[1, ::2, 16:] @ b.T + 1)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.int8], ids=repr)
def test_narrow_tiles_side_by_side(machine, rng, dtype):
    """The second 8-column tile of B is aligned to its rows only."""
    sum_dtype = dtypes.int32 if dtype.is_integer else dtypes.float32
    Left, Right = (wmma.fragment(role, (32, 8, 16), dtype) for role in "ab")
    Sum = wmma.fragment("accumulator", (32, 8, 16), sum_dtype)

    @cuda.jit
    def kernel(a, b, c):
        j = 8 * cuda.blockIdx.x
        x, y = wmma.load_matrix_sync(Left, a, (0, 0)), wmma.load_matrix_sync(Right, b, (0, j))
        wmma.store_matrix_sync(c, (0, j), wmma.mma_sync(x, y, wmma.fill_fragment(Sum, 0)))

    a, b = small_integers(rng, (32, 16), dtype), small_integers(rng, (16, 16), dtype)
    c = run(machine, kernel, a, b, np.zeros((32, 16), sum_dtype.numpy), blocks=2)
    assert_array_equal(c, a.astype(c.dtype) @ b)


def test_reading_and_replacing_elements(machine, rng):
    @cuda.jit
    def kernel(x):
        acc = wmma.load_matrix_sync(Acc, x, (0, 0))
        for i in range(len(acc)):
            acc = acc.replace(i, max(acc[i], 0))
        wmma.store_matrix_sync(x, (0, 0), acc * 2)

    x = rng.standard_normal((16, 16), np.float32)
    assert_array_equal(run(machine, kernel, x), 2 * np.maximum(x, 0))


@pytest.mark.parametrize("shape", [(16, 16, 16), (32, 8, 16), (8, 32, 16)])
def test_an_accumulator_is_stored_as_float16(machine, rng, shape):
    Sum = wmma.fragment("accumulator", shape, np.float32)

    @cuda.jit
    def kernel(x, y):
        wmma.store_matrix_sync(y, (0, 0), wmma.load_matrix_sync(Sum, x, (0, 0)).astype(np.float16))

    x = rng.standard_normal(shape[:2], np.float32)
    assert_array_equal(run(machine, kernel, x, np.zeros(x.shape, np.float16)), x.astype(np.float16))


def test_tfloat32_is_rounded_not_truncated(machine, request):
    skip_unless_present(request, targets.since("sm_80"))
    Left, Right = (wmma.fragment(role, (16, 16, 8), tc.tfloat32) for role in "ab")
    Sum = wmma.fragment("accumulator", (16, 16, 8), np.float32)

    @cuda.jit
    def kernel(x):
        a = wmma.load_matrix_sync(Left, x, (0, 0))
        wmma.store_matrix_sync(
            x, (0, 0), wmma.mma_sync(a, wmma.fill_fragment(Right, 1), wmma.fill_fragment(Sum, 0))
        )

    assert_array_equal(run(machine, kernel, np.full((16, 16), 1 + 3 * 2**-12, np.float32)), 8 + 2**-7)

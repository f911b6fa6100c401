import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from warp_cases import run, skip_unless_present, small_integers

import numba_tc as tc
from numba_tc import ldmatrix, mma, wgmma
from numba_tc._isa import targets


@cuda.jit
def copy(destination, source):
    columns = source.shape[1]
    for i in range(cuda.laneid, source.size, 32):
        destination[i // columns, i % columns] = source[i // columns, i % columns]
    cuda.syncthreads()


def as_registers(matrices, trans):
    """8×8 matrices of uint16 as a row of registers for each lane."""
    held = matrices.transpose(0, 2, 1) if trans else matrices
    return np.ascontiguousarray(held).view(np.uint32).reshape(-1, 32).T.copy()


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize(("count", "load"), [(1, ldmatrix.x1), (2, ldmatrix.x2), (4, ldmatrix.x4)])
def test_each_lane_names_a_row_to_load(machine, rng, count, load, trans):
    @cuda.jit
    def kernel(x, rows, out):
        shared = cuda.shared.array((32, 16), np.uint16)
        copy(shared, x)
        registers = load(shared, (rows[cuda.laneid], 8), trans=trans)
        for i in range(count):
            out[cuda.laneid, i] = registers[i]

    x, rows = rng.integers(0, 2**16, (32, 16), np.uint16), rng.permutation(32)
    expected = as_registers(x[rows[: 8 * count], 8:].reshape(count, 8, 8), trans)
    assert_array_equal(run(machine, kernel, x, rows, np.zeros((32, count), np.uint32)), expected)


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize(("count", "load"), [(1, ldmatrix.x1), (2, ldmatrix.x2), (4, ldmatrix.x4)])
def test_each_lane_names_a_row_to_store(machine, rng, request, count, load, trans):
    skip_unless_present(request, targets.since("sm_90a"))

    @cuda.jit
    def kernel(x, rows, out):
        source, destination = cuda.shared.array((32, 8), np.uint16), cuda.shared.array((32, 8), np.uint16)
        copy(source, x)
        copy(destination, out)
        ldmatrix.stmatrix(destination, (rows[cuda.laneid], 0), load(source, (cuda.laneid, 0)), trans=trans)
        cuda.syncthreads()
        copy(out, destination)

    x, rows = rng.integers(0, 2**16, (32, 8), np.uint16), rng.permutation(32)
    matrices, expected = x.reshape(4, 8, 8)[:count], np.zeros_like(x)
    expected[rows[: 8 * count]] = (matrices.transpose(0, 2, 1) if trans else matrices).reshape(-1, 8)
    assert_array_equal(run(machine, kernel, x, rows, np.zeros_like(x)), expected)


def test_movmatrix_transposes(machine, rng):
    @cuda.jit
    def kernel(x):
        x[cuda.laneid, 0] = ldmatrix.movmatrix(x[cuda.laneid, 0])

    matrix = rng.integers(0, 2**16, (1, 8, 8), np.uint16)
    assert_array_equal(run(machine, kernel, as_registers(matrix, False)), as_registers(matrix, True))


FRAGMENTS = [
    *(
        (mma.fragment(role, shape, np.float16), transposed)
        for role in ("a", "b")
        for shape in [(16, 8, 8), (16, 8, 16)]
        for transposed in (False, True)
    ),
    (mma.fragment("b", (16, 8, 32), ml_dtypes.bfloat16), False),
    (mma.fragment("a", (16, 8, 32), np.float16, sparse=True), False),
    (mma.fragment("accumulator", (16, 8, 16), np.float16), True),
    (mma.fragment("a", (8, 8, 16), np.int8), False),
    (mma.fragment("a", (16, 8, 32), ml_dtypes.float8_e4m3fn), False),
    (mma.fragment("b", (16, 8, 32), np.uint8), True),
    (mma.fragment("a", (16, 8, 8), tc.tfloat32), False),
    (mma.fragment("b", (16, 8, 8), tc.tfloat32), True),
]


@pytest.mark.parametrize(("Type", "transposed"), FRAGMENTS, ids=repr)
def test_load_gives_the_fragment(machine, rng, Type, transposed):
    dtype = Type.dtype.numpy

    @cuda.jit
    def kernel(x, out):
        shared = cuda.shared.array((2, 40, 48), dtype)
        copy(shared[1], x)
        mma.store(out, (0, 0), ldmatrix.load(Type, shared, (1, 3, 16), transposed))

    x, (rows, columns) = small_integers(rng, (40, 48), Type.dtype), Type.matrix_shape
    expected = (x[3:, 16:].T if transposed else x[3:, 16:])[:rows, :columns].astype(np.float32)
    assert_array_equal(run(machine, kernel, x, np.zeros((rows, columns), np.float32)), expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_store_writes_the_fragment(machine, rng, request, transposed):
    skip_unless_present(request, targets.since("sm_90a"))
    Acc = mma.fragment("accumulator", (16, 8, 16), np.float32)

    @cuda.jit
    def kernel(x, out):
        shared = cuda.shared.array((20, 24), np.float16)
        copy(shared, out)
        ldmatrix.store(shared, (1, 8), mma.load(Acc, x, (0, 0)).astype(np.float16), transposed)
        cuda.syncthreads()
        copy(out, shared)

    x, expected = rng.random((16, 8), np.float32), np.zeros((20, 24), np.float16)
    (expected[1:, 8:].T if transposed else expected[1:, 8:])[:16, :8] = x
    assert_array_equal(run(machine, kernel, x, np.zeros_like(expected)), expected)


def test_shared_address_counts_bytes(machine):
    @cuda.jit
    def kernel(out):
        shared = cuda.shared.array((32, 5), np.float32)
        first = ldmatrix.shared_address(shared, (0, 0))
        out[cuda.laneid] = ldmatrix.shared_address(shared, (cuda.laneid, 3)) - first + first % 16

    assert_array_equal(run(machine, kernel, np.zeros(32, np.int64)), 20 * np.arange(32) + 12)


@pytest.mark.parametrize("transposed", [False, True])
def test_load_gives_each_warp_its_rows_of_a_wgmma_operand(machine, rng, transposed):
    Type = wgmma.fragment("a", (64, 8, 16), np.float16)

    @cuda.jit
    def kernel(x, out):
        shared = cuda.shared.array((64, 64), np.float16)
        for i in range(cuda.threadIdx.x, x.size, 128):
            shared[i // 64, i % 64] = x[i // 64, i % 64]
        cuda.syncthreads()
        mma.store(out, (0, 0), ldmatrix.load(Type, shared, (0, 0), transposed))

    x = rng.random((64, 64)).astype(np.float16)
    out = run(machine, kernel, x, np.zeros((64, 16), np.float16), threads=128)
    assert_array_equal(out, (x.T if transposed else x)[:, :16])


def test_a_slice_with_gaps_stops_the_kernel():
    @cuda.jit
    def kernel():
        ldmatrix.x1(cuda.shared.array((8, 16), np.float16)[:, ::2], (cuda.laneid, 0))

    with pytest.raises(tc.HazardError, match="needs adjacent elements along axis 1"):
        tc.simulate(kernel)[1, 32]()
    assert "trap;" in tc.compile(kernel, target="sm_80").ptx

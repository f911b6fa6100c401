"""mma with ldmatrix: load each element from global memory once for a block, and use it many times.

A block of 2×2 warps computes 128×128 results. Each warp keeps its 64×64 in 4×8 fragments.
"""

import harness
import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import ldmatrix, mma, vector_mem, warp

# --8<-- [start:kernel]
M, N, K, THREADS = 128, 128, 32, 128
PADDING = 8  # moves each row to other banks than the row before, so ldmatrix meets no conflict
A = mma.fragment("a", (16, 8, 16), np.float16)
B = mma.fragment("b", (16, 8, 16), np.float16)
Accumulator = mma.fragment("accumulator", (16, 8, 16), np.float32)


@cuda.jit(device=True)
def copy(shared, array, top, left, rows, columns):
    for turn in tc.unroll(rows * columns // (8 * THREADS)):
        row, column = divmod(8 * (turn * THREADS + cuda.threadIdx.x), columns)
        vector_mem.store(shared, (row, column), vector_mem.load(array, (top + row, left + column), 8))


@tc.jit
def kernel(a, b, c):
    i, j = M * cuda.blockIdx.y, N * cuda.blockIdx.x
    top, left = 64 * (warp.index() // 2), 64 * (warp.index() % 2)
    a_shared = cuda.shared.array((M, K + PADDING), np.float16)
    b_shared = cuda.shared.array((K, N + PADDING), np.float16)
    acc = cuda.local.array((4, 8), Accumulator)
    for m in tc.unroll(4):
        for n in tc.unroll(8):
            acc[m, n] = mma.fill(Accumulator, 0)

    for k in range(0, a.shape[1], K):
        copy(a_shared, a, i, k, M, K)
        copy(b_shared, b, k, j, K, N)
        cuda.syncthreads()
        for inner in tc.unroll(0, K, 16):
            y = cuda.local.array(8, B)
            for n in tc.unroll(8):
                y[n] = ldmatrix.load(B, b_shared, (inner, left + 8 * n))
            for m in tc.unroll(4):
                x = ldmatrix.load(A, a_shared, (top + 16 * m, inner))
                for n in tc.unroll(8):
                    acc[m, n] = mma.sync(x, y[n], acc[m, n])
        cuda.syncthreads()

    for m in tc.unroll(4):
        for n in tc.unroll(8):
            mma.store(c, (i + top + 16 * m, j + left + 8 * n), acc[m, n].astype(np.float16))
    # --8<-- [end:kernel]


def matmul(a, b, c):
    harness.require_multiples(a, b, (M, N, K))
    harness.runnable(kernel)[(c.shape[1] // N, c.shape[0] // M), THREADS](a, b, c)


def main():
    harness.need(harness.AMPERE_ON)
    harness.check_matmul(matmul, *harness.size((1024, 768, 544), (128, 256, 64)))


if __name__ == "__main__":
    main()

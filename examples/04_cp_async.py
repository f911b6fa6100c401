"""A cp.async pipeline: the next tiles travel to shared memory while these are multiplied.

The products are those of the last step. There are now two stages, and copies pass through no register.
"""

import harness
import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import ldmatrix, mma, pipeline, warp

M, N, K, THREADS, PADDING = 128, 128, 32, 128, 8
A = mma.fragment("a", (16, 8, 16), np.float16)
B = mma.fragment("b", (16, 8, 16), np.float16)
Accumulator = mma.fragment("accumulator", (16, 8, 16), np.float32)


# --8<-- [start:copy]
@cuda.jit(device=True)
def start_copy(shared, stage, array, top, left, rows, columns):
    for turn in tc.unroll(rows * columns // (8 * THREADS)):
        row, column = divmod(8 * (turn * THREADS + cuda.threadIdx.x), columns)
        pipeline.memcpy_async(shared, (stage, row, column), array, (top + row, left + column), 16)
    # --8<-- [end:copy]


@tc.jit
def kernel(a, b, c):
    i, j = M * cuda.blockIdx.y, N * cuda.blockIdx.x
    top, left = 64 * (warp.index() // 2), 64 * (warp.index() % 2)
    a_shared = cuda.shared.array((2, M, K + PADDING), np.float16)
    b_shared = cuda.shared.array((2, K, N + PADDING), np.float16)
    acc = cuda.local.array((4, 8), Accumulator)
    for m in tc.unroll(4):
        for n in tc.unroll(8):
            acc[m, n] = mma.fill(Accumulator, 0)

    # --8<-- [start:loop]
    start_copy(a_shared, 0, a, i, 0, M, K)
    start_copy(b_shared, 0, b, 0, j, K, N)
    pipeline.commit()
    for k in range(0, a.shape[1], K):
        stage = k // K % 2
        pipeline.wait_prior(0)
        cuda.syncthreads()  # this stage is full, and every warp has done with the other
        if k + K < a.shape[1]:
            start_copy(a_shared, 1 - stage, a, i, k + K, M, K)
            start_copy(b_shared, 1 - stage, b, k + K, j, K, N)
            pipeline.commit()
        # --8<-- [end:loop]
        for inner in tc.unroll(0, K, 16):
            y = cuda.local.array(8, B)
            for n in tc.unroll(8):
                y[n] = ldmatrix.load(B, b_shared, (stage, inner, left + 8 * n))
            for m in tc.unroll(4):
                x = ldmatrix.load(A, a_shared, (stage, top + 16 * m, inner))
                for n in tc.unroll(8):
                    acc[m, n] = mma.sync(x, y[n], acc[m, n])

    for m in tc.unroll(4):
        for n in tc.unroll(8):
            mma.store(c, (i + top + 16 * m, j + left + 8 * n), acc[m, n].astype(np.float16))


def matmul(a, b, c):
    harness.require_multiples(a, b, (M, N, K))
    harness.runnable(kernel)[(c.shape[1] // N, c.shape[0] // M), THREADS](a, b, c)


def main():
    harness.need(harness.AMPERE_ON)
    harness.check_matmul(matmul, *harness.size((1024, 768, 544), (128, 256, 96)))


if __name__ == "__main__":
    main()

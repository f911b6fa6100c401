"""wmma: the shortest way to the tensor cores. Each warp computes 16×16 results from global memory."""

import harness
import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import warp, wmma

# --8<-- [start:kernel]
A = wmma.fragment("a", (16, 16, 16), np.float16)
B = wmma.fragment("b", (16, 16, 16), np.float16)
Accumulator = wmma.fragment("accumulator", (16, 16, 16), np.float32)


@tc.jit
def kernel(a, b, c):  # a block is 4×4 warps
    i = 64 * cuda.blockIdx.y + 16 * (warp.index() // 4)
    j = 64 * cuda.blockIdx.x + 16 * (warp.index() % 4)
    acc = wmma.fill_fragment(Accumulator, 0)
    for k in range(0, a.shape[1], 16):
        x = wmma.load_matrix_sync(A, a, (i, k))
        y = wmma.load_matrix_sync(B, b, (k, j))
        acc = wmma.mma_sync(x, y, acc)
    wmma.store_matrix_sync(c, (i, j), acc.astype(np.float16))
    # --8<-- [end:kernel]


def matmul(a, b, c):
    harness.require_multiples(a, b, (64, 64, 16))
    harness.runnable(kernel)[(c.shape[1] // 64, c.shape[0] // 64), 16 * 32](a, b, c)


def main():
    harness.check_matmul(matmul, *harness.size((1024, 768, 528), (128, 64, 48)))


if __name__ == "__main__":
    main()

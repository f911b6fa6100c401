"""TMA with wgmma, for Hopper: one thread starts all the copies, and eight warps do nothing but multiply.

The two sides meet in a ring of stages. Rows of `a` and `b` must start at multiples of 16 bytes.
"""

import harness
import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import tile, warp

# --8<-- [start:kernel]
M, N, K, STAGES = 128, 256, 64, 4


@tc.jit
def kernel(a_map, b_map, c, depth):
    i, j = M * cuda.blockIdx.y, N * cuda.blockIdx.x
    a, b = tile.shared((M, K), np.float16, STAGES), tile.shared((K, N), np.float16, STAGES)
    ring = tile.ring(STAGES, warps=8)
    if warp.index() < 8:
        acc = tile.zeros((M, N), np.float32, warps=tile.team(8))
        for _ in range(0, depth, K):
            ring.wait()
            acc = tile.matmul(a[ring.stage], b[ring.stage], acc)
            ring.release()
            ring = ring.next()
        tile.store(c, (i, j), acc)
    elif warp.elect():
        for k in range(0, depth, K):
            ring.acquire(a.nbytes + b.nbytes)
            tile.copy_async(a[ring.stage], a_map, (i, k), ring.barrier)
            tile.copy_async(b[ring.stage], b_map, (k, j), ring.barrier)
            ring = ring.next()


def matmul(a, b, c):
    a_map, b_map = tile.tensor_map(a, (M, K)), tile.tensor_map(b, (K, N))
    grid = harness.blocks(c.shape[1], N), harness.blocks(c.shape[0], M)
    harness.runnable(kernel)[grid, 9 * 32](a_map, b_map, c, a.shape[1])
    # --8<-- [end:kernel]


def main():
    harness.need(harness.HOPPER)
    harness.check_matmul(matmul, *harness.size((1000, 1016, 1032), (100, 264, 328)))


if __name__ == "__main__":
    main()

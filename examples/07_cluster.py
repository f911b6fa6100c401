"""A cluster: two blocks, one above the other, need the same tiles of `b`. Each loads half of them for both.

That takes a third off the traffic from L2. A stage is now free only when the warps of both have done with it.
"""

import harness
import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import cluster, tile, warp

# --8<-- [start:kernel]
M, N, K, STAGES, BLOCKS = 128, 256, 64, 4, 2


@tc.jit(cluster=BLOCKS)
def kernel(a_map, b_map, c, depth):
    i, j = M * cuda.blockIdx.x, N * cuda.blockIdx.y
    a, b = tile.shared((M, K), np.float16, STAGES), tile.shared((K, N), np.float16, STAGES)
    ring = tile.ring(STAGES, warps=8, blocks=BLOCKS)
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
            tile.copy_async(b[ring.stage], b_map, (k, j), ring.barrier, multicast=BLOCKS)
            ring = ring.next()
    warp.sync()
    cluster.sync()  # a block's barriers must outlive its neighbour's last release


def matmul(a, b, c):
    a_map, b_map = tile.tensor_map(a, (M, K)), tile.tensor_map(b, (K, N), blocks=BLOCKS)
    grid = BLOCKS * harness.blocks(c.shape[0], BLOCKS * M), harness.blocks(c.shape[1], N)
    harness.runnable(kernel)[grid, 9 * 32](a_map, b_map, c, a.shape[1])
    # --8<-- [end:kernel]


def main():
    harness.need(harness.HOPPER)
    harness.check_matmul(matmul, *harness.size((1100, 1016, 1032), (150, 200, 328)))


if __name__ == "__main__":
    main()

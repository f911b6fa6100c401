"""Tiles: the pipeline of the last step with no lane arithmetic, for any sizes and strides.

On Hopper `tile.matmul_async` is wgmma, which reads shared memory while the warps go on to copy. The
stages take 192 KB, which suits Hopper; with smaller tiles the same kernel runs on any GPU from Turing on.
"""

import harness
import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import pipeline, tile

# --8<-- [start:kernel]
M, N, K, STAGES = 128, 256, 64, 4
AHEAD = STAGES - 2  # one stage is being multiplied, and the product before it may still be running


@tc.jit
def kernel(a, b, c):
    i, j = M * cuda.blockIdx.y, N * cuda.blockIdx.x
    a_tiles = tile.shared((M, K), np.float16, STAGES)
    b_tiles = tile.shared((K, N), np.float16, STAGES)
    acc = tile.zeros((M, N), np.float32, warps=8)
    for step in range(AHEAD):
        tile.copy_async(a_tiles[step], a, (i, K * step), warps=8)
        tile.copy_async(b_tiles[step], b, (K * step, j), warps=8)
        pipeline.commit()
    for step in range((a.shape[1] + K - 1) // K):
        pipeline.wait_prior(AHEAD - 1)
        tile.sync(warps=8)
        acc = tile.matmul_async(a_tiles[step % STAGES], b_tiles[step % STAGES], acc)
        later = step + AHEAD
        tile.copy_async(a_tiles[later % STAGES], a, (i, K * later), warps=8)
        tile.copy_async(b_tiles[later % STAGES], b, (K * later, j), warps=8)
        pipeline.commit()
        tile.wait_prior(1)
    tile.store(c, (i, j), tile.wait(acc))
    # --8<-- [end:kernel]


def matmul(a, b, c):
    grid = harness.blocks(c.shape[1], N), harness.blocks(c.shape[0], M)
    harness.runnable(kernel)[grid, 256](a, b, c)


def main():
    harness.need(harness.HOPPER)
    harness.check_matmul(matmul, *harness.size((1000, 1001, 1032), (100, 259, 328)))


if __name__ == "__main__":
    main()

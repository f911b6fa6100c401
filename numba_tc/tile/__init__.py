"""Matrix products inside your own kernel, with no lane arithmetic.

    a, b = tile.shared((128, 64), np.float16), tile.shared((64, 128), np.float16)
    acc = tile.zeros((128, 128), np.float32, warps=8)
    for k in range(0, x.shape[1], 64):
        tile.copy(a, x, (i, k))
        tile.copy(b, w, (k, j))
        acc = tile.matmul(a, b, acc)
    tile.store(y, (i, j), acc)

Plain operations are synchronous and need no barrier. Those named `_async` leave the waiting to you.
"""

from numba_tc.tile.boxes import box, tensor_map
from numba_tc.tile.copies import copy, copy_async, store_async
from numba_tc.tile.products import matmul, matmul_async, wait, wait_prior
from numba_tc.tile.register_tiles import RegisterTile, full, indices, zeros
from numba_tc.tile.rings import Ring, ring
from numba_tc.tile.shared_tiles import SharedTile, overlay, shared
from numba_tc.tile.teams import Team, sync, team
from numba_tc.tile.transfers import load, read, store, write
from numba_tc.tile.warp_products import mma_sync

__all__ = [
    "RegisterTile",
    "Ring",
    "SharedTile",
    "Team",
    "box",
    "copy",
    "copy_async",
    "full",
    "indices",
    "load",
    "matmul",
    "matmul_async",
    "mma_sync",
    "overlay",
    "read",
    "ring",
    "shared",
    "store",
    "store_async",
    "sync",
    "team",
    "tensor_map",
    "wait",
    "wait_prior",
    "write",
    "zeros",
]

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from warp_cases import run

from numba_tc import pipeline


@pytest.fixture(params=["cp.async", "as on sm_75"])
def either_form(request, monkeypatch):
    if request.param != "cp.async":
        monkeypatch.setattr(pipeline, "available", lambda record: False)


@pytest.mark.parametrize("prefetch_bytes", [None, 64, 128, 256])
@pytest.mark.parametrize(("nbytes", "cache"), [(4, None), (8, "ca"), (16, "ca"), (16, "cg")])
def test_copy_with_and_without_zero_fill(machine, rng, either_form, nbytes, cache, prefetch_bytes):
    @cuda.jit
    def kernel(x, out):
        shared, lane = cuda.shared.array((2, 32, nbytes), np.uint8), cuda.laneid
        for i in range(nbytes):
            shared[1, lane, i] = 255
        cuda.syncthreads()
        pipeline.memcpy_async(shared, (0, lane, 0), x, (31 - lane, 0), nbytes, None, cache, prefetch_bytes)
        pipeline.memcpy_async(
            shared, (1, lane, 0), x, (lane, 0), nbytes, lane % (nbytes + 1), cache, prefetch_bytes
        )
        pipeline.commit()
        pipeline.wait_prior(0)
        for i in range(nbytes):
            out[0, lane, i], out[1, lane, i] = shared[0, lane, i], shared[1, lane, i]

    x = rng.integers(1, 255, (32, nbytes), np.uint8)
    filled = np.where(np.arange(nbytes) < np.arange(32)[:, None] % (nbytes + 1), x, 0)
    assert_array_equal(run(machine, kernel, x, np.zeros((2, 32, nbytes), np.uint8)), [x[::-1], filled])


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_ring_of_stages_on_few_and_many_tiles(machine, rng, either_form, stages):
    @cuda.jit
    def kernel(x, w, out):
        ring, lane = cuda.shared.array((stages, 128), np.float32), cuda.laneid
        tiles, total = (x.size + 127) // 128, 0.0
        for step in range(tiles + stages - 1):
            start = 128 * step + 4 * lane
            if step < tiles:
                left = min(max(x.size - start, 0), 4)
                pipeline.memcpy_async(ring, (step % stages, 4 * lane), x, start, 16, src_nbytes=4 * left)
            pipeline.commit()
            pipeline.wait_prior(stages - 1)
            cuda.syncthreads()
            tile = step - (stages - 1)
            if tile >= 0:
                for i in range(128):
                    total += ring[tile % stages, i] * w[128 * tile + i, lane]
            cuda.syncthreads()
        out[lane] = total

    for tiles in range(1, stages + 2):
        x, w = (rng.integers(-9, 9, shape).astype("f4") for shape in (128 * tiles - 9, (128 * tiles, 32)))
        assert_array_equal(run(machine, kernel, x, w, np.zeros(32)), x @ w[:-9], f"{tiles} tiles")

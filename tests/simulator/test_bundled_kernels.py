"""The bundled kernels have no race: the simulator would see one, and the GPU shows none."""

import numpy as np
import pytest
from numba import cuda

import numba_tc as tc
from numba_tc import mbarrier, pipeline, tma
from numba_tc._runtime.gpu import simulating
from numba_tc.linalg import planning

# The batch, M, N and K of a product that suits each kernel, where a large one does not.
SIZES = {"tiny": (4000, 8, 8, 8), "vector": (1, 3000, 2, 3000)}


@pytest.mark.parametrize(
    ("config", "removed", "report"),
    [
        ("hopper", tma.fence, "missing proxy fence"),
        ("hopper", tma.wait_prior, "still being read"),
        ("hopper", mbarrier.wait, "in flight|too many arrivals"),
        ("mma", pipeline.wait_prior, "still in flight"),
    ],
    ids=str,
)
def test_a_kernel_that_loses_a_call_is_reported(monkeypatch, config, removed, report):
    monkeypatch.setattr(removed, "body", lambda *args, **keywords: None)
    a = np.ones((128, 128), np.float16)
    with simulating(), pytest.raises(tc.HazardError, match=report):
        tc.gemm(a, a, config=config)


@pytest.mark.gpu
@pytest.mark.parametrize("config", planning.KERNELS)
def test_500_launches_give_the_same_bits(rng, config):
    batch, m, n, k = SIZES.get(config, (1, 1032, 1288, 520))
    dtype = np.float32 if config == "split" else np.float16
    a, b = (tc.to_device(rng.standard_normal((batch, *shape)).astype(dtype)) for shape in ((m, k), (k, n)))
    if config == "hopper" and cuda.get_current_device().compute_capability != (9, 0):
        pytest.skip("needs sm_90a")
    first = tc.gemm(a, b, config=config).copy_to_host().tobytes()
    for launch in range(500):
        assert tc.gemm(a, b, config=config).copy_to_host().tobytes() == first, f"launch {launch}"

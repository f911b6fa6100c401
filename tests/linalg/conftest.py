import pytest
from gemm_support import Bench

from numba_tc._runtime.gpu import simulating


@pytest.fixture
def simulator():
    with simulating():
        yield Bench(is_gpu=False)


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def bench(request):
    """The same test runs in the simulator and on the GPU."""
    return Bench(is_gpu=True) if request.param == "gpu" else request.getfixturevalue("simulator")

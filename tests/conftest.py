import os
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import numba_tc as tc


@pytest.fixture(autouse=True, scope="session")
def _subprocesses_import_what_the_tests_import():
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(tc.__file__).parents[1]), *sys.path])


def pytest_collection_modifyitems(items):
    if not cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


class Simulator:
    """Runs kernels on the CPU."""

    def array(self, host):
        return host.copy(order="K")

    def numpy(self, array):
        return array

    def launch(self, kernel, grid, block, *args, shared_bytes=0):
        tc.simulate(kernel)[grid, block, 0, shared_bytes](*args)


class Gpu:
    def array(self, host):
        return tc.to_device(host)

    def numpy(self, array):
        return array.copy_to_host()

    def launch(self, kernel, grid, block, *args, shared_bytes=0):
        kernel[grid, block, 0, shared_bytes](*args)
        cuda.synchronize()


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    """The same test runs in the simulator and on the GPU."""
    return Gpu() if request.param == "gpu" else Simulator()


@pytest.fixture
def hopper():
    if cuda.get_current_device().compute_capability < (9, 0):
        pytest.skip("needs sm_90 or later")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")

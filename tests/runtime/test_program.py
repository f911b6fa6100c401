"""Views, programs and kernels with no driver."""

import os
import subprocess
import sys

import cloudpickle
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from numba import cuda
from runtime_kernels import AS_USERS_HOLD_THEM, accumulate, numbers, planned, scale, scaled_transpose

import numba_tc as tc
from numba_tc._isa import dtypes
from numba_tc._runtime.gpu import simulating
from numba_tc._runtime.libraries import identifiers, view_of


class Producer:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldProducer(Producer):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__()


@pytest.mark.parametrize("producer", [Producer, OldProducer])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.complex64])
def test_dlpack(producer, dtype):
    x = numbers(4, 6).astype(dtype)[::-1, 1::2].T
    view = view_of(producer(x))
    assert (view.pointer, view.strides, view.dtype, view.device) == (
        x.ctypes.data,
        x.strides,
        dtypes.of(dtype),
        None,
    )
    assert np.array_equal(view.numpy(), x)


def test_dlpack_read_only():
    assert view_of(Producer(np.broadcast_to(1.0, 3))).readonly


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ([1.0], "got list"),
        (np.ma.ones(2), "masked"),
        (scipy.sparse.eye_array(2), "sparse"),
        (np.array([None]), "Python objects"),
        (np.array(["a"]), "cannot take an array of"),
    ],
)
def test_what_is_no_array_of_numbers(item, message):
    with pytest.raises(TypeError, match=message):
        view_of(item)


def test_signatures_tell_apart_all_that_plans_depend_on():
    x = np.zeros((8, 8), np.float16)
    others = [x.T, x.view(ml_dtypes.bfloat16), x.view(">f2"), x[:, :7], x[:, 1:], np.broadcast_to(x, x.shape)]
    signatures = [identifiers[np.ndarray](array)[1] for array in [x, x.copy(), *others]]
    assert signatures[0] == signatures[1]
    assert len(set(signatures)) == 1 + len(others)


@pytest.mark.parametrize("hold", AS_USERS_HOLD_THEM.values(), ids=AS_USERS_HOLD_THEM)
def test_a_program_in_the_simulator(hold):
    out = hold(np.zeros((3, 5), np.float32))
    with simulating():
        result = scaled_transpose(2, hold(numbers(5, 3)))
        scaled_transpose(2, numbers(5, 3), out)
    assert np.array_equal(result, 2 * numbers(5, 3).T)
    assert np.array_equal(out, result)


def test_a_program_compiles_with_no_gpu():
    with simulating():
        program = planned([numbers(5, 3)]).program
    assert [".target sm_80" in compiled.ptx for compiled in program.compile("sm_80")] == [True, True]


def test_kernels_survive_cloudpickle():
    kernel = cloudpickle.loads(cloudpickle.dumps(tc.jit(scale, cluster=2, fastmath=True)))
    assert (kernel.cluster, kernel.options) == ((2, 1, 1), {"fastmath": True})
    y = np.zeros((2, 2))
    with simulating():
        kernel[2, 32](numbers(2, 2), 2, y)
    assert np.array_equal(y, 2 * numbers(2, 2))


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        ((0, 32), "grid between"),
        ((2, (64, 32)), "at most 1024"),
        ((3, 32), "whole clusters"),
        (1, "grid, block"),
    ],
)
def test_wrong_configurations(configuration, message):
    with pytest.raises(ValueError, match=message):
        tc.jit(scale, cluster=2)[configuration]


@pytest.mark.skipif(cuda.is_available(), reason="needs a machine with no GPU")
def test_no_gpu_is_said_plainly():
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU.*NUMBA_ENABLE_CUDASIM=1"):
        accumulate[1, 1](numbers(1, 1), numbers(1, 1))


def test_numbas_simulator_switch():
    script = """
import sys, numpy as np, numba_tc as tc
from runtime_kernels import accumulate, numbers, scaled_transpose
x = tc.to_device(numbers(2, 2))
accumulate[1, 32](numbers(2, 2), x)
print(scaled_transpose(1, x).copy_to_host().tolist(), "numba_tc._numba" in sys.modules)
"""
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "[[0.0, 4.0], [2.0, 6.0]] False\n"

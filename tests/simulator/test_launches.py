import gc
import os
import subprocess
import sys
import traceback

import greenlet
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal

import numba_tc as tc
from numba_tc import ldmatrix, vector_mem, wgmma
from numba_tc._sim.instructions import handler_for


@cuda.jit
def double(x, y):
    i = cuda.grid(1)
    if i < len(y):
        y[i] = 2 * x[i]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">i2", "f2", "c8"])
@pytest.mark.parametrize("step", [1, -1, 3])
def test_arrays_as_users_hold_them(dtype, step):
    x, whole = np.arange(120).astype(dtype)[::step][:40], np.zeros(120, dtype)
    tc.simulate(double)[2, 32](x, whole[::step][:40])
    assert_array_equal(whole[::step][:40], 2 * x)
    assert whole.sum() == (2 * x).sum()


def test_views_of_one_array_alias():
    @cuda.jit
    def kernel(head, tail):
        head[1] = 7
        head[0] = tail[0]

    x = np.zeros(2)
    tc.simulate(kernel)[1, 1](x, x[1:])
    assert_array_equal(x, [7, 7])


def test_an_argument_is_as_aligned_as_its_copy_on_a_device():
    @cuda.jit
    def kernel(x, y):
        vector_mem.store(y, 0, vector_mem.load(x, 0, 4))

    x, y = np.arange(5, dtype=np.float32), np.zeros(4, np.float32)
    tc.simulate(kernel)[1, 1](x[1:], y)
    assert_array_equal(y, x[1:])


@pytest.mark.parametrize(
    ("configuration", "args", "message"),
    [
        ((0, 32), (np.ones(1), np.ones(1)), "needs a grid"),
        ((64 / 32, 32), (np.ones(1), np.ones(1)), "needs a grid of one to three integers"),
        ((1, 1, 0, -16), (np.ones(1), np.ones(1)), "0 or more bytes"),
        ((1, (32, 33)), (np.ones(1), np.ones(1)), "at most 1024 threads"),
        (1, (np.ones(1), np.ones(1)), r"needs \[grid, block\]"),
        ((1, 1, 0, 300_000), (np.ones(1), np.ones(1)), "300000 bytes of shared memory"),
        ((1, 1), (np.ones(1),), "missing a required argument: 'y'"),
        ((1, 1), ([1.0], np.ones(1)), "argument x is a list"),
        ((1, 1), (np.array(["a"]), np.ones(1)), "numeric dtype"),
        ((1, 1), (np.ma.masked_array([1.0], [True]), np.ones(1)), "argument x is a MaskedArray"),
        ((1, 1), (np.ones(1), np.broadcast_to(1.0, 1)), "argument y is read-only"),
    ],
)
def test_a_bad_launch_names_its_cause(configuration, args, message):
    with pytest.raises(TypeError, match=message):
        tc.simulate(double)[configuration](*args)


def test_the_target_limits_instructions_and_shared_memory():
    @cuda.jit
    def fences():
        wgmma.fence()

    @cuda.jit
    def large():
        cuda.shared.array(50_000, np.uint8)

    for kernel, message in ((fences, "wgmma.fence: .* exists on sm_90a"), (large, "49152 may be static")):
        tc.simulate(kernel, target="sm_90")[1, 128]()
        with pytest.raises(TypeError, match=message):
            tc.simulate(kernel, target="sm_80")[1, 128]()


def test_print_and_breakpoint_see_the_thread(capsys, monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["i"]))

    @cuda.jit
    def kernel(x):
        i = cuda.grid(1)
        if i % 40 == 1:
            print(i, x[i])
            breakpoint()

    tc.simulate(kernel)[2, 32](np.arange(64, dtype=np.int32) * 2)
    assert (capsys.readouterr().out, seen) == ("1 2\n41 82\n", [1, 41])


def test_a_traceback_names_the_line_block_and_thread_and_leaves_no_thread_behind():
    @cuda.jit
    def kernel():
        cuda.syncthreads()
        assert cuda.grid(1) != 70, "seventy"
        cuda.syncthreads()

    def parked():
        return sum(isinstance(item, greenlet.greenlet) and bool(item) for item in gc.get_objects())

    greenlet.getcurrent()
    before = parked()
    with pytest.raises(AssertionError) as caught:
        tc.simulate(kernel)[2, 64]()
    shown = "".join(traceback.format_exception(caught.value))
    assert "assert cuda.grid(1) != 70" in shown and "block (1, 0, 0), thread (6, 0, 0)" in shown
    assert parked() == before


@pytest.mark.parametrize(("pitch", "by_column", "by_ldmatrix"), [(32, 31, 28), (36, 3, 0), (40, 7, 4)])
def test_bank_conflicts_by_line(pitch, by_column, by_ldmatrix):
    @cuda.jit
    def kernel():
        shared, t = cuda.shared.array((32, pitch), np.float32), cuda.threadIdx.x
        shared[0, t] = 1
        cuda.syncthreads()
        shared[t, 0] = shared[0, 1]
        ldmatrix.x4(shared, (t, 0))

    counts = tc.simulate(kernel, bank_conflicts=True)[2, 32]()
    first = kernel.py_func.__code__.co_firstlineno
    found = {line - first: (row.accesses, row.conflicts) for (_, line), row in counts.items()}
    assert found == {3: (2, 0), 5: (4, 2 * by_column), 6: (2, 2 * by_ldmatrix)}
    assert counts.total == 2 * (by_column + by_ldmatrix)
    assert "shared[t, 0] = shared[0, 1]" in str(counts).splitlines()[1]


UNDER_NUMBAS_SIMULATOR = """
import sys
import numpy as np, numba_tc as tc
from numba import cuda
from numba_tc import warp

@cuda.jit(device=True)
def partner(t):
    return warp.shuffle_xor(t + cuda.blockIdx.x, 1)

def swap(y):
    y[cuda.threadIdx.x] = partner(cuda.threadIdx.x)

for kernel in tc.jit(swap, launch_bounds=32), tc.simulate(cuda.jit(swap)):
    y = cuda.to_device(np.zeros(32, np.int32))
    kernel[1, 32](y)
    assert (y.copy_to_host() == np.arange(32) ^ 1).all()
assert (tc.gemm(np.ones((17, 33), np.float16), np.ones((33, 9), np.float16)) == 33).all()
assert "numba_tc._numba" not in sys.modules
try:
    cuda.jit(swap)[1, 1](y)
except RuntimeError as error:
    print(error)
"""


def test_under_numbas_simulator_our_kernels_run_and_plain_ones_say_what_to_do(pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", UNDER_NUMBAS_SIMULATOR],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert "tc.simulate" in done.stdout, done.stderr


@pytest.mark.parametrize("target", ["sm_75", "sm_90a", "sm_120a"])
def test_every_record_can_be_simulated(target):
    assert [record.name for record in tc.supported(target) if not handler_for(record.name)] == []


def test_an_array_that_is_only_copied_in_is_not_changed():
    @cuda.jit
    def bump(x, y, z):
        x[0] += 1
        y[0] = x[0]
        z[0] += x[0]

    x, y, z = np.ones((3, 1))
    tc.simulate(bump)[1, 1](cuda.In(x), cuda.Out(y), cuda.InOut(z))
    assert (x[0], y[0], z[0]) == (1, 2, 3)

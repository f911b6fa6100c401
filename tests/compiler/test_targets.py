"""`tc.compile` is right for any sequence of targets, and leaves nothing behind."""

import numpy as np
import pytest
from compiler_support import HALVES, SINGLES
from numba import cuda
from numba.cuda.core.errors import TypingError
from numba.cuda.extending import overload

import numba_tc as tc
from numba_tc import mbarrier, pipeline, tile
from numba_tc._isa import targets
from numba_tc._numba.retargeting import compiling_for


def wait():
    """It is spelled differently before and from sm_90."""
    mbarrier.wait(mbarrier.shared()[0], 1)


def overloaded():
    def stub():
        raise NotImplementedError

    overload(stub)(lambda: wait)
    return stub


def with_a_signature():
    with compiling_for(targets.of("sm_90a")):  # Numba compiles it at once, for the current device
        return cuda.jit("void()", device=True)(wait)


def nested():
    inner = cuda.jit(wait)
    return cuda.jit(lambda: inner())


CALLEES = {
    "device function": lambda: cuda.jit(wait),
    "inlined": lambda: cuda.jit(wait, inline="always"),
    "nested": nested,
    "overload": overloaded,
    "signature": with_a_signature,
}


@pytest.mark.parametrize("make", CALLEES.values(), ids=CALLEES)
def test_a_callee_follows_each_target(make):
    callee = make()
    kernel = cuda.jit(lambda: callee())
    for target in ("sm_90a", "sm_80", "sm_120a", "sm_80", "sm_90a"):
        ptx = tc.compile(kernel, target=target).ptx
        assert f".target {target}" in ptx
        assert ("try_wait" in ptx, "test_wait" in ptx) == (target != "sm_80", target == "sm_80")


def test_a_refusal_is_for_its_target_alone():
    commit = cuda.jit(lambda: mbarrier.expect_tx(mbarrier.shared()[0], 16))
    kernel = cuda.jit(lambda: commit())
    for _ in range(2):
        assert "expect_tx" in tc.compile(kernel, target="sm_90a").ptx
        with pytest.raises(TypingError, match="sm_80"):
            tc.compile(kernel, target="sm_80")


def test_numba_is_left_as_it_was_even_by_a_failure():
    def state():
        dispatcher = cuda.dispatcher
        return dispatcher.get_current_device, dict(vars(dispatcher.CUDADispatcher)), dict(commit.overloads)

    commit = cuda.jit(lambda: pipeline.commit())
    before = state()
    tc.compile(cuda.jit(lambda: commit()))
    with pytest.raises(TypingError):
        tc.compile(cuda.jit(lambda: pipeline.wait_prior(commit())))
    assert state() == before


@pytest.mark.gpu
def test_a_stock_launch_after_compiling_for_other_targets(rng):
    @cuda.jit
    def product(x, w):
        a, b = tile.shared((64, 64), np.float16), tile.shared((64, 64), np.float16)
        tile.copy(a, x, (0, 0))
        tile.copy(b, w, (0, 0))
        return tile.matmul(a, b, tile.zeros((64, 64), np.float32, warps=4))

    @cuda.jit
    def kernel(x, w, y):
        tile.store(y, (0, 0), product(x, w))

    for target in ("sm_120a", "sm_80"):
        tc.compile(kernel, HALVES, HALVES, SINGLES, target=target)
    x, y = rng.integers(-3, 4, (64, 64)).astype(np.float16), cuda.to_device(SINGLES)
    kernel[1, 128](cuda.to_device(x), cuda.to_device(x), y)
    np.testing.assert_array_equal(y.copy_to_host(), x @ x)


def test_numbas_simulator_is_named_as_what_rules_compiling_out(monkeypatch):
    kernel = cuda.jit(wait)
    monkeypatch.setattr(cuda.config, "ENABLE_CUDASIM", 1)
    with pytest.raises(RuntimeError, match="NUMBA_ENABLE_CUDASIM=1 switches off"):
        tc.compile(kernel)


def test_too_much_static_shared_memory_is_a_short_error():
    @cuda.jit
    def kernel(y):
        first, second = tile.shared((128, 128), np.float16), tile.shared((128, 128), np.float16)
        tile.store(y, (0, 0), first)
        tile.store(y, (128, 0), second)

    with pytest.raises(
        TypingError, match="kernel needs 65536 bytes of static shared memory, and may have 49152"
    ):
        tc.compile(kernel, HALVES, target="sm_80")

"""Plain Numba CUDA means the same in the simulator as on the GPU."""

import math
from dataclasses import dataclass

import numba
import numpy as np
import pytest
from numba import cuda
from numba.cuda import syncthreads
from numpy.testing import assert_allclose, assert_array_equal

import numba_tc as tc
from numba_tc import mma, ptx

FULL = 0xFFFFFFFF
LANES = np.arange(32)
TABLE = np.array([5, 7, 11], np.int32)
Accumulator = mma.fragment("accumulator", (16, 8, 16), np.float32)


def outcome(machine, kernel, grid, block, out, *inputs, **options):
    args = [machine.array(x) if isinstance(x, np.ndarray) else x for x in (out, *inputs)]
    machine.launch(kernel, grid, block, *args, **options)
    return machine.numpy(args[0])


def test_indices_in_three_dimensions(machine):
    @cuda.jit
    def kernel(out):
        x, y, z = cuda.grid(3)
        out[z, y, x, 0] = cuda.laneid
        out[z, y, x, 1] = cuda.blockIdx.y * cuda.gridDim.x + cuda.blockDim.z * cuda.gridsize(2)[1]

    z, y, x = np.indices((6, 6, 10))
    expected = np.stack([(x % 5 + y % 3 * 5 + z % 3 * 15) % 32, y // 3 * 2 + 18], -1)
    assert_array_equal(outcome(machine, kernel, (2, 2, 2), (5, 3, 3), np.zeros_like(expected)), expected)


def test_shuffles_and_votes(machine):
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        out[0, t] = cuda.shfl_sync(FULL, t * 3, 5)
        out[1, t] = cuda.shfl_up_sync(FULL, t, 2)
        out[2, t] = cuda.shfl_down_sync(FULL, t + 0.5, 2)
        out[3, t] = cuda.shfl_xor_sync(FULL, np.float32(t), 4)
        out[4, t] = cuda.ballot_sync(FULL, t < 3)
        out[5, t] = cuda.any_sync(FULL, t == 9) + 2 * cuda.all_sync(FULL, t != 9)
        out[6, t] = cuda.popc(cuda.match_any_sync(FULL, t // 12))
        out[7, t] = cuda.shfl_sync(0xFFFF << (t & 16), t, t & 16)
        if t % 2:  # the lanes meet although they call from different lines
            out[8, t] = cuda.shfl_xor_sync(FULL, t, 1)
        else:
            out[8, t] = cuda.shfl_xor_sync(FULL, -t, 1)

    t = LANES
    expected = [15 + 0 * t, np.where(t < 2, t, t - 2), np.where(t > 29, t, t + 2) + 0.5, t ^ 4, 7 + 0 * t]
    expected += [1 + 0 * t, np.where(t < 24, 12, 8), t & 16, np.where(t % 2, 1 - t, t + 1)]
    assert_array_equal(outcome(machine, kernel, 1, 32, np.zeros((9, 32))), expected)


def test_barriers_count_votes_and_ignore_threads_that_returned(machine):
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        out[0] = cuda.syncthreads_count(np.int32(t % 3 == 0))
        out[1] = cuda.syncthreads_and(np.int32(t < 95)) + 2 * cuda.syncthreads_or(np.int32(t == 95))
        shared = cuda.shared.array(64, np.int32)
        if t >= 40:
            return
        shared[t] = t
        syncthreads()
        if t == 0:
            out[2] = shared[39]

    assert_array_equal(outcome(machine, kernel, 1, 96, np.zeros(3, np.int32)), [32, 2, 39])


def test_atomics_in_shared_and_global_memory(machine, rng):
    @cuda.jit
    def histogram(out, x):
        counts, t = cuda.shared.array(8, np.int32), cuda.threadIdx.x
        if t < 8:
            counts[t] = 0
        cuda.syncthreads()
        cuda.atomic.add(counts, x[cuda.grid(1)], 1)
        cuda.syncthreads()
        if t < 8:
            cuda.atomic.add(out, (0, t), counts[t])
            cuda.atomic.max(out, (1, t), counts[t])

    x = rng.integers(0, 8, (3, 64))
    counts = np.array([np.bincount(row, minlength=8) for row in x])
    found = outcome(machine, histogram, 3, 64, np.zeros((2, 8), np.int32), x.ravel())
    assert_array_equal(found, [counts.sum(0), counts.max(0)])


def test_a_lock_orders_the_threads_that_take_it(machine):
    @cuda.jit
    def kernel(out):
        total = cuda.shared.array(1, np.int32)
        total[0] = 0
        cuda.syncthreads()
        if cuda.laneid == 0:
            while cuda.atomic.cas(out, 0, 0, 1) != 0:
                pass
            cuda.threadfence()
            total[0] += 1
            cuda.threadfence()
            cuda.atomic.exch(out, 0, 0)
        cuda.syncthreads()
        out[1] = total[0]

    assert_array_equal(outcome(machine, kernel, 1, 128, np.zeros(2, np.int32)), [0, 4])


def test_a_block_may_spin_on_a_later_one(machine):
    @cuda.jit
    def kernel(out):
        while cuda.atomic.add(out, 0, 0) != 2 - cuda.blockIdx.x:
            cuda.nanosleep(100)
        cuda.atomic.add(out, 0, 1)

    assert outcome(machine, kernel, 3, 1, np.zeros(1, np.int32))[0] == 3


def test_floats_never_raise(machine):
    @cuda.jit
    def kernel(out, x, zero):
        out[0] = 1 / (1 + math.exp(-x[0]))
        out[1] = x[0] / zero
        out[2] = math.sqrt(x[0])
        out[3] = math.log(zero)
        out[4] = max(math.sqrt(x[0]), 2.0)
        out[5] = np.int32(x[0] * 1e30)
        out[6] = math.erf(x[0]) + cuda.libdevice.rsqrtf(np.float32(4))

    found = outcome(machine, kernel, 1, 1, np.zeros(7), np.float32([-1000]), 0.0)
    assert_allclose(found, [0, -np.inf, np.nan, -np.inf, 2, -(2**31), -0.5], 1e-6)


def test_integers_widen_and_casts_wrap(machine):
    @cuda.jit
    def kernel(out, small, big):
        out[0] = small[0] * small[0]
        out[1] = np.int8(small[0] * 3)
        out[2] = numba.uint32(-small[0])
        out[3] = (big[0] * big[0]) >> np.uint64(40)
        out[4] = np.int32(small[0]).view(np.float32) > 0
        out[5] = cuda.clz(np.int32(small[0])) + 100 * cuda.ffs(np.int32(small[0]))
        small[0] = 300
        out[6] = small[0]

    found = outcome(machine, kernel, 1, 1, np.zeros(7, np.int64), np.int8([100]), np.uint64([3**39]))
    assert_array_equal(found, [10000, 44, 2**32 - 100, 3**78 % 2**64 >> 40, 1, 325, 44])


def test_views_local_constant_and_dynamic_arrays(machine):
    @cuda.jit
    def kernel(out, x):
        dynamic, local = cuda.shared.array(0, np.float32), cuda.local.array((2, 3), np.int32)
        for i in range(3):
            local[1, i] = cuda.const.array_like(TABLE)[i]
        dynamic[4:][1] = x[1, ::-1][0]
        out[0], out[1], out[2] = dynamic[5], len(dynamic), local[1][-1]
        out[3], out[4] = x.T[2, 1], x[-1, 1:].size
        pair = cuda.float32x2(np.float32(1), np.float32(2))
        out[5] = pair.y

    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    assert_array_equal(outcome(machine, kernel, 1, 1, np.zeros(6), x, shared_bytes=64), [7, 16, 11, 6, 3, 2])


@cuda.jit(device=True)
def doubled(x):
    return 2 * x + cuda.threadIdx.x


@dataclass(frozen=True)
class Configuration:
    function: object
    offset: int


def test_device_functions_in_globals_closures_and_configurations():
    config, captured = Configuration(doubled, 100), doubled

    @tc.jit
    def kernel(out):
        out[cuda.threadIdx.x] = doubled(1) + captured(10) + config.function(config.offset)

    out = np.zeros(32, np.int64)
    tc.simulate(kernel)[1, 32](out)
    assert_array_equal(out, 222 + 3 * LANES)
    assert doubled.py_func.__globals__["cuda"] is cuda


def relu(x):
    return x if x > 0 else 0


def test_a_mapped_function_returns_floats_even_where_every_lane_takes_its_integer_branch(machine):
    @cuda.jit
    def kernel(out):
        mma.store(out, (0, 0), mma.fill(Accumulator, -1).map(relu).replace(0, 0.5))

    assert outcome(machine, kernel, 1, 32, np.zeros((16, 8), np.float32)).sum() == 16


def test_a_fragment_may_be_changed_in_some_lanes_only(machine):
    @cuda.jit
    def kernel(out):
        acc = mma.fill(Accumulator, 1)
        for _ in range(cuda.laneid // 4):
            acc = acc * 2
        mma.store(out, (0, 0), acc)

    expected = np.broadcast_to(2.0 ** (np.arange(16)[:, None] % 8), (16, 8))
    assert_array_equal(outcome(machine, kernel, 1, 32, np.zeros((16, 8), np.float32)), expected)


def test_an_instruction_that_the_simulator_lacks_says_what_to_do():
    reverse = ptx.instruction("brev.b32 $d, $a;", {"d": ptx.result("uint32"), "a": ptx.source("uint32")})

    @cuda.jit
    def kernel():
        reverse(1)

    with pytest.raises(TypeError, match=r"does not know brev\.b32.*simulate="):
        tc.simulate(kernel)[1, 1]()

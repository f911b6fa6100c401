"""Under tc.jit, shared arrays that pass the static limit move to dynamic shared memory."""

import dataclasses

import numpy as np
import pytest
from cuda import bindings
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.cuda.core.errors import TypingError
from numpy.testing import assert_array_equal
from tile_support import integers, product, run

import numba_tc as tc
from numba_tc import tile
from numba_tc._isa import targets
from numba_tc._jit import Kernel

THREADS, WORDS = 128, 300
OWN_BYTES = 2 * 24576 + 8192 + 4 * THREADS + 3
HALVES, SINGLES, SEEN = np.zeros((64, 192), np.float16), np.zeros((64, 64), np.float32), np.zeros(5, np.int64)


@cuda.jit(device=True)
def with_numba_alone(value):
    """Numba makes these arrays, since the function names nothing of numba_tc."""
    odd, dynamic = cuda.shared.array(3, np.int8), cuda.shared.array(0, np.int32)
    if value and cuda.threadIdx.x == 0:
        odd[0], odd[2] = value, value
    total = 0
    for word in dynamic:
        total += word
    return odd[0] + odd[2], len(dynamic), total


@cuda.jit(device=True)
def scratch():
    return tile.shared((64, 64), np.float16)


@cuda.jit(device=True)
def fill_scratch(x):
    tile.copy(scratch(), x, (0, 0), warps=4)


def crowded(x, w, seen, y):
    """Writes every array before it reads any, so an overlap changes a result."""
    a, b = tile.shared((64, 192), np.float16), tile.shared((192, 64), np.float16)
    small, dynamic = cuda.shared.array(THREADS, np.int32), cuda.shared.array(0, np.int32)
    small[cuda.threadIdx.x] = 7
    for i in range(cuda.threadIdx.x, len(dynamic), THREADS):
        dynamic[i] = i
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        with_numba_alone(np.int32(5))  # Numba would compile a copy, with arrays of its own, for each literal
    tile.copy(a, x, (0, 0))
    tile.copy(b, w, (0, 0))
    fill_scratch(x)
    acc = tile.matmul(a, b, tile.load(scratch(), (0, 0), (64, 64), 4).astype(np.float32))
    tile.store(y, (0, 0), acc)
    if cuda.threadIdx.x == 0:
        seen[0], seen[1], seen[2] = with_numba_alone(np.int32(0))
        seen[3] = len(dynamic)
        for word in small:
            seen[4] += word


def check(machine, kernel, rng):
    x, w, seen = integers(rng, (64, 192)), integers(rng, (192, 64)), machine.array(SEEN)
    placed = [machine.array(array) for array in (x, w, SINGLES)]
    machine.launch(kernel, 1, THREADS, *placed[:2], seen, placed[2], shared_bytes=4 * WORDS)
    assert_array_equal(machine.numpy(placed[2]), product(x, w) + x[:, :64])
    assert_array_equal(machine.numpy(seen), [10, WORDS, sum(range(WORDS)), WORDS, 7 * THREADS])


def compiled(kernel, target):
    return tc.compile(kernel, HALVES, HALVES, SEEN, SINGLES, target=target)


@pytest.mark.parametrize("options", [{}, {"debug": True, "opt": False}], ids=["optimised", "debug"])
def test_moved_arrays_and_the_dynamic_one_keep_their_values(machine, rng, options, monkeypatch):
    monkeypatch.setattr(targets.Target, "static_shared_bytes", 48 << 10)  # as on Hopper with CUDA 12
    check(machine, tc.jit(crowded, **options), rng)


def test_the_code_for_sm_80_keeps_them_too(machine, rng, monkeypatch):
    compile_for, simulate = Kernel.compile_for, tc.simulate

    def through_ptx(kernel, types, target, **options):
        if target.number < 80:
            pytest.skip("needs sm_80 or later")
        older = compile_for(kernel, types, targets.of("sm_80"), **options)
        assert older.moved_bytes
        linker = Linker(ObjectCode.from_ptx(older.ptx.encode()), options=LinkerOptions(arch=target.name))
        return dataclasses.replace(older, cubin=bytes(linker.link("cubin").code))

    monkeypatch.setattr(Kernel, "compile_for", through_ptx)
    monkeypatch.setattr(tc, "simulate", lambda kernel: simulate(kernel, "sm_80"))
    check(machine, tc.jit(crowded), rng)


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90a", "sm_120a"])
def test_arrays_move_only_where_they_cannot_be_static(target):
    result = compiled(tc.jit(crowded), target)
    assert (result.local_bytes, result.warnings) == (0, ())
    if target.endswith("a") and not bindings.__version__.startswith("12."):
        assert result.moved_bytes == 0
        return
    assert result.shared_bytes == result.moved_bytes == -(-OWN_BYTES // 1024) * 1024
    assert result.ptx.count(".shared .align") == result.ptx.count(".extern .shared .align 1024") == 1
    assert result.ptx.count("%dynamic_smem_size; sub.u32") == result.ptx.count("%dynamic_smem_size") > 1


@pytest.mark.parametrize(
    "options", [{"lto": False}, {"debug": True, "opt": False}, {"lineinfo": True}], ids=str
)
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_they_move_with_any_options(target, options):
    assert compiled(tc.jit(crowded, **options), target).shared_bytes >= OWN_BYTES


def test_a_device_function_stays_static_in_another_kernel():
    assert compiled(tc.jit(crowded), "sm_80").moved_bytes
    result = tc.compile(tc.jit(lambda x: fill_scratch(x)), HALVES, target="sm_80")
    assert (result.shared_bytes, result.moved_bytes) == (8192, 0)


def test_plain_cuda_jit_keeps_the_limit_and_names_the_cure():
    with pytest.raises(TypingError, match=r"crowded needs \d+ bytes .* may have 49152\. Under tc\.jit"):
        compiled(cuda.jit(crowded), "sm_80")
    with pytest.raises(TypeError, match=r"49152 may be static; under tc\.jit"):
        tc.simulate(cuda.jit(crowded), "sm_80")[1, THREADS](HALVES, HALVES, SEEN.copy(), SINGLES.copy())


@pytest.mark.parametrize(("target", "most"), [("sm_80", 166912), ("sm_90a", 232448)])
def test_more_than_the_gpu_has(target, most):
    @tc.jit
    def kernel(y):
        first, second = tile.shared((256, 256), np.float16), tile.shared((256, 256), np.float16)
        tile.store(y, (0, 0), first)
        tile.store(y, (256, 0), second)

    message = f"needs 262144 bytes of shared memory, .*and {target} has {most}"
    with pytest.raises(TypingError, match=message):
        tc.compile(kernel, HALVES, target=target)
    with pytest.raises(TypeError, match=message):
        tc.simulate(kernel, target)[1, 32](HALVES.copy())


FACTORS = ((64, 192), np.float16), ((192, 64), np.float16, None, "col")


@tc.jit
def through_the_factors(x, w, y):
    (a, b), (c,) = tile.overlay(FACTORS, (((64, 64), np.float32, 2),))
    tile.copy(a, x, (0, 0))
    tile.copy(b, w, (0, 0))
    acc = tile.matmul(a, b, tile.zeros((64, 64), np.float32, 4))
    tile.sync()
    tile.store(c[1], (0, 0), acc)
    tile.store(y, (0, 0), c[1])


def test_overlaid_groups_take_turns_in_the_bytes_of_the_largest(machine, rng):
    x, w = integers(rng, (64, 192)), integers(rng, (192, 64))
    assert_array_equal(run(machine, through_the_factors, THREADS, x, w, SINGLES), product(x, w))
    assert tc.compile(through_the_factors, x, w, SINGLES, target="sm_80").shared_bytes == 2 * 24576


def test_linked_code_cannot_have_a_dynamic_array_beside_moved_ones():
    harmless = cuda.CUSource('extern "C" __device__ int one(int* y) { __shared__ int x; return *y = x; }')
    clashing = cuda.CUSource(
        'extern "C" __device__ int one(int* y) { extern __shared__ int x[]; return *x; }'
    )
    assert compiled(tc.jit(crowded, link=[harmless]), "sm_80").moved_bytes
    with pytest.raises(TypingError, match="links code that may use that too"):
        compiled(tc.jit(crowded, link=[clashing]), "sm_80")

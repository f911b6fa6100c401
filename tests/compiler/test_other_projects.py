"""numba_tc inside someone else's Numba code: their functions, their options, their types."""

import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from compiler_support import HALVES, SINGLES
from numba import cuda
from numba.cuda.extending import overload, register_jitable

import numba_tc as tc
from numba_tc import mma, pipeline, tile

A, B = (mma.fragment(role, (16, 8, 16), np.float16) for role in "ab")
Accumulator = mma.fragment("accumulator", (16, 8, 16), np.float32)
Pair = namedtuple("Pair", "left right")
RECORD = np.dtype([("key", np.int32), ("weight", np.float64)], align=True)


def multiply(pair, accumulator):
    return mma.sync(pair.left, pair.right, accumulator), pair


@overload(multiply)
def _(pair, accumulator):
    return multiply


@cuda.jit
def operands(kinds, a, b):
    return Pair(mma.load(kinds[0], a, (0, 0)), mma.load(kinds[1], b, (0, 0)))


@cuda.jit(inline="always")
def doubled(value):
    return value + value


def through_fragments(a, b, c):
    accumulator, pair = multiply(operands((A, B), a, b), mma.fill(Accumulator, 0))
    both = accumulator, multiply(pair, accumulator)[0]
    mma.store(c, (0, 0), doubled(both[0]) + both[1])


@register_jitable
def filled(x, w):
    tiles = tile.shared((16, 16), np.float16), tile.shared((16, 8), np.float16)
    tile.copy(tiles[0], x, (0, 0))
    tile.copy(tiles[1], w, (0, 0))
    return tiles


@cuda.jit
def product(tiles, accumulator):
    return tile.matmul(tiles[0], tiles[1], accumulator)


def through_tiles(a, b, c):
    accumulator = tile.zeros((16, 8), np.float32, warps=1)
    tile.store(c, (0, 0), doubled(doubled(product(filled(a, b), accumulator))))


OPTIONS = {
    "plain": {},
    "debug": {"debug": True, "opt": False},
    "lineinfo": {"lineinfo": True},
    "fastmath": {"fastmath": True},
}


def check(launch, rng):
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((16, 16), (16, 8)))
    c = np.zeros((16, 8), np.float32)
    launch(a, b, c)
    np.testing.assert_array_equal(c, 4 * (a @ b))


@pytest.mark.parametrize("body", [through_fragments, through_tiles])
class TestValuesPassThroughFunctionsOverloadsAndTuples:
    def test_simulated(self, body, rng):
        check(tc.simulate(cuda.jit(body))[1, 32], rng)

    @pytest.mark.parametrize("option", OPTIONS)
    def test_compiled(self, body, option):
        ptx = tc.compile(cuda.jit(body, **OPTIONS[option]), HALVES, HALVES, SINGLES).ptx
        assert "mma.sync.aligned.m16n8k16" in ptx
        assert (Path(__file__).name in ptx) == (option in ("debug", "lineinfo"))
        assert option != "fastmath" or "ftz.f32" in ptx

    @pytest.mark.gpu
    @pytest.mark.filterwarnings("ignore::numba.cuda.core.errors.NumbaPerformanceWarning")
    @pytest.mark.parametrize("option", OPTIONS)
    def test_launched(self, body, option, rng):
        check(cuda.jit(body, **OPTIONS[option])[1, 32], rng)


def test_a_kernel_that_reaches_us_only_through_an_overload_is_ours():
    """Its launch needs the count of threads that the overload states, and its shared array the alignment."""

    @register_jitable
    def clear(c):
        tile.store(c, (0, 0), tile.zeros((64, 64), np.float32, warps=4))

    @cuda.jit
    def kernel(c):
        shared = cuda.shared.array(64, np.float16)
        shared[cuda.threadIdx.x] = c[0, 0]
        clear(c)
        c[0, 0] = shared[0]

    ptx = tc.compile(kernel, SINGLES).ptx
    assert ".reqntid 128" in ptx
    assert ".shared .align 128" in ptx


@cuda.jit
def reverse_records(records, settings, weights):
    named, inferred = cuda.shared.array(32, RECORD), cuda.shared.array(shape=32, dtype=records.dtype)
    t = cuda.threadIdx.x
    named[t] = inferred[t] = records[t]
    pipeline.commit()
    cuda.syncthreads()
    weights[t] = named[31 - t].key * settings.left + inferred[31 - t]["weight"] + settings.right.weight[0]


def test_shared_arrays_of_records_and_structured_arguments_compile():
    records = np.zeros(32, RECORD)
    assert tc.compile(reverse_records, records, Pair(2, records), np.zeros(32)).shared_bytes == 2 * 32 * 16


@pytest.mark.gpu
def test_shared_arrays_of_records_and_structured_arguments_run():
    records = cuda.to_device(np.array([(i, 0.5 + i) for i in range(32)], RECORD))
    weights = cuda.device_array(32)
    reverse_records[1, 32](records, Pair(2, records), weights)
    np.testing.assert_array_equal(weights.copy_to_host(), 3 * np.arange(32)[::-1] + 1)


def printed(script, folder):
    path = folder / "script.py"
    if not path.exists() or path.read_text() != script:  # Numba drops its cache when the file is touched
        path.write_text(script)
    return subprocess.check_output([sys.executable, path], text=True)


STRANGER = """
import math, re, sys
import numpy as np
from numba import cuda, float32
{}
N = 8
def kernel(x, y):
    shared = cuda.shared.array(N, float32)
    for i in range(N - 1):
        shared[i] = math.exp(x[i]) / (N // 3)
    cuda.syncthreads()
    y[cuda.grid(1)] = shared[cuda.laneid]
ptx, _ = cuda.compile_ptx(kernel, (float32[:], float32[::1]), device=False, cc=(8, 0))
print(re.sub(r"_Z\\w+|_cudapy_smem\\w*", "name", ptx))
"""


def test_the_import_leaves_other_kernels_unchanged(tmp_path):
    alone = printed(STRANGER.format("np.row_stack = np.vstack  # which NumPy 2.5 removed"), tmp_path)
    assert ".entry" in alone
    assert printed(STRANGER.format("import numba_tc"), tmp_path) == alone


def test_the_import_does_not_load_what_it_can_do_without(tmp_path):
    script = """
import sys, numba_tc
assert "gemm" in dir(numba_tc)
lazy = {"numba_tc.linalg", "numba_tc._sim", "torch", "cupy", "jax"}
print(lazy & sys.modules.keys())
"""
    assert printed(script, tmp_path) == "set()\n"


@pytest.mark.gpu
def test_the_import_creates_no_context(tmp_path):
    script = "import numba_tc\nfrom cuda.bindings import driver\nprint(int(driver.cuCtxGetCurrent()[1] or 0))"
    assert printed(script, tmp_path) == "0\n"


@pytest.mark.gpu
def test_numbas_disk_cache(tmp_path):
    script = """
import numpy as np
from numba import cuda
from numba_tc import tile

@cuda.jit(cache=True)
def kernel(y):
    tile.store(y, (0, 0), tile.zeros((16, 16), np.float32, warps=1) + 3)

y = cuda.device_array((16, 16), np.float32)
kernel[1, 32](y)
print(y.copy_to_host().sum(), sum(kernel.stats.cache_hits.values()))
"""
    assert printed(script, tmp_path) == "768.0 0\n"
    assert printed(script, tmp_path) == "768.0 1\n"

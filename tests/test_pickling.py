"""What a notebook defines reaches another process through cloudpickle, and shares the disk cache with it."""

import os
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from numba import cuda

import numba_tc as tc

# Everything here lives in `__main__`, so it travels by value.
NOTEBOOK = """
import math, pickle, sys
import cloudpickle, numpy as np
from numba import cuda
import numba_tc as tc
from numba_tc import mma, ptx, tile, wgmma, wmma

A, B = (mma.fragment(role, (16, 8, 16), np.float16) for role in "ab")
Accumulator = mma.fragment("accumulator", (16, 8, 16), np.float32)
WORD = ptx.source(np.int32)
operands = {"d": ptx.result(np.int32), "a": WORD, "b": WORD}
add = ptx.instruction("add.s32 $d, $a, $b;", operands, simulate=np.add)
SHIFT = 3

@cuda.jit(device=True)
def product(a, b):
    return mma.sync(mma.load(A, a, (0, 0)), mma.load(B, b, (0, 0)), mma.fill(Accumulator, 0))

def with_fragments(a, b, c):
    mma.store(c, (0, add(np.int32(1), np.int32(-1))), product(a, b) + np.float32(SHIFT))

def shifted(x):
    return x + SHIFT

@tc.jit(cache=True)
def with_tiles(a, b, c):
    x, y = tile.shared((16, 16), np.float16), tile.shared((16, 16), np.float16)
    tile.copy(x, a, (0, 0))
    tile.copy(y, b, (0, 0))
    tile.store(c, (0, 0), tile.matmul(x, y, tile.zeros((16, 16), np.float32, warps=1)).map(shifted))

def fused(slope):
    epilogue = (lambda x, j, i: shifted(slope * x) + math.floor(j / 100) + 0 * i, tc.COLUMN, tc.ROW)
    return {"prologue_a": lambda x: x / slope, "epilogue": epilogue}

kernels = {"tc.jit": tc.jit(with_fragments, cache=True), "tiles": with_tiles}
kernels["cuda.jit"] = cuda.jit(with_fragments)
types = [A, Accumulator, wmma.fragment("accumulator", (16, 16, 16), np.float32)]
types.append(wgmma.fragment("accumulator", (64, 8, 16), np.float32))
with open(sys.argv[1], "wb") as file:
    cloudpickle.dump({"kernels": kernels, "types": types, "fused": fused(2.0)}, file)
"""

RECEIVER = """
import pickle, sys
import numpy as np
from numba import cuda
import numba_tc as tc
from numba_tc import mma, wgmma, wmma

with open(sys.argv[1], "rb") as file:
    got = pickle.load(file)
a, b = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float16) for shape in ((16, 16), (16, 8)))
c = np.zeros((16, 8), np.float32)
"""

RUN = """
assert got["types"] == [
    mma.fragment("a", (16, 8, 16), np.float16),
    mma.fragment("accumulator", (16, 8, 16), np.float32),
    wmma.fragment("accumulator", (16, 16, 16), np.float32),
    wgmma.fragment("accumulator", (64, 8, 16), np.float32),
]
for name, kernel in got["kernels"].items():
    c[:] = 0
    (tc.simulate(kernel) if cuda.config.ENABLE_CUDASIM else kernel)[1, 32](a, b, c)
    assert np.array_equal(c, a @ b + 3), name
assert np.array_equal(tc.gemm(a, b, **got["fused"]), a @ b + 3)
"""

COUNT_COMPILES = """
from numba_tc._jit import Kernel
from numba_tc._runtime.gpu import simulator
from numba_tc._runtime.libraries import view_of
from numba_tc._runtime.program import Program

compile_for, compiled, gpu = Kernel.compile_for, [], simulator()
Kernel.compile_for = lambda *args, **options: compiled.append(0) or compile_for(*args, **options)
program = Program(gpu)
operands = [program.operand(view_of(array), written=True) for array in (a, b, c)]
for name in ("tc.jit", "tiles"):
    program.launch(got["kernels"][name], 1, 32, *operands)
fused = tc.linalg.plan(a, b, gpu=gpu, config="cores", **got["fused"]).program
launches = [*program.launches, *fused.launches]
assert all(launch.kernel.binary(launch.types, gpu.target).cubin for launch in launches)
print(len(compiled), len(launches))
"""


def run(code, path, **environment):
    environment = os.environ | {"NUMBA_TC_CACHE_DIR": str(path.parent)} | environment
    finished = subprocess.run(
        [sys.executable, "-c", code, path], env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize(
    "simulating", ["1", pytest.param("0", marks=pytest.mark.gpu)], ids=["simulator", "gpu"]
)
def test_kernels_fragment_types_and_fused_functions_run_in_a_fresh_process(simulating, tmp_path):
    for code in (NOTEBOOK, RECEIVER + RUN):
        run(code, tmp_path / "pickle", NUMBA_ENABLE_CUDASIM=simulating)


def test_a_second_worker_compiles_nothing_that_a_first_one_has(tmp_path):
    counts = []
    for seed in "12":
        run(NOTEBOOK, tmp_path / "pickle", PYTHONHASHSEED=seed)
        counts.append(run(RECEIVER + COUNT_COMPILES, tmp_path / "pickle", PYTHONHASHSEED=seed).split())
    (first, launches), (second, _) = counts
    assert (first, second) == (launches, "0")


def test_a_kernel_that_arrives_again_is_the_same_until_what_it_reads_changes():
    @tc.jit
    def fill(x):
        x[cuda.threadIdx.x] = value

    kernels = []
    for value in (1, 1, 2):
        kernels.append(cloudpickle.loads(cloudpickle.dumps(fill)))
        x = np.zeros(4)
        tc.simulate(kernels[-1])[1, 4](x)
        assert (x == value).all()
    assert kernels[0] is kernels[1] is not kernels[2]

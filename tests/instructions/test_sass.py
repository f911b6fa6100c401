"""A loop of ours has no more machine instructions than the same loop in CUDA C++."""

import re

import numpy as np
import pytest
from cuda.core import Program, ProgramOptions
from numba import cuda
from warp_cases import sass

import numba_tc as tc
from numba_tc import ldmatrix, mma, pipeline, vector_mem

A = mma.fragment("a", (16, 8, 16), np.float16)
B = mma.fragment("b", (16, 8, 16), np.float16)
Acc = mma.fragment("accumulator", (16, 8, 16), np.float32)


def product(x, y, n):
    a, b, acc = mma.load(A, x, (0, 0)), mma.load(B, x, (0, 0)), mma.fill(Acc, 0)
    for _ in range(n):
        acc = mma.sync(a, b, acc)
    vector_mem.store(y, 4 * cuda.threadIdx.x, acc.registers)


PRODUCT = """
unsigned *a = (unsigned *)x + 6 * threadIdx.x, r[6] = {a[0], a[1], a[2], a[3], a[4], a[5]};
float4 acc = {};
for (int i = 0; i < n; i++) multiply(acc, r);
y[threadIdx.x] = acc;
"""


def product_from_shared(x, y, n):
    tiles, acc = cuda.shared.array((8, 16, 24), np.float16), mma.fill(Acc, 0)
    vector_mem.store(tiles, (0, cuda.threadIdx.x, 0), vector_mem.load(x, (0, 0), 8))
    for i in range(n):
        acc = mma.sync(ldmatrix.load(A, tiles, (i & 7, 0, 0)), ldmatrix.load(B, tiles, (i & 7, 0, 16)), acc)
    vector_mem.store(y, 4 * cuda.threadIdx.x, acc.registers)


PRODUCT_FROM_SHARED = """
__shared__ __align__(16) short tiles[8][16][24];
*(float4 *)tiles[0][threadIdx.x] = x[0];
unsigned lane = threadIdx.x % 32, r[6];
float4 acc = {};
for (int i = 0; i < n; i++) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
        : "r"(shared(&tiles[i & 7][lane % 16][lane / 16 * 8])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
        : "=r"(r[4]), "=r"(r[5]) : "r"(shared(&tiles[i & 7][lane % 16][16])));
    multiply(acc, r);
}
y[threadIdx.x] = acc;
"""


def copies(x, y, n):
    ring, thread = cuda.shared.array((4, 512), np.float32), cuda.threadIdx.x
    for i in range(n):
        pipeline.memcpy_async(ring, (i & 3, 4 * thread), y, 512 * i + 4 * thread, 16)
        pipeline.commit()
        pipeline.wait_prior(3)
    y[thread] = ring[0, thread]


COPIES = """
__shared__ float4 ring[4][128];
for (int i = 0; i < n; i++) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
        :: "r"(shared(&ring[i & 3][threadIdx.x])), "l"(y + 128L * i + threadIdx.x) : "memory");
    asm volatile("cp.async.commit_group;");
    asm volatile("cp.async.wait_group 3;" ::: "memory");
}
y[threadIdx.x].x = ring[0][threadIdx.x].x;
"""


def vectors(x, y, n):
    for i in range(n):
        start = 512 * i + 4 * cuda.threadIdx.x
        a, b, c, d = vector_mem.load(y, start, 4)
        vector_mem.store(y, start, (a + b, b + c, c + d, d + a))


VECTORS = """
for (int i = 0; i < n; i++) {
    float4 v = y[128L * i + threadIdx.x];
    y[128L * i + threadIdx.x] = make_float4(v.x + v.y, v.y + v.z, v.z + v.w, v.w + v.x);
}
"""

PRELUDE = """
__device__ unsigned shared(void *pointer) { return __cvta_generic_to_shared(pointer); }
__device__ void multiply(float4 &acc, unsigned *r) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc.x), "+f"(acc.y), "+f"(acc.z), "+f"(acc.w)
        : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(r[4]), "r"(r[5]));
}
"""


def instructions_per(opcode, cubin):
    """The length of the most unrolled loop, for each `opcode` in it."""
    lines, loops = sass(cubin), []
    for end, line in enumerate(lines):
        jump = re.search(r"BRA.*`\((\.L_\w+)\)", line)
        if jump and (start := lines.index(f"{jump[1]}:")) < end:
            body = [each for each in lines[start : end + 1] if not each.endswith(":")]
            loops.append((sum(opcode in each for each in body), len(body)))
    count, length = max(loops)
    return length / count


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    ("kernel", "source", "opcode"),
    [
        (product, PRODUCT, "HMMA.16816.F32"),
        (product_from_shared, PRODUCT_FROM_SHARED, "LDSM.16.M88.4"),
        (copies, COPIES, "LDGSTS.E.BYPASS.128"),
        (vectors, VECTORS, "LDG.E.128"),
    ],
    ids=["mma.sync", "ldmatrix", "cp.async", "ld.v4"],
)
def test_loop_is_as_short_as_in_cuda_cpp(kernel, source, opcode, target):
    arguments = np.zeros((16, 16), np.float16), np.zeros(4, np.float32), np.int32(1)
    ours = tc.compile(cuda.jit(kernel), *arguments, target=target).cubin
    source = f"{PRELUDE} __global__ void kernel(float4 *x, float4 *y, int n) {{ {source} }}"
    theirs = Program(source, "c++", ProgramOptions(arch=target)).compile("cubin").code
    assert instructions_per(opcode, ours) <= instructions_per(opcode, theirs)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64, np.complex128])
def test_each_vector_access_is_one_instruction(dtype):
    count = 16 // np.dtype(dtype).itemsize

    @cuda.jit
    def kernel(x, y):
        shared, i = cuda.shared.array(32 * count, dtype), cuda.threadIdx.x
        vector_mem.store(shared, count * i, vector_mem.load(x, count * i, count))
        cuda.syncthreads()
        vector_mem.view(y, count)[i] = vector_mem.view(shared, count)[31 - i]
        hinted = vector_mem.load(x, count * i, count, nc=True, evict="last", prefetch_bytes=128)
        vector_mem.store(y, count * (i + 32), hinted, evict="first")

    listing = "\n".join(sass(tc.compile(kernel, *[np.zeros(4, dtype)] * 2, target="sm_80").cubin))
    assert sorted(re.findall(r"\b(?:LD|ST)[GSL]?\b\S*|PRMT", listing)) == [
        "LDG.E.128",
        "LDG.E.EL.LTC128B.128.CONSTANT",
        "LDS.128",
        "STG.E.128",
        "STG.E.EF.128",
        "STS.128",
    ]


def test_an_array_of_fragments_stays_in_registers():
    @cuda.jit
    def kernel(x, y):
        Sum = mma.fragment("accumulator", (16, 8, 16), np.float32)
        sums = cuda.local.array(4, Sum)
        for j in tc.unroll(4):
            sums[j] = mma.fill(Sum, 0)
        for k in range(0, x.shape[0], 16):
            a = mma.load(A, x, (0, k))
            for j in tc.unroll(4):
                sums[j] = mma.sync(a, mma.load(B, x, (k, 8 * j)), sums[j])
        for j in tc.unroll(4):
            mma.store(y, (0, 8 * j), sums[j])

    assert tc.compile(kernel, *[np.zeros((16, 16), np.float16)] * 2, target="sm_80").local_bytes == 0

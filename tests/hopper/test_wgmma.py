"""wgmma against NumPy. Operands are laid out on the host, by the PTX manual's rules, not the library's."""

import dataclasses
import itertools

import numpy as np
import pytest
from numba import cuda

import numba_tc as tc
from numba_tc import mbarrier, tma, vector_mem, wgmma
from numba_tc._isa import dtypes
from numba_tc._isa import wgmma as table
from numba_tc._staging.instructions import execute
from numba_tc._staging.operation import operation

PRODUCTS = [record for record in table.records() if isinstance(record, table.Wgmma)]
THREAD = np.arange(128)[:, None]


def image(matrix, swizzle):
    """The bytes of a matrix in shared memory: panels that are one swizzle, or 16 bytes, wide."""
    width = swizzle or 16
    rows = np.ascontiguousarray(matrix).view(np.uint8)
    pieces = rows.reshape(len(rows), -1, width).transpose(1, 0, 2).reshape(-1, 16)
    place = np.arange(len(pieces))
    return pieces[place ^ (place // 8 % (width // 16))].ravel()


def thread_rows(register):
    return THREAD // 32 * 16 + THREAD % 32 // 4 + register % 2 * 8


def a_registers(matrix):
    register = np.arange(4)
    return matrix.view(np.uint32)[thread_rows(register), THREAD % 4 + register // 2 * 4]


def accumulator_elements(matrix):
    element = np.arange(matrix.shape[1] // 2)
    return matrix[thread_rows(element // 2), element // 4 * 8 + THREAD % 4 * 2 + element % 2]


def small_integers(rng, shape, dtype):
    """Values whose products and sums are exact in every accumulator."""
    if np.dtype(dtype).kind in "iu":
        return rng.integers(0, 256, shape).astype(dtype)
    return rng.integers(-3, 4, shape).astype(np.float32).astype(dtype)


@cuda.jit(device=True)
def fill_shared(shared, source):
    for i in range(cuda.threadIdx.x, len(source), 128):
        shared[i] = source[i]
    tma.fence()
    cuda.syncthreads()


@pytest.mark.parametrize("widths", [range(8, 153), range(153, 209), range(209, 257)], ids=str)
@pytest.mark.parametrize("accumulator", [dtypes.float16, dtypes.float32, dtypes.int32], ids=str)
def test_every_product(machine, rng, accumulator, widths):
    """All the products of one N add to one accumulator, so that few kernels cover the whole table."""
    records = [r for r in PRODUCTS if r.accumulator_dtype is accumulator and r.shape[1] in widths]
    chains = {n: [r for r in records if r.shape[1] == n] for n in sorted({r.shape[1] for r in records})}
    operand_dtypes = list(dict.fromkeys(record.a_dtype for record in records))
    # For each dtype, 256 rows of B, then 64 of a shared A, then 64 of an A in registers.
    data = {each: small_integers(rng, (384, 32 // each.nbytes), each.numpy) for each in operand_dtypes}
    words = np.concatenate([image(rows[:320], 32) for rows in data.values()]).view(np.uint32)
    word_count = len(words)

    @operation(scope="warpgroup")
    def multiply(shared, registers, thread, out):
        def described(dtype, row):
            start = (operand_dtypes.index(dtype) * 320 + row) * 8
            return wgmma.descriptor(shared, start, swizzle=32, dtype=dtype)

        for place, chain in enumerate(chains.values()):
            acc = wgmma.fill(wgmma.fragment("accumulator", chain[0].shape, accumulator), 1)
            for record in chain:
                acc = wgmma.fragment("accumulator", record.shape, accumulator).from_registers(acc.registers)
                if record.a_in_registers:
                    loaded = vector_mem.load(registers, (operand_dtypes.index(record.a_dtype), thread, 0), 4)
                    a = wgmma.fragment("a", record.shape, record.a_dtype).from_registers(tuple(loaded))
                    a, acc = wgmma.fence(a, acc)
                else:
                    a, acc = described(record.a_dtype, 256), wgmma.fence(acc)
                acc = wgmma.mma_async(a, described(record.b_dtype, 0), acc, satfinite=record.satfinite)
                wgmma.commit()
                acc = wgmma.wait(acc)
            elements = acc.elements
            for start in range(0, len(elements), 4):
                vector_mem.store(out, (place, thread, start), elements[start : start + 4])

    @cuda.jit
    def kernel(words, registers, out):
        shared = cuda.shared.array(word_count, np.uint32)
        fill_shared(shared, words)
        multiply(shared, registers, cuda.threadIdx.x, out)

    registers = np.stack([a_registers(rows[320:]) for rows in data.values()])
    out = machine.array(np.zeros((len(chains), 128, 128), accumulator.numpy))
    machine.launch(kernel, 1, 128, machine.array(words), machine.array(np.ascontiguousarray(registers)), out)

    exact = {dtype: rows.astype(np.float64) for dtype, rows in data.items()}
    for got, (n, chain) in zip(machine.numpy(out), chains.items()):
        expected = 1 + sum(
            exact[r.a_dtype][320 if r.a_in_registers else 256 :][:64] @ exact[r.b_dtype][:n].T for r in chain
        )
        np.testing.assert_array_equal(got[:, : n // 2], accumulator_elements(expected), err_msg=f"N = {n}")


@pytest.mark.parametrize("swizzle", [None, 32, 64, 128])
def test_swizzles_and_transposes(machine, rng, swizzle):
    n, k, width = 128, 64, swizzle or 16
    Acc = wgmma.fragment("accumulator", (64, n, 16), np.float32)
    a, b = small_integers(rng, (64, k), np.float16), small_integers(rng, (n, k), np.float16)
    halves = np.concatenate([image(each, swizzle) for each in (a, a.T, b, b.T)]).view(np.float16)
    half_count = len(halves)

    def described(shared, start, rows, step, transposed):
        if transposed:
            start, along_rows, along_k = start + rows * k + step * 8 * width, k * width, 8 * width
        else:
            start += 32 * step // width * rows * width // 2 + 32 * step % width // 2
            along_rows, along_k = 8 * width, rows * width
        leading, stride = (along_rows, along_k) if swizzle and transposed else (along_k, along_rows)
        return wgmma.descriptor(
            shared, start, leading_bytes=leading, stride_bytes=stride, swizzle=swizzle, transposed=transposed
        )

    @operation(scope="warpgroup")
    def multiply(shared, out):
        for trans_a, trans_b in itertools.product((False, True), repeat=2):
            acc = wgmma.fence(wgmma.fill(Acc, 0))
            for step in range(k // 16):
                left = described(shared, 0, 64, step, trans_a)
                acc = wgmma.mma_async(left, described(shared, 2 * 64 * k, n, step, trans_b), acc)
            wgmma.commit()
            wgmma.store(out, (2 * trans_a + trans_b, 0, 0), wgmma.wait(acc))

    @cuda.jit
    def kernel(halves, out):
        shared = cuda.shared.array(half_count, np.float16)
        fill_shared(shared, halves)
        multiply(shared, out)

    out = machine.array(np.zeros((4, 64, n), np.float32))
    machine.launch(kernel, 1, 128, machine.array(halves), out)
    for got, case in zip(machine.numpy(out), ("neither", "B", "A", "both")):
        np.testing.assert_array_equal(got, a.astype(float) @ b.T.astype(float), err_msg=f"{case} transposed")


def tma_matmul(n):
    @cuda.jit
    def kernel(a_map, b_map, c, depth):
        a = cuda.shared.array((64, 64), np.float16)
        b = cuda.shared.array((n, 64), np.float16)
        full = mbarrier.shared(1)
        if cuda.threadIdx.x == 0:
            mbarrier.init(full[0], 1)
            mbarrier.fence_init()
        acc = wgmma.fill(wgmma.fragment("accumulator", (64, n, 16), np.float32), 0)
        for k in range(0, depth, 64):
            cuda.syncthreads()
            if cuda.threadIdx.x == 0:
                mbarrier.arrive_expect_tx(full[0], a_map.nbytes + b_map.nbytes)
                tma.load(a, a_map, (0, k), full[0])
                tma.load(b, b_map, (0, k), full[0])
            mbarrier.wait(full[0], k // 64 % 2)
            left, right = wgmma.descriptor(a, swizzle=128), wgmma.descriptor(b, swizzle=128)
            acc = wgmma.fence(acc)
            for step in tc.unroll(4):
                acc = wgmma.mma_async(left.advanced(32 * step), right.advanced(32 * step), acc)
            wgmma.commit()
            wgmma.wait_prior(0)
        wgmma.store(c, (0, 0), wgmma.wait(acc))

    return kernel


@pytest.mark.parametrize("n", [24, 40, 56])
def test_matmul_of_tma_boxes(machine, rng, n):
    a, b = small_integers(rng, (61, 200), np.float16), small_integers(rng, (n, 200), np.float16)
    a_map = tma.tensor_map(machine.array(a), (64, 64), swizzle=128)
    b_map = tma.tensor_map(machine.array(b), (n, 64), swizzle=128)
    c = machine.array(np.zeros((61, n), np.float32))
    machine.launch(tma_matmul(n), 1, 128, a_map, b_map, c, 200)
    np.testing.assert_array_equal(machine.numpy(c), a.astype(float) @ b.T.astype(float))


def test_a_loop_of_products_is_not_serialised_and_keeps_maps_in_parameters():
    a_map = tma.tensor_map(np.zeros((64, 64), np.float16), (64, 64), swizzle=128)
    compiled = tc.compile(tma_matmul(64), a_map, a_map, np.zeros((64, 64), np.float32), 64, target="sm_90a")
    assert not compiled.warnings
    assert compiled.local_bytes == 0


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.tfloat32, dtypes.float8_e4m3fn], ids=str)
def test_scale_d_and_negation_with_a_loaded_a(machine, rng, dtype):
    shape = (64, 16, 32 // dtype.nbytes)
    A, Acc = wgmma.fragment("a", shape, dtype), wgmma.fragment("accumulator", shape, np.float32)

    @cuda.jit
    def kernel(a, b_bytes, c, accumulate, out):
        shared = cuda.shared.array(512, np.uint8)
        fill_shared(shared, b_bytes)
        b = wgmma.descriptor(shared, leading_bytes=256, stride_bytes=128, dtype=dtype)
        start = wgmma.load(Acc, c, (0, 0))
        left, x, y, z = wgmma.fence(wgmma.load(A, a, (0, 0)), start, start * 2, start * 3)
        x = wgmma.mma_async(left, b, x, accumulate, negate_a=True)
        y = wgmma.mma_async(left, b, y, not accumulate, negate_b=True)
        wgmma.commit()
        z = wgmma.mma_async(left, b, z, negate_a=True, negate_b=True)
        wgmma.commit()
        x, y = wgmma.wait(x, y, prior=1)
        wgmma.store(out, (0, 0, 0), x)
        wgmma.store(out, (1, 0, 0), y)
        wgmma.store(out, (2, 0, 0), wgmma.wait(z))

    a, b = (small_integers(rng, (rows, shape[2]), dtype.numpy) for rows in (64, 16))
    c = small_integers(rng, (64, 16), np.float32)
    out = machine.array(np.zeros((3, 64, 16), np.float32))
    machine.launch(kernel, 1, 128, *map(machine.array, (a, image(b, None), c)), True, out)
    product = a.astype(float) @ b.astype(float).T
    np.testing.assert_array_equal(machine.numpy(out), [c - product, -product, 3 * c + product])


def test_integers_wrap_or_saturate(machine, rng):
    A, Acc = wgmma.fragment("a", (64, 8, 32), np.int8), wgmma.fragment("accumulator", (64, 8, 32), np.int32)
    start = 2**31 - 1000

    @cuda.jit
    def kernel(a, b_bytes, out):
        shared = cuda.shared.array(256, np.uint8)
        fill_shared(shared, b_bytes)
        b = wgmma.descriptor(shared, swizzle=32)
        left, x, y = wgmma.fence(wgmma.load(A, a, (0, 0)), wgmma.fill(Acc, start), wgmma.fill(Acc, start))
        x = wgmma.mma_async(left, b, x)
        y = wgmma.mma_async(left, b, y, satfinite=True)
        wgmma.commit()
        x, y = wgmma.wait(x, y)
        wgmma.store(out, (0, 0, 0), x)
        wgmma.store(out, (1, 0, 0), y)

    a, b = small_integers(rng, (64, 32), np.int8), small_integers(rng, (8, 32), np.uint8)
    out = machine.array(np.zeros((2, 64, 8), np.int32))
    machine.launch(kernel, 1, 128, machine.array(a), machine.array(image(b, 32)), out)
    exact = start + a.astype(np.int64) @ b.T
    np.testing.assert_array_equal(machine.numpy(out), [exact.astype(np.int32), np.minimum(exact, 2**31 - 1)])


def test_an_accumulator_becomes_the_next_a(machine, rng):
    Scores = wgmma.fragment("accumulator", (64, 32, 16), np.float32)
    A = wgmma.fragment("a", (64, 8, 16), np.float16)
    Acc = wgmma.fragment("accumulator", (64, 8, 16), np.float32)

    @cuda.jit
    def kernel(scores, b_halves, out):
        shared = cuda.shared.array(256, np.float16)
        fill_shared(shared, b_halves)
        loaded, acc = wgmma.load(Scores, scores, (0, 0)), wgmma.fill(Acc, 0)
        for step in tc.unroll(2):
            a, acc = wgmma.fence(wgmma.as_a(A, loaded, 16 * step), acc)
            acc = wgmma.mma_async(a, wgmma.descriptor(shared, 16 * step, swizzle=64), acc)
        wgmma.commit()
        done = wgmma.wait(acc)
        for i in tc.unroll(4):
            out[done.position(i)] = done[i]

    scores, b = small_integers(rng, (64, 32), np.float32), small_integers(rng, (8, 32), np.float16)
    out = machine.array(np.zeros((64, 8), np.float32))
    machine.launch(kernel, 1, 128, machine.array(scores), machine.array(image(b, 64).view(np.float16)), out)
    np.testing.assert_array_equal(machine.numpy(out), scores @ b.T)


@pytest.mark.parametrize(
    ("record", "spelled", "misspelled"),
    [
        (table.dense(80, dtypes.int8, dtypes.int8, dtypes.int32), ".s8.s8", ".s8.e4m3"),
        (table.dense(8, dtypes.float16, dtypes.float16, dtypes.float16), ".f16.f16.f16", ".f16.bf16.bf16"),
        (table.dense(8, dtypes.float16, dtypes.float16, dtypes.float32), ".f16.f16", ".f16.bf16"),
        (table.dense(8, dtypes.tfloat32, dtypes.tfloat32, dtypes.float32), "$scale_b", "$scale_b, 1, 1"),
        (table.dense(8, dtypes.int8, dtypes.int8, dtypes.int32), "$scale_d", "$scale_d, -1, 1"),
        (table._dense(40, dtypes.int8, dtypes.int8, dtypes.int32, False, False), "", ""),
    ],
    ids=[
        "int8 × fp8",
        "bfloat16 to float16",
        "float16 × bfloat16",
        "tf32 transposed",
        "int8 negated",
        "int8 N=40",
    ],
)
def test_ptxas_refuses_what_the_table_leaves_out(record, spelled, misspelled):
    record = dataclasses.replace(record, text=record.text.replace(spelled, misspelled))
    inputs = dict.fromkeys(record.inputs, 1) | {"d": (0,) * record.operands["d"].count}
    run = operation(lambda: execute(record, **inputs))

    @cuda.jit
    def kernel():
        run()

    with pytest.raises(Exception, match=r"(?s)ptxas.*error"):
        tc.compile(kernel, target="sm_90a")

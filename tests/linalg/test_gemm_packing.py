"""The passes around a product: packing a factor, and batches whose axes cannot be joined."""

import dataclasses
import itertools

import numpy as np
import pytest
from gemm_support import H100, assert_equal, bfloat16, on_host, ones, small_integers, wide

import numba_tc as tc
from numba_tc._call import Call, gpu_for
from numba_tc._isa import dtypes
from numba_tc._runtime.libraries import identifiers, view_of
from numba_tc._runtime.program import Program
from numba_tc.linalg import batching, packing

PAIRS = [(dtype, dtype) for dtype in (np.int8, np.float16, np.float32, np.complex64, np.complex128)]
PAIRS += [(np.int8, bfloat16), (np.float16, np.float64), (np.uint8, np.complex64)]
VIEWS = {
    "aligned": lambda x: x[:, :, :48],
    "short": lambda x: x[:, 1:, :37],
    "odd": lambda x: x.reshape(-1)[3 : 3 + 2 * 19 * 53].reshape(2, 19, 53),
    "strided": lambda x: x[:, ::-1, ::3],
    "shared": lambda x: np.broadcast_to(x[0, :, 1:], (2, 20, 63)),
}


def run_packed(bench, source, dtype, order):
    """The packed lines, with the zeros that end them."""
    (array,) = arrays = bench.moved((source,), {})
    program = Program(gpu_for([view_of(array)]))
    given = program.operand(view_of(array))
    packed = packing.packed(program, given, dtypes.of(dtype), order)
    assert packing.is_packed(packed, dtypes.of(dtype), order)
    lines = packed if order == "row" else packed.swapaxes(1, 2)
    if packed is not given:
        unit = 16 // packed.dtype.nbytes
        lines = dataclasses.replace(lines, shape=(*lines.shape[:2], -(-lines.shape[2] // unit) * unit))
    batching.record_copy(program, program.result(lines.shape, lines.dtype), lines)
    return on_host(Call(program, arrays)(arrays, (identifiers[type(array)](array)[0],))[0])


@pytest.mark.parametrize(("stored", "wanted"), PAIRS, ids=lambda dtype: dtype.__name__)
def test_packing(bench, rng, stored, wanted):
    memory = rng.integers(0, 100, (2, 20, 64)).astype(stored)
    for (name, view), order in itertools.product(VIEWS.items(), ("row", "col")):
        expected = view(memory) if order == "row" else view(memory).swapaxes(1, 2)
        got = run_packed(bench, view(memory), wanted, order)
        assert_equal(got[..., : expected.shape[2]], expected, (name, order))
        assert not wide(got[..., expected.shape[2] :]).any(), (name, order)


def test_packing_across_many_blocks(bench, rng):
    source = rng.integers(0, 100, (2, 1031, 777) if bench.is_gpu else (1, 70, 67)).astype(np.float32)
    assert_equal(run_packed(bench, source, np.float32, "col")[..., : source.shape[1]], source.swapaxes(1, 2))


def test_a_batch_against_one_matrix_is_one_tall_product(simulator):
    (problem,) = tc.linalg.plan(ones(5, 6, 7, 8), ones(8, 9)).problems
    assert (problem.batch, problem.m) == (1, 210)
    (problem,) = tc.linalg.plan(ones(7, 8), ones(50, 8, 1)).problems
    assert (problem.batch, problem.n) == (1, 50)


@pytest.mark.parametrize(("outer", "problems"), [(2, 2), (12, 1)])
def test_heads_inside_tokens(bench, rng, outer, problems):
    q, k = (small_integers(rng, (outer, 3, 12, 4), np.float32).transpose(0, 2, 1, 3) for _ in range(2))
    out = np.zeros((outer, 3, 12, 3), np.float32).transpose(0, 2, 1, 3)
    out[...] = c = small_integers(rng, out.shape, np.float32)
    assert len(bench.plan(q, k.mT, c=out, out=out).problems) == problems
    assert_equal(bench.gemm(q, k.mT, c=out, out=out), q @ k.mT + c)


def test_a_reduction_needs_no_memory_for_the_product():
    a, b = np.broadcast_to(np.float16(1), (1 << 20, 64)), np.broadcast_to(np.float16(1), (64, 1 << 18))
    for axis in (-1, -2):
        program = tc.linalg.plan(a, b, ("argmin", "logsumexp"), axis=axis, gpu=H100).program
        assert (
            sum(buffer.tensor.extent[1] for buffer in program.buffers if buffer.role == "temporary") < 1 << 29
        )

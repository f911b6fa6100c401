"""What is known at compile time is refused there, in a few lines that name the call and the rule."""

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from warp_cases import compile_error

import numba_tc as tc
from numba_tc import cvt, ldmatrix, mma, pipeline, vector_mem, wmma

WA, WB = (wmma.fragment(role, (16, 16, 16), np.float16) for role in "ab")
WAcc, WTall = (wmma.fragment("accumulator", shape, np.float32) for shape in [(16, 16, 16), (32, 8, 16)])
A, B = (mma.fragment(role, (16, 8, 16), np.float16) for role in "ab")
Acc = mma.fragment("accumulator", (16, 8, 16), np.float32)
BrainB = mma.fragment("b", (16, 8, 16), ml_dtypes.bfloat16)
ByteA, ByteB = (mma.fragment(role, (16, 8, 16), np.int8) for role in "ab")
Sparse = mma.fragment("a", (16, 8, 16), np.float16, sparse=True)
X = np.zeros((32, 32), np.float16)


CASES = {
    # shapes
    "wmma.load_matrix_sync: needs 16×16 elements, got a 8×8 float16 array in shared memory": lambda x, n: (
        wmma.load_matrix_sync(WA, cuda.shared.array((8, 8), np.float16), (0, 0))
    ),
    "needs 16×16 elements with a stride of 16, got a 8×8 float16": lambda x, n: wmma.load_matrix_sync(
        WA, cuda.shared.array((8, 8), np.float16), (0, 0), stride=16
    ),
    "ldmatrix.load: needs 16×16 elements, got a 8×8 float16": lambda x, n: ldmatrix.load(
        A, cuda.shared.array((8, 8), np.float16), (0, 0)
    ),
    "16 element(s) from index 8 leave axis 0, whose size is 16": lambda x, n: ldmatrix.load(
        A, cuda.shared.array((16, 16), np.float16), (8, 0)
    ),
    "wmma.mma_sync: needs three fragments of one shape": lambda x, n: wmma.mma_sync(
        wmma.fill_fragment(WA, 0), wmma.fill_fragment(WB, 0), wmma.fill_fragment(WTall, 0)
    ),
    "mma.load: needs an index of 2 integers": lambda x, n: mma.load(A, x, 0),
    "mma.as_a: needs 2 accumulator(s) of 16×8": lambda x, n: mma.as_a(A, mma.fill(Acc, 0)),
    "index 4 is outside 4 elements": lambda x, n: mma.fill(Acc, 0)[4],
    "vector_mem.load: moves 1 or 2 or 4 or 8 float16 elements at once, got 16": lambda x, n: vector_mem.load(
        x, (0, 0), 16
    ),
    "pipeline.memcpy_async: needs 4, 8 or 16 for nbytes, got 12": lambda x, n: pipeline.memcpy_async(
        cuda.shared.array(8, np.float16), 0, x, (0, 0), 12
    ),
    # dtypes
    "needs float16 × float16 + float32 or float16 × float16 + float16 in the shape": lambda x, n: mma.sync(
        mma.fill(A, 0), mma.fill(BrainB, 0), mma.fill(Acc, 0)
    ),
    "wmma.store_matrix_sync: needs float32 elements": lambda x, n: wmma.store_matrix_sync(
        x, (0, 0), wmma.fill_fragment(WAcc, 0)
    ),
    "mma.load: needs bfloat16 elements": lambda x, n: mma.load(BrainB, x, (0, 0)),
    "astype left in the layout of another dtype": lambda x, n: mma.sync(
        mma.fill(ByteA, 0).astype(np.float16), mma.fill(B, 0), mma.fill(Acc, 0)
    ),
    'needs a wmma.fragment("a", (16, 16, 16), bfloat16), got one that astype left': lambda x, n: (
        wmma.mma_sync(
            wmma.fill_fragment(wmma.fragment("a", (16, 16, 16), np.int8), 0).astype(ml_dtypes.bfloat16),
            wmma.fill_fragment(wmma.fragment("b", (16, 16, 16), ml_dtypes.bfloat16), 0),
            wmma.fill_fragment(WAcc, 0),
        )
    ),
    "has satfinite for integers": lambda x, n: mma.sync(
        mma.fill(A, 0), mma.fill(B, 0), mma.fill(Acc, 0), satfinite=True
    ),
    "store the transpose in a 16×16 int8 array in shared memory and pass transposed=True": lambda x, n: (
        ldmatrix.load(ByteB, cuda.shared.array((16, 16), np.int8), (0, 0))
    ),
    "needs arrays of one dtype": lambda x, n: pipeline.memcpy_async(
        cuda.shared.array(8, np.float32), 0, x, (0, 0), 16
    ),
    "cvt.pack: needs one of float16, bfloat16": lambda x, n: cvt.pack((n, n), np.float32),
    # roles and families
    'in this order, got "b", "a", "accumulator"': lambda x, n: mma.sync(
        mma.fill(B, 0), mma.fill(A, 0), mma.fill(Acc, 0)
    ),
    'stores "accumulator" fragments only': lambda x, n: wmma.store_matrix_sync(
        x, (0, 0), wmma.fill_fragment(WA, 0)
    ),
    "mma.fill: needs a type that mma.fragment made, got the type wmma.fragment": lambda x, n: mma.fill(WA, 0),
    "needs a filled or loaded fragment of mma, got the type": lambda x, n: mma.sync(A, B, Acc),
    "PTX does not define the layout of wmma.fragment": lambda x, n: wmma.fill_fragment(WAcc, 0).position(0),
    "needs metadata for a sparse A": lambda x, n: mma.sync(
        mma.fill(Sparse, 0), mma.fill(B, 0), mma.fill(Acc, 0)
    ),
    'needs layout="row" or "col" for a 2-d float16 array': lambda x, n: wmma.load_matrix_sync(
        WA, x[:, 16:], (0, 0)
    ),
    # alignment
    "needs an address aligned to 32 bytes, got element (0, 8)": lambda x, n: wmma.load_matrix_sync(
        WA, cuda.shared.array((16, 32), np.float16), (0, 8)
    ),
    "needs a stride that is a multiple of 8 float16 elements, got 20": lambda x, n: wmma.load_matrix_sync(
        WA, cuda.shared.array((16, 20), np.float16), (0, 0)
    ),
    "needs a multiple of 16 bytes between rows, got 36": lambda x, n: ldmatrix.load(
        A, cuda.shared.array((16, 18), np.float16), (0, 0)
    ),
    "vector_mem.store: needs an address aligned to 8 bytes": lambda x, n: vector_mem.store(
        cuda.shared.array(8, np.float32), 1, (n, n)
    ),
    # address spaces
    "ldmatrix.x4: needs an array in shared memory, got a 2-d float16 array in global": lambda x, n: (
        ldmatrix.x4(x, (0, 0))
    ),
    "pipeline.memcpy_async: needs an array in shared memory": lambda x, n: pipeline.memcpy_async(
        x, (0, 0), x, (1, 0), 16
    ),
    "vector_mem.load: needs an array in global memory": lambda x, n: vector_mem.load(
        cuda.shared.array(8, np.float32), 0, 4, nc=True
    ),
    # constants
    "mma.fragment: needs three constant integers": lambda x, n: mma.fragment("a", (16, 8, n), np.float16),
    "pipeline.wait_prior: needs a compile-time constant int for pending, got a run-time int64": lambda x, n: (
        pipeline.wait_prior(n)
    ),
    "vector_mem.load: needs a compile-time constant int for count": lambda x, n: vector_mem.load(
        x, (0, 0), n
    ),
    "needs a compile-time constant bool for trans": lambda x, n: ldmatrix.x1(
        cuda.shared.array(8, np.float16), 0, n > 0
    ),
    'needs cache="ca", or "cg" with 16 bytes': lambda x, n: pipeline.memcpy_async(
        cuda.shared.array(8, np.float16), 0, x, (0, 0), 8, cache="cg"
    ),
}


@pytest.mark.parametrize("complaint", CASES)
def test_a_broken_rule_is_named(complaint):
    assert complaint in compile_error(CASES[complaint], X, 1)


def test_a_missing_target_offers_what_it_has():
    def product(x):
        mma.sync(mma.fill(A, 0), mma.fill(B, 0), mma.fill(Acc, 0))

    def store(x):
        ldmatrix.store(cuda.shared.array((16, 16), np.float16), (0, 0), mma.fill(A, 0))

    offer = (
        "exists on sm_80 and later, and the target is sm_75, which multiplies float16 in the shape (16, 8, 8)"
    )
    assert offer in compile_error(product, X, target="sm_75")
    assert "stmatrix.sync.aligned.m8n8.x4.shared.b16 exists on sm_90a and later" in compile_error(store, X)


@pytest.mark.parametrize(
    ("family", "arguments", "complaint"),
    [
        (wmma, ("c", (16, 16, 16), np.float32), 'needs the role "a", "b" or "accumulator"'),
        (wmma, ("a", (16, 8, 16), np.float16), "needs the shape (16, 16, 16), (32, 8, 16) or (8, 32, 16)"),
        (wmma, ("a", (16, 16, 8), np.float32), "needs float16, bfloat16, tfloat32, float64, int8 or uint8"),
        (mma, ("b", (16, 8, 16), tc.tfloat32), "needs the shape (16, 8, 4) or (16, 8, 8)"),
        (mma, ("a", (16, 8, 8), np.float16, True), "needs the shape (16, 8, 16) or (16, 8, 32)"),
    ],
)
def test_a_fragment_that_does_not_exist_offers_those_that_do(family, arguments, complaint):
    with pytest.raises(ValueError) as caught:
        family.fragment(*arguments)
    assert complaint in str(caught.value)

import re
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from warp_cases import product_case, product_of, run, skip_unless_present, small_integers

import numba_tc as tc
from numba_tc import mma
from numba_tc._isa import dtypes, targets
from numba_tc._isa.mma import table

A = mma.fragment("a", (16, 8, 16), np.float16)
B = mma.fragment("b", (16, 8, 16), np.float16)
Acc = mma.fragment("accumulator", (16, 8, 16), np.float32)


def fragment_types(record, sparse=False):
    return [
        mma.fragment(role, record.shape, getattr(record, role), sparse) for role in ("a", "b", "accumulator")
    ]


def prune(rng, matrix):
    fours = matrix.reshape(-1, 4)
    np.put_along_axis(fours, rng.random(fours.shape).argsort()[:, :2], 0, axis=1)


@pytest.mark.parametrize("record", list(table(False)), ids=lambda record: record.name)
def test_dense_product(machine, rng, request, record):
    skip_unless_present(request, record.targets)
    Left, Right, Sum = fragment_types(record)
    satfinite, combine = record.satfinite, record.combine

    @cuda.jit
    def kernel(a, b, c):
        x, y, acc = mma.load(Left, a, (0, 0)), mma.load(Right, b, (0, 0)), mma.load(Sum, c, (0, 0))
        mma.store(c, (0, 0), mma.sync(x, y, acc, satfinite=satfinite, combine=combine))

    a, b, c = product_case(rng, record)
    assert_array_equal(run(machine, kernel, a, np.asfortranarray(b), c), product_of(record, a, b, c))


@pytest.mark.parametrize("record", list(table(True)), ids=lambda record: record.name)
def test_sparse_product_with_first_and_last_selector(machine, rng, request, record):
    skip_unless_present(request, record.targets)
    Left, Right, Sum = fragment_types(record, sparse=True)
    satfinite, last = record.satfinite, record.selector_count - 1

    @cuda.jit
    def kernel(values, metadata, b, c, out):
        x, y, acc = mma.load(Left, values, (0, 0)), mma.load(Right, b, (0, 0)), mma.load(Sum, c, (0, 0))
        e = mma.load_metadata(Left, metadata, (0, 0))
        mma.store(out, (0, 0, 0), mma.sync(x, y, acc, satfinite, metadata=e))
        mma.store(out, (1, 0, 0), mma.sync(x, y, acc, satfinite, metadata=e, selector=last))

    a, b, c = product_case(rng, record)
    prune(rng, a)
    out = run(machine, kernel, *mma.pack_sparse(a), b, c, np.zeros((2, *c.shape), c.dtype))
    assert_array_equal(out, [product_of(record, a, b, c)] * 2)


def test_sparse_product_of_ragged_sizes(machine, rng, request):
    skip_unless_present(request, targets.since("sm_80"))
    Left, Right, Sum = fragment_types(
        table(True).find((16, 8, 32), *[dtypes.float16] * 2, dtypes.float32), True
    )

    @cuda.jit
    def kernel(values, metadata, b, c):
        i, acc = 16 * cuda.blockIdx.x, mma.fill(Sum, 0)
        for k in range(0, b.shape[0], 32):
            e = mma.load_metadata(Left, metadata, (i, k // 16))
            acc = mma.sync(mma.load(Left, values, (i, k // 2)), mma.load(Right, b, (k, 0)), acc, metadata=e)
        mma.store(c, (i, 0), acc)

    a, b = small_integers(rng, (21, 44), dtypes.float16), small_integers(rng, (44, 5), dtypes.float16)
    prune(rng, a)
    assert_array_equal(run(machine, kernel, *mma.pack_sparse(a), b, np.zeros((21, 5), "f4"), blocks=2), a @ b)


@pytest.mark.parametrize("held", [np.asarray, np.asfortranarray, lambda x: x.astype(">f2")])
def test_pack_sparse(held):
    values, metadata = mma.pack_sparse(held(np.array([[0, 1, 0, 2, 0, 0, 3, 0, np.nan]] * 2, np.float16)))
    assert_array_equal(values, [[1, 2, 0, 3, np.nan, 0, 0, 0]] * 2)
    assert (values.dtype, metadata.dtype) == (np.float16, np.uint16)
    assert metadata.tolist() == [[0b0100_0100_1000_1101]] * 2


def test_pack_sparse_refuses_what_it_cannot_hold():
    matrix = np.zeros((3, 16), ml_dtypes.bfloat16)
    matrix[2, 9:12] = 1
    with pytest.raises(ValueError, match=r"matrix\[2, 8:12\]"):
        mma.pack_sparse(matrix)
    with pytest.raises(TypeError, match="got float32"):
        mma.pack_sparse(np.zeros((3, 16), np.float32))


@cuda.jit
def shift(x, row, column, y):
    acc = mma.load(Acc, x[:, 1:], (row, column))
    mma.store(y[1:-1, 2:-2], (-3, 1), acc)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("corner", [(0, 0), (1, 1), (-2, -3), (10, 7), (40, 0), (0, -(2**33))])
def test_load_fills_with_zeros_and_store_clips(machine, rng, order, corner):
    x = np.array(rng.random((20, 13), np.float32), order=order)
    rows, columns = np.indices((16, 8)) + np.reshape(corner, (2, 1, 1))
    inside = (rows >= 0) & (rows < 20) & (columns >= 0) & (columns < 12)
    expected = np.full((12, 10), 7, np.float32)
    expected[1:-1, 3:-2] = np.where(inside, x[:, 1:][rows % 20, columns % 12], 0)[3:13, :5]
    assert_array_equal(run(machine, shift, x, *corner, np.full((12, 10), 7, np.float32, order)), expected)


@cuda.jit
def copy_a(x, column, y):
    mma.store(y, (0, column), mma.load(A, x, (0, column)))


@pytest.mark.parametrize(("width", "column"), [(18, 2), (18, 1), (19, 2)])
def test_load_and_store_need_no_alignment(machine, rng, width, column):
    x = rng.random((16, width)).astype(np.float16)
    y = run(machine, copy_a, x, column, np.zeros_like(x))
    assert_array_equal(y[:, column : column + 16], x[:, column : column + 16])


@pytest.mark.parametrize(
    "Type",
    [A, B, Acc, mma.fragment("a", (16, 8, 8), tc.tfloat32), mma.fragment("b", (8, 8, 32), mma.int4)],
    ids=repr,
)
def test_position_names_each_element(machine, rng, Type):
    @cuda.jit
    def kernel(x, y):
        fragment = mma.load(Type, x, (0, 0))
        for i in range(len(fragment)):
            y[fragment.position(i)] = fragment[i]

    x = small_integers(rng, Type.matrix_shape, Type.dtype)
    assert_array_equal(run(machine, kernel, x, np.zeros_like(x)), x)


def test_fragment_methods(machine, rng):
    @cuda.jit
    def kernel(x, y):
        acc = mma.load(Acc, x, (0, 0))
        mma.store(y, (0, 0, 0), (2 * acc - acc * acc) / 4)
        mma.store(y, (1, 0, 0), acc.map(lambda value, other, limit: min(value, limit) + other, -acc, 1))
        mma.store(y, (2, 0, 0), acc.astype(np.int8).astype(np.float16))
        mma.store(y, (3, 0, 0), Acc.from_registers(acc.registers).replace(3, 99))

    x = 10 * rng.standard_normal((16, 8), np.float32).round(1)
    x += 0.5
    replaced = x.copy()
    replaced[8:, 1::2] = 99
    expected = [(2 * x - x * x) / 4, np.minimum(x, 1) - x, np.trunc(x), replaced]
    np.testing.assert_allclose(run(machine, kernel, x, np.zeros((4, 16, 8), np.float32)), expected, 1e-6)


def test_packed_bytes_become_four_bit_operands(machine, rng):
    Bytes, Nibbles = mma.fragment("a", (8, 8, 16), np.uint8), mma.fragment("a", (8, 8, 32), mma.int4)

    @cuda.jit
    def kernel(packed, y):
        mma.store(y, (0, 0), Nibbles.from_registers(mma.load(Bytes, packed, (0, 0)).registers))

    x = small_integers(rng, (8, 32), dtypes.int4)
    packed = (x[:, ::2] & 15 | x[:, 1::2] << 4).view(np.uint8)
    assert_array_equal(run(machine, kernel, packed, np.zeros_like(x)), x)


def test_the_simulator_refuses_elements_that_need_more_bits():
    @cuda.jit
    def kernel(x):
        mma.load(mma.fragment("a", (8, 8, 32), mma.int4), x, (0, 0))

    with pytest.raises(tc.HazardError, match="fit int4, got 8"):
        tc.simulate(kernel)[1, 32](np.full((8, 32), 8, np.int8))


def test_a_constant_is_rounded_once(machine):
    @cuda.jit
    def kernel(y):
        mma.store(y, (0, 0), mma.fill(A, 1 + 2**-11 + 2**-40))

    assert_array_equal(run(machine, kernel, np.zeros((16, 16), np.float32)), 1 + 2**-10)


def test_accumulators_become_the_next_a(machine, rng, request):
    skip_unless_present(request, targets.since("sm_80"))

    @cuda.jit
    def kernel(a, b, c, out):
        x, zero = mma.load(A, a, (0, 0)), mma.fill(Acc, 0)
        left, right = mma.sync(x, mma.load(B, b, (0, 0)), zero), mma.sync(x, mma.load(B, b, (0, 8)), zero)
        mma.store(out, (0, 0), mma.sync(mma.as_a(A, left, right), mma.load(B, c, (0, 0)), zero))

    a, b, c = (small_integers(rng, (16, columns), dtypes.float16) for columns in (16, 16, 8))
    assert_array_equal(run(machine, kernel, a, b, c, np.zeros((16, 8), "f4")), a.astype("f4") @ b @ c)


def test_tfloat32_is_rounded_not_truncated(machine):
    Type = mma.fragment("a", (16, 8, 8), tc.tfloat32)

    @cuda.jit
    def kernel(x):
        mma.store(x, (0, 0), mma.load(Type, x, (0, 0)))

    assert_array_equal(run(machine, kernel, np.full((16, 8), 1 + 3 * 2**-12, np.float32)), 1 + 2**-10)


def test_a_fragment_type_shows_its_layout():
    lines = str(Acc).splitlines()
    assert lines[0].startswith('mma.fragment("accumulator", (16, 8, 16), float32): 4 elements in 4')
    assert lines[2 + 9].split() == ["9", "T4:2-3", "T5:2-3", "T6:2-3", "T7:2-3"]
    picture = ElementTree.fromstring(B._repr_svg_())
    labels = {
        (text.get("x"), text.get("y")) for text in picture if re.fullmatch(r"T\d+:\S+", text.text or "")
    }
    assert len(labels) == 64

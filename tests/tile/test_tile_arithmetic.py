import functools
import math
import re

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal
from tile_support import bfloat16, integers, run

import numba_tc as tc
from numba_tc import tile

SHAPE = (64, 32)


def choose(x, row, column, limit):
    return x if row + column < limit else -math.inf


@functools.cache
def arithmetic(warps):
    @cuda.jit
    def kernel(matrix, row_vector, column_vector, scale, y):
        x = tile.load(matrix, (0, 0), SHAPE, warps)
        row = tile.load(row_vector, 0, (1, x.shape[1]), x.warps)
        column = tile.load(column_vector, 0, (x.shape[0], 1), x.warps)
        rows, columns = tile.indices(x.shape, x.warps)
        tile.store(y, (0, 0, 0), (x + row) * column - 2 * x)
        tile.store(y, (1, 0, 0), (column - row) / 4 + -x * scale)
        tile.store(y, (2, 0, 0), 100 * rows + columns)
        tile.store(y, (3, 0, 0), x.map(choose, rows, columns, 40))
        tile.store(y, (4, 0, 0), row.map(max, column) + tile.full((1, 1), scale, np.float32, x.warps))
        x += 0.75
        tile.store(y, (5, 0, 0), x.astype(np.int32))
        tile.store(y, (6, 0, 0), x.map(lambda value: value > 0))

    return kernel


@pytest.mark.parametrize(("warps", "dtype"), [((1, 1), np.float32), ((2, 2), np.float16)], ids=str)
def test_broadcasting_maps_and_indices(machine, rng, warps, dtype):
    x, row, column = (integers(rng, shape, dtype) for shape in (SHAPE, SHAPE[1], SHAPE[0]))
    y = run(machine, arithmetic(warps), 32 * math.prod(warps), x, row, column, 0.5, np.zeros((7, *SHAPE)))
    column, (rows, columns) = column[:, None], np.indices(SHAPE)
    expected = [
        (x + row) * column - 2 * x,
        (column - row) / 4 - x / 2,
        100 * rows + columns,
        np.where(rows + columns < 40, x, -np.inf),
        np.maximum(row, column) + 0.5,
        np.trunc(x + 0.75),
        x + 0.75 > 0,
    ]
    assert_array_equal(y, expected)


@functools.cache
def reductions(warps):
    @tc.jit
    def kernel(matrix, y):
        x = tile.load(matrix, (0, 0), SHAPE, warps)
        tile.store(y[0], 0, x.sum(axis=0))
        tile.store(y[1], 0, x.max(0))
        tile.store(y[2], 0, x.min(-2))
        tile.store(y[3], 0, x.sum(axis=1))
        tile.store(y[4], 0, x.max(1))
        tile.store(y[5], 0, x.min(-1))
        tile.store(y[6], 0, x.sum(0).max(1))
        tile.store(y[6], 1, x.max(1).min(0).sum(0))

    return kernel


@pytest.mark.parametrize(
    ("warps", "dtype"),
    [
        ((1, 1), np.float32),
        ((2, 2), np.float32),
        ((4, 1), np.float16),
        ((2, 4), bfloat16),
        ((1, 2), np.int8),
        ((2, 2), np.float64),
    ],
    ids=str,
)
def test_reductions_along_both_axes(machine, rng, warps, dtype):
    wide, expected = rng.integers(-100, 128, SHAPE), np.zeros((7, 64))
    y = run(machine, reductions(warps), 32 * math.prod(warps), wide.astype(dtype), expected)
    expected[:3, :32] = wide.sum(0), wide.max(0), wide.min(0)
    expected[3:6] = wide.sum(1), wide.max(1), wide.min(1)
    expected[6, :2] = wide.sum(0).max(), wide.max(1).min()
    assert_array_equal(y, expected)


def test_nan_wins_a_maximum_and_a_minimum(machine, rng):
    x, y = integers(rng, SHAPE, np.float32), np.zeros((7, 64))
    x[37, 21] = np.nan
    on_turing = y.copy()
    tc.simulate(reductions((2, 2)), "sm_75")[1, 128](x, on_turing)
    for result in run(machine, reductions((2, 2)), 128, x, y), on_turing:
        assert_array_equal(result[1:3, :32], [x.max(0), x.min(0)])
        assert_array_equal(result[4:6], [x.max(1), x.min(1)])


@tc.jit
def softmax_by_teams(x, y):
    matrix = cuda.threadIdx.x // 64
    scores = tile.load(x, (matrix, 0, 0), (16, 32), tile.team((1, 2)))
    weights = (scores - scores.max(axis=1)).map(math.exp)
    tile.store(y, (matrix, 0, 0), weights / weights.sum(axis=1))


def test_teams_reduce_apart(machine, rng):
    x = rng.standard_normal((3, 16, 32), np.float32)
    y = run(machine, softmax_by_teams, 192, x, np.zeros_like(x))
    assert_allclose(y, np.exp(x) / np.exp(x).sum(axis=2, keepdims=True), rtol=1e-5)
    assert ".f64" not in tc.compile(softmax_by_teams, x, x).ptx


@tc.jit
def narrow(x, y):
    value = tile.load(x, (0, 0), (16, 8), 1)
    tile.store(y, (0, 0, 0), value.astype(np.float16))
    tile.store(y, (1, 0, 0), value.astype(bfloat16) * 3)
    tile.store(y, (2, 0, 0), value.astype(np.float16) + value)


def test_narrow_tiles_round_and_mixed_ones_widen(machine, rng):
    x = rng.standard_normal((16, 8), np.float32)
    halves, brains = (x.astype(dtype).astype(np.float32) for dtype in (np.float16, bfloat16))
    y = run(machine, narrow, 32, x, np.zeros((3, 16, 8), np.float32))
    assert_array_equal(y, [halves, (3 * brains).astype(bfloat16).astype(np.float32), halves + x])


@tc.jit
def with_scalars(x, n, z, y):
    value = tile.load(x, (0, 0), (16, 8), 1)
    tile.store(y, (0, 0, 0), value * 1j + (2 - 1j))
    tile.store(y, (1, 0, 0), z * value)
    tile.store(y, (2, 0, 0), (value + z) * 0.1)
    tile.store(y, (3, 0, 0), (value * 1j) * (1 / n))
    tile.store(y, (4, 0, 0), value.map(lambda each, by: each * by, z / n))
    tile.store(y, (5, 0, 0), (value * 1j).map(lambda each, by: each.imag * by, 1 / n))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64, np.complex128])
def test_a_scalar_may_make_a_tile_complex_but_no_wider(machine, rng, dtype):
    x, z = integers(rng, (16, 8), np.float32).astype(dtype), 3 + 2j
    y = run(machine, with_scalars, 32, x, 3, z, np.zeros((6, 16, 8), np.complex128))
    precise, exact = np.result_type(dtype, np.complex64), x.astype(np.complex128)
    expected = [exact * 1j + (2 - 1j), z * exact, (exact + z) / 10, exact * 1j / 3, exact * z / 3, exact / 3]
    assert_allclose(y, expected, rtol=4 * np.finfo(precise).eps)
    assert_array_equal(y, y.astype(precise))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_scalars_compile_to_arithmetic_in_the_precision_of_the_tile(dtype):
    @tc.jit
    def kernel(x, z, y):
        tile.store(y, (0, 0), (tile.load(x, (0, 0), (16, 8), 1) * 1j + z) * 0.1)

    ptx = tc.compile(kernel, np.zeros((16, 8), dtype), 1j, np.zeros((16, 8), np.complex64)).ptx
    assert set(re.findall(r"\b(?:add|sub|mul|fma)(?:\.rn)?\.(f\d+)", ptx)) == {"f32"}


@tc.jit
def integers_with_scalars(x, n, y):
    value = tile.load(x, (0, 0), (16, 8), 1)
    for _ in range(n):
        value = value * n + 1
    tile.store(y, (0, 0, 0), value)
    tile.store(y, (1, 0, 0), value.map(lambda each, by: each * by, 1 / n))
    tile.store(y, (2, 0, 0), value.map(lambda each, by: each * by, 1 / 3))


def test_an_integer_tile_takes_literals_and_variables_alike(machine, rng):
    x, y = rng.integers(-(2**31), 2**31, (16, 8), np.int32), np.zeros((3, 16, 8))
    tc.compile(integers_with_scalars, x, 3, y)  # The loop needs the tile to keep its dtype.
    value = ((x * 3 + 1) * 3 + 1) * 3 + 1
    assert_array_equal(
        run(machine, integers_with_scalars, 32, x, 3, y), [value, value * (1 / 3), value * (1 / 3)]
    )


@tc.jit
def quotients(x, n, y):
    value = tile.load(x, (0, 0), (16, 8), 1)
    tile.store(y, (0, 0, 0), value / n[0])
    tile.store(y, (1, 0, 0), n[0] / value)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_an_integer_tile_divides_by_a_number_that_its_dtype_cannot_hold(machine, rng, dtype):
    x, n = rng.integers(1, 128, (16, 8), dtype), np.array([2**32])
    assert_array_equal(run(machine, quotients, 32, x, n, np.zeros((2, 16, 8))), [x / n, n / x])


@tc.jit
def masked_sums(mask, x, y):
    is_kept, value = tile.load(mask, (0, 0), (32, 8), 2), tile.load(x, (0, 0), (32, 8), 2)
    tile.store(y, (0, 0), is_kept.map(lambda keep, each, fill: each if keep else fill, value, 0.5).sum(0))
    tile.store(y, (1, 0), value.map(lambda each, keep: each if keep else 0, is_kept).sum(0))


@pytest.mark.parametrize("kept_warp", [0, 1])
def test_warps_that_take_different_branches_agree_on_a_mapped_dtype(machine, kept_warp):
    mask, x = np.zeros((2, 16, 8), np.int32), np.ones((32, 8), np.float32)
    mask[kept_warp] = 1
    sums = run(machine, masked_sums, 64, mask.reshape(32, 8), x, np.zeros((2, 8)))
    assert_array_equal(sums, [[24] * 8, [16] * 8])


@tc.jit
def negated(x, y):
    tile.store(y, (0, 0), -tile.load(x, (0, 0), (16, 8), 1))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_negation_flips_the_sign_of_each_part(machine, dtype):
    x = np.resize(np.array([complex(np.inf, 1), complex(2, -np.inf), 4, 0], dtype), (16, 8))
    assert run(machine, negated, 32, x, np.zeros_like(x)).tobytes() == (-x).tobytes()


@tc.jit
def either(x, y):
    value = tile.load(x, (0, 0), (16, 8), 1)
    tile.store(y, (0, 0), value.map(lambda each: each > 0) + value.map(lambda each: each > 1))


def test_masks_add_as_in_numpy(machine, rng):
    x = integers(rng, (16, 8), np.int32)
    assert_array_equal(run(machine, either, 32, x, np.zeros_like(x)), (x > 0) + (x > 1))

import functools

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from tile_support import bfloat16, counting, e4m3, run, window

import numba_tc as tc
from numba_tc import tile, warp

SHAPE = (16, 32)
# Inside, across each edge, at odd places, and far outside.
INDICES = [
    (0, 0),
    (8, 16),
    (1, 3),
    (-3, -8),
    (-1, 5),
    (30, 24),
    (39, 47),
    (40, 0),
    (-99, 0),
    (0, 2**32),
    (-(2**32), 8),
]


@tc.jit
def fetch(x, row, column, y):
    """Through a shared tile, and straight into registers."""
    source, staging = x[:, : x.shape[1] - 3], tile.shared(SHAPE, np.float16)
    tile.copy(staging, source, (row, column))
    tile.store(y, (0, 0, 0), staging)
    tile.store(y, (1, 0, 0), tile.load(source, (row, column), SHAPE, warps=2))


@tc.jit
def put(x, row, column, y):
    staging = tile.shared(SHAPE, np.float16)
    tile.copy(staging, x, (0, 0))
    tile.store(y[0, :-1, :-8], (row, column), staging)
    tile.store(y[1, :-1, :-3], (row, column), staging)
    tile.store(y[2, :-1, :-3], (row, column), tile.load(staging, (0, 0), SHAPE, warps=2))


@pytest.mark.parametrize("width", [48, 51])
@pytest.mark.parametrize("index", INDICES, ids=str)
def test_reads_give_zeros_outside(machine, index, width):
    x = counting((40, width))
    y = run(machine, fetch, 64, x, *index, np.full((2, *SHAPE), np.nan, np.float16))
    assert_array_equal(y, [window(x[:, :-3], index, SHAPE)] * 2)


@pytest.mark.parametrize("width", [48, 51])
@pytest.mark.parametrize("index", INDICES, ids=str)
def test_writes_are_clipped(machine, index, width):
    x, expected = counting(SHAPE), np.zeros((3, 40, width), np.float16)
    y = run(machine, put, 64, x, *index, expected)
    for matrix, cut in zip(expected, (8, 3, 3)):
        matrix[:-1, :-cut] = window(x, (-index[0], -index[1]), (39, width - cut))
    assert_array_equal(y, expected)


@tc.jit
def strided(x, down, across, y):
    staging = tile.shared(SHAPE, np.float16)
    tile.copy(staging, x[::down, ::across], (0, 0))
    tile.store(y[0, ::down, ::across], (0, 0), staging)
    tile.store(y[1, ::down, ::across], (0, 0), tile.load(x[::down, ::across], (0, 0), SHAPE, 2))


@pytest.mark.parametrize(("down", "across"), [(1, 1), (-1, 1), (1, -1), (3, 1), (2, -3)])
def test_any_strides(machine, down, across):
    x, expected = counting((24, 40)), np.zeros((2, 24, 40), np.float16)
    y = run(machine, strided, 64, x, down, across, expected)
    expected[:, ::down, ::across][:, :16, :32] = x[::down, ::across][:16, :32]
    assert_array_equal(y, expected)


@functools.cache
def by_elements(shape, dtype, order):
    @tc.jit
    def kernel(x, y):
        """Reads single elements of what a copy wrote, and writes single elements for a copy to read."""
        tiles = tile.shared(shape, dtype, 2, order)
        tile.copy(tiles[1], x, (0, 0))
        thread = cuda.threadIdx.x + cuda.blockDim.x * cuda.threadIdx.y
        for place in range(thread, shape[0] * shape[1], cuda.blockDim.x * cuda.blockDim.y):
            row, column = divmod(place, shape[1])
            tiles[0][shape[0] - 1 - row, column] = tiles[1].T[column, row]
        tile.sync()
        tile.store(y, (0, 0), tiles[0])

    return kernel


@pytest.mark.parametrize(
    ("shape", "dtype", "order", "array_order"),
    [
        ((8, 24), np.float16, "row", "C"),
        ((16, 16), np.float16, "row", "F"),
        ((96, 8), np.float16, "col", "F"),
        ((8, 256), np.int8, "row", "C"),
        ((16, 8), np.float32, "col", "C"),
        ((8, 6), np.float64, "row", "C"),
        ((8, 8), np.complex128, "row", "C"),
    ],
    ids=str,
)
@pytest.mark.parametrize("threads", [96, (16, 4), 40], ids=str)
def test_every_swizzle_in_a_block_of_any_size(machine, shape, dtype, order, array_order, threads):
    x = np.asarray(counting(shape, dtype), order=array_order)
    assert_array_equal(run(machine, by_elements(shape, dtype, order), threads, x, np.zeros_like(x)), x[::-1])


@functools.cache
def converting(dtype):
    @tc.jit
    def kernel(x, y):
        copied, stored = tile.shared((16, 16), dtype), tile.shared((16, 16), dtype)
        tile.copy(copied, x, (0, 0))
        tile.store(y, (0, 0, 0), copied)
        tile.store(stored, (0, 0), tile.load(x, (0, 0), (16, 16), 1))
        tile.store(y, (1, 0, 0), tile.load(stored, (0, 0), (16, 16), 1))

    return kernel


@pytest.mark.parametrize(("dtype", "limits"), [(bfloat16, None), (e4m3, (-448, 448)), (np.int8, (-128, 127))])
def test_conversions_round_and_saturate(machine, rng, dtype, limits):
    x = (300 * rng.standard_normal((16, 16))).astype(np.float32)
    expected = np.clip(np.rint(x) if dtype is np.int8 else x, *limits) if limits else x
    y = run(machine, converting(dtype), 32, x, np.zeros((2, 16, 16), np.float32))
    assert_array_equal(y, [expected.astype(dtype).astype(np.float32)] * 2)


@functools.cache
def round_trip(dtype, order):
    @tc.jit
    def kernel(x, y):
        staging = tile.shared((48, 48), dtype, order=order)
        tile.copy(staging, x, (0, 0))
        part = tile.load(staging, (8, 16), (32, 24), warps=2)
        row, column = tile.load(staging, (3, 8), (1, 24), 2), tile.load(staging, (0, 5), (32, 1), 2)
        tile.store(staging, (16, 0), part)
        tile.store(staging, (1, 24), row)
        tile.store(staging, (16, 47), column)
        tile.store(y, (0, 0), staging)

    return kernel


@pytest.mark.parametrize("order", ["row", "col"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_registers_from_and_to_parts_of_a_shared_tile(machine, dtype, order):
    x = counting((48, 48), dtype)
    expected = x.copy()
    expected[16:, :24], expected[1, 24:], expected[16:, 47] = x[8:40, 16:40], x[3, 8:32], x[:32, 5]
    y = np.zeros_like(x)
    assert_array_equal(run(machine, round_trip(dtype, order), 64, x, y), expected)
    tc.simulate(round_trip(dtype, order), "sm_75")[1, 64](x, y)
    assert_array_equal(y, expected)


@tc.jit
def two_teams(x, y):
    tiles = tile.shared((32, 64), np.float16, stages=2)
    team, mine = tile.team(2), warp.index() // 2
    for turn in range(1 + mine):  # so a barrier for the whole block would never be passed
        tile.copy(tiles[mine], x, (mine, turn, 1), warps=team)
    tile.store(y, (mine, 0, 0), tiles[mine], warps=team)


def test_teams_copy_by_themselves(machine):
    x = counting((2, 32, 64))
    y = run(machine, two_teams, 128, x, np.zeros_like(x))
    assert_array_equal(y, [window(x[team], (team, 1), (32, 64)) for team in range(2)])


@pytest.mark.parametrize("width", [16, 32, 64, 128])
def test_copies_and_ldmatrix_meet_no_bank_conflict(width):
    @tc.jit
    def kernel(x, y):
        staging = tile.shared((32, width), np.float16)
        tile.copy(staging, x, (0, 0), warps=1)
        tile.store(staging, (0, 0), tile.load(staging, (0, 0), (32, width), 1))
        tile.store(y, (0, 0), staging, warps=1)

    x = counting((32, min(width, 64)))
    lines = tc.simulate(kernel, bank_conflicts=True)[1, 32](x, np.zeros_like(x))
    assert [line.conflicts for line in lines.values()] == [0, 0, 0]

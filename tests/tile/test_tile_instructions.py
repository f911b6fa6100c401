"""Tiles and single instructions in one kernel."""

import functools

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from tile_support import counting, integers, product, run

import numba_tc as tc
from numba_tc import ldmatrix, mma, ptx, tile, warp, wgmma

A = mma.fragment("a", (16, 8, 16), np.float16)
B = mma.fragment("b", (16, 8, 16), np.float16)
Wide = wgmma.fragment("accumulator", (64, 16, 16), np.float32)
WideA = wgmma.fragment("a", (64, 16, 16), np.float16)


@functools.cache
def with_ldmatrix(order):
    @cuda.jit
    def kernel(x, y):
        shared = tile.shared((32, 64), np.float16, order=order)
        tile.copy(shared, x, (0, 0))
        acc = tile.full((16, 24), 1, np.float32, warps=1)
        a = ldmatrix.load(A, shared, (16, 32))
        acc = acc.with_fragment(0, 0, mma.sync(a, ldmatrix.load(B, shared, (8, 56)), acc.fragment(0, 0)))
        b = ldmatrix.load(B, shared, (24, 16), transposed=True)
        acc = acc.with_fragment(0, 2, mma.sync(a, b, acc.fragment(0, 2)))
        acc = tile.mma_sync(shared.fragments(A, (0, 0)), shared.fragments(B, (16, 8), 3, 16), acc)
        tile.store(y, (0, 0), acc)

    return kernel


@pytest.mark.parametrize("order", ["row", "col"])
def test_fragments_from_a_shared_tile(machine, rng, order):
    x = integers(rng, (32, 64))
    expected = 1 + product(x[:16, :16], x[16:, np.r_[8:16, 24:32, 40:48]])
    expected[:, :8] += product(x[16:, 32:48], x[8:24, 56:])
    expected[:, 16:] += product(x[16:, 32:48], x[24:, 16:32].T)
    assert_array_equal(run(machine, with_ldmatrix(order), 32, x, np.zeros((16, 24), np.float32)), expected)


@cuda.jit
def bare_rows(x, y):
    shared, lane = tile.shared((16, 64), np.float16), warp.lane()
    tile.copy(shared, x, (0, 0))
    fragment, pair = ldmatrix.load(A, shared, (0, 16)), ldmatrix.x2(shared, (lane, 8))
    tile.sync()
    ldmatrix.store(shared, (0, 48), fragment, transposed=True)
    ldmatrix.stmatrix(shared, (lane, 32), pair)
    tile.sync()
    tile.store(y, (0, 0), shared)


def test_stmatrix_and_bare_rows_follow_the_swizzle(machine):
    x = counting((16, 64))
    expected = x.copy()
    expected[:, 48:], expected[:, 32:40] = x[:, 16:32].T, x[:, 8:16]
    assert_array_equal(run(machine, bare_rows, 32, x, np.zeros_like(x)), expected)


@cuda.jit
def with_wgmma(x, y):
    shared = tile.shared((64, 64), np.float16)
    tile.copy(shared, x, (0, 0))
    a, acc = wgmma.fence(ldmatrix.load(WideA, shared, (0, 48)), wgmma.fill(Wide, 0))
    b = wgmma.descriptor(shared.T, (32, 8), role="b")
    acc = wgmma.mma_async(a, b, wgmma.mma_async(wgmma.descriptor(shared, (0, 16), role="a"), b, acc))
    wgmma.commit()
    mma.store(y, (0, 0), wgmma.wait(acc))


def test_descriptors_from_a_shared_tile(machine, rng):
    x = integers(rng, (64, 64))
    y = run(machine, with_wgmma, 128, x, np.zeros((64, 16), np.float32))
    assert_array_equal(y, product(x[:, 16:32] + x[:, 48:], x[8:24, 32:48].T))


WORD = ptx.source(np.int32)
larger = ptx.instruction(
    "max.s32 $d, $a, $b;", {"d": ptx.result(np.int32), "a": WORD, "b": WORD}, simulate=np.maximum
)


@tc.jit
def mapped(x, y):
    tile.store(y, (0, 0), tile.load(x, (0, 0), (16, 8), 1).map(larger, 2))


def test_map_takes_an_instruction(machine, rng):
    x = integers(rng, (16, 8), np.int32)
    assert_array_equal(run(machine, mapped, 32, x, np.zeros_like(x)), np.maximum(x, 2))

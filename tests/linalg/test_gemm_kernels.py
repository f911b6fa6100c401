"""The kernels on the ordinary cores, at sizes that fill their tiles and groups."""

import numpy as np
import pytest
from gemm_support import Bench, assert_equal, bfloat16, small_integers, wide

import numba_tc as tc
from numba_tc._runtime.gpu import simulating


def configs_of(kernel, bench, *args, **keywords):
    return [choice.config for choice in bench.plan(*args, **keywords).candidates if choice.kernel == kernel]


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "form"),
    [
        (np.float32, 4, 4, 4, "plain"),
        (np.float64, 3, 3, 3, "b transposed"),
        (np.float64, 8, 8, 8, "a shared"),
        (np.complex64, 6, 10, 5, "a transposed"),
        (np.int8, 12, 7, 16, "b shared"),
        (np.float16, 16, 16, 16, "plain"),
        (np.float16, 21, 13, 19, "a transposed"),
        (bfloat16, 10, 50, 50, "b shared"),
    ],
)
def test_tiny_products_in_several_groups(bench, rng, dtype, m, n, k, form):
    def operands(count):
        a, b = small_integers(rng, (count, m, k), dtype), small_integers(rng, (count, k, n), dtype)
        a, b = (x.mT.copy().mT if form == f"{name} transposed" else x for name, x in (("a", a), ("b", b)))
        return tuple(x[0] if form == f"{name} shared" else x for name, x in (("a", a), ("b", b)))

    bias = small_integers(rng, n, dtype)
    for config in configs_of("tiny", bench, *operands(16), c=bias):
        a, b = operands(10_001 if bench.is_gpu else config.group * (2 if "b shared" in form else 1) + 1)
        assert_equal(bench.gemm(a, b, c=bias, config=config), wide(a) @ wide(b) + wide(bias), config)


def test_a_tiny_block_takes_several_groups_in_turn(rng):
    a, b = small_integers(rng, (8, 8), np.float64), small_integers(rng, (1100, 8, 8), np.float64)
    with simulating(multiprocessors=1):
        planned = tc.linalg.plan(a, b, config="tiny")
        assert 2 * planned.program.launches[0].grid[0] * planned.config.group < len(b)
        assert_equal(Bench(is_gpu=False).gemm(a, b, config="tiny"), a @ b)


@pytest.mark.parametrize("order", ["C", "F"])
def test_every_team_of_the_vector_kernel(bench, rng, order):
    m, k = (1000, 5000) if bench.is_gpu else (16, 24)
    a, b = (
        np.asarray(small_integers(rng, (m, k), np.float16), order=order),
        small_integers(rng, (k, 2), np.float16),
    )
    for config in {config.team: config for config in configs_of("vector", bench, a, b)}.values():
        assert_equal(bench.gemm(a, b, config=config), wide(a) @ wide(b), config)


def test_every_tile_of_the_cores_kernel(bench, rng):
    m, n, k = (300, 270, 333) if bench.is_gpu else (70, 75, 9)
    a, b = small_integers(rng, (k, m), np.float32).T, small_integers(rng, (n, k), np.float32).T
    for config in {config.tile: config for config in configs_of("cores", bench, a, b)}.values():
        assert_equal(bench.gemm(a, b, config=config), a @ b, config)


def test_the_cores_kernel_adds_up_several_chains(bench, rng):
    a, b = small_integers(rng, (5, 270), np.float32), small_integers(rng, (270, 6), np.float32)
    config = min(configs_of("cores", bench, a, b), key=lambda config: (config.parts, config.tile))
    assert_equal(bench.gemm(a, b, config=config), a @ b)

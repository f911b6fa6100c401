"""Random calls against NumPy. NUMBA_TC_EXAMPLES sets their number, and NUMBA_TC_SEED gives other ones."""

import os
from random import Random

import numpy as np
import pytest
from gemm_support import DTYPES, REDUCTIONS, assert_equal, owner_of, small_integers, wide
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import numba_tc as tc

EXAMPLES, SEED = int(os.environ.get("NUMBA_TC_EXAMPLES", 32)), int(os.environ.get("NUMBA_TC_SEED", 0))
SHARDS = 16
GUARD = 3


def laid_out(random, shape, dtype, may_broadcast=True):
    """Random values with random strides, in the middle of a larger array."""
    style = random.choice(["dense", "dense", "permuted", "padded", "any"])
    order = list(range(len(shape)))
    if style != "dense":
        order = (
            random.sample(order, len(order))
            if style == "any"
            else order[:-2] + order[-2:][:: random.choice([1, -1])]
        )
    steps = [random.choice([1, -1, 2, 0 if may_broadcast else 1]) if style == "any" else 1 for _ in shape]
    margins = [
        random.choice([0, 1, 8]) if style in ("padded", "any") and axis >= len(shape) - 2 else 0
        for axis in order
    ]
    sizes = [shape[axis] * max(abs(step), 1) + margin for axis, step, margin in zip(order, steps, margins)]
    before = 16 + random.choice([0, 0, 0, 1, 2])
    memory = np.full(before + int(np.prod(sizes)) + 16, GUARD, dtype)
    view = memory[before:-16].reshape(sizes)
    view = view[(*(slice(margin, None) for margin in margins), ...)]
    view = view[(*(slice(None, None, step) if step else slice(1) for step in steps), ...)]
    view[...] = small_integers(np.random.default_rng(random.getrandbits(32)), view.shape, dtype)
    view = view.transpose(np.argsort(order))
    return view if view.shape == shape else np.broadcast_to(view, shape)


def broadcastable(random, shape):
    return tuple(size if random.random() < 0.7 else 1 for size in shape[random.choice([0, 0, 1, 2]) :])


def random_call(random, is_gpu):
    """The arguments of a call, and its exact result."""
    sizes = [1, 2, 3, 4, 8, 16, 17, 24, 33, 40] + ([64, 65, 128, 136, 200, 256, 257, 520] if is_gpu else [])
    m, n, k = (random.choice(sizes) if random.random() < 0.98 else 0 for _ in range(3))
    batch = random.choice(
        [(), (), (), (3,), (2, 3), (2, 1, 2)] + ([(37,), (5, 7)] if max(m, n, k) < 18 else [])
    )
    a_dtype = random.choice(DTYPES)
    b_dtype = a_dtype if random.random() < 0.8 else random.choice(DTYPES)
    a = laid_out(random, (*broadcastable(random, batch), m, k) if random.random() < 0.95 else (k,), a_dtype)
    b = laid_out(random, (*broadcastable(random, batch), k, n) if random.random() < 0.95 else (k,), b_dtype)
    keywords, left = {}, wide(a)
    if random.random() < 0.2:
        shift = abs(laid_out(random, broadcastable(random, a.shape), np.int16))
        keywords["prologue_a"], left = (lambda x, y: x + y, np.asarray(shift)), left + shift
    exact = left @ wide(b)
    if random.random() < 0.4:
        c = laid_out(
            random, broadcastable(random, exact.shape), random.choice([np.float16, np.float32, np.int32])
        )
        keywords |= {"alpha": random.choice([1, -2]), "beta": random.choice([1, 0, 3]), "c": c}
        exact = keywords["alpha"] * exact + keywords["beta"] * wide(c)
    if random.random() < 0.3 and min(a.ndim, b.ndim) > 1:
        extra = laid_out(random, broadcastable(random, exact.shape), random.choice([np.float16, np.bool_]))
        keywords["epilogue"] = lambda x, y, row, column: x * y + row - 2 * column, extra, tc.ROW, tc.COLUMN
        exact = exact * wide(extra) + np.arange(m)[:, None] - 2 * np.arange(n)
    return a, b, keywords, np.asarray(exact)


def check_product(bench, random):
    a, b, keywords, exact = random_call(random, bench.is_gpu)
    if random.random() < 0.6:
        stored = (
            [np.complex64, np.complex128] if np.iscomplexobj(exact) else [np.float16, np.float32, np.int32]
        )
        keywords["out"] = laid_out(random, exact.shape, random.choice(stored), may_broadcast=False)
    candidates = bench.plan(a, b, **keywords).candidates
    kernel = random.choice(sorted({choice.kernel for choice in candidates}) or [None])
    config = random.choice([choice.config for choice in candidates if choice.kernel == kernel] or [None])
    config = config if len(bench.plan(a, b, **keywords).problems) == 1 else None
    out = keywords.get("out")
    assert_equal(np.asarray(bench.gemm(a, b, config=config, **keywords)), exact, config)
    if out is not None:
        out[...] = GUARD
        assert (owner_of(out) == GUARD).all(), f"{config} wrote outside out"


def check_reduction(bench, random):
    a, b, keywords, exact = random_call(random, bench.is_gpu)
    axis, op = random.choice([-1, -2]), "sum" if np.iscomplexobj(exact) else random.choice(list(REDUCTIONS))
    if min(a.ndim, b.ndim) > 1 and exact.size:
        planned = bench.plan(a, b, op, axis=axis, **keywords)
        config = (
            random.choice(bench.paths(a, b, op, axis=axis, **keywords))
            if len(planned.problems) == 1
            else None
        )
        got = bench.reduce(a, b, op, axis=axis, config=config, **keywords)
        np.testing.assert_allclose(
            got, REDUCTIONS[op](exact, axis=axis), rtol=1e-6, atol=1e-6, err_msg=str(config)
        )


@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_calls(bench, shard):
    @seed(SEED * SHARDS + shard)
    @settings(
        max_examples=EXAMPLES // SHARDS,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32))
    def check(number):
        random = Random(f"{SEED} {shard} {number}")
        (check_reduction if random.random() < 0.25 else check_product)(bench, random)

    check()

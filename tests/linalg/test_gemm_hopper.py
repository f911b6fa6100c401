"""The Hopper kernel's special paths. Each test searches the candidates for a design that takes its path."""

import contextlib
import dataclasses
import math

import numpy as np
import pytest
from gemm_spread import Call, guarded
from gemm_support import H100, Bench, assert_equal, e4m3, ones, small_integers, wide

import numba_tc as tc
from numba_tc._runtime.gpu import simulating
from numba_tc._runtime.program import Program
from numba_tc.linalg.plans.hopper import Hopper


@pytest.fixture
def simulator():
    """So few multiprocessors that a block takes several tiles."""
    with simulating(multiprocessors=2):
        yield Bench(is_gpu=False)


def watched(config, designs):
    class Watched(Hopper):
        def build(self, design):
            designs.append(design)
            return super().build(design)

    return Watched(**vars(config))


def design_of(config, planned):
    designs = []
    watched(config, designs).record(planned.problems[0], planned.program.gpu, Program(planned.program.gpu))
    return designs[0]


def hoppers(planned):
    """The smallest first, whatever the cost model says."""
    configs = [choice.config for choice in planned.candidates if isinstance(choice.config, Hopper)]
    return sorted(configs, key=lambda config: (math.prod(config.tile), dataclasses.astuple(config)))


def check(bench, is_wanted, expected, a, b, **keywords):
    """Run the first candidate that `is_wanted(config, design)`. Return the most jobs that a block had."""
    planned = bench.plan(a, b, **keywords)
    config = next(each for each in hoppers(planned) if is_wanted(each, design_of(each, planned)))
    Call("", (a, b), keywords, expected).check(bench, config)
    jobs, _, _ = design_of(config, planned).schedule.division(planned.problems[0], config.parts)
    return math.ceil(jobs / planned.program.gpu.multiprocessors)


def factors(rng, m, n, k, dtype=np.float16):
    a, b = guarded(rng, (m, k), dtype, False), guarded(rng, (k, n), dtype, False)
    return a, b, wide(a) @ wide(b)


def deferring(uses_tma, has_shape=lambda output: True):
    def is_wanted(config, design):
        route, is_whole = design.output.route, config.parts == 1 and not config.swapped
        return is_whole and route.deferred and route.uses_tma == uses_tma and has_shape(design.output)

    return is_wanted


def with_sign(x):
    return x, x > 0


@pytest.mark.parametrize("k", [8, 200], ids=["one step", "four steps"])
def test_tma_stores_a_tile_during_the_next_product(bench, rng, k):
    m, n = (3000, 2896) if bench.is_gpu else (264, 144)
    (a, b, product), out = factors(rng, m, n, k), guarded(rng, (m, n), np.float32, False)
    ends_within_a_round = deferring(True, lambda output: output.strips % output.route.buffers)
    assert check(bench, ends_within_a_round, (product,), a, b, out=out) > 1


@pytest.mark.parametrize("k", [8, 200], ids=["one step", "four steps"])
def test_threads_store_a_tile_in_cuts_during_the_next_product(bench, rng, k):
    m, n = (2000, 1501) if bench.is_gpu else (70, 131)
    (a, b, product), out = factors(rng, m, n, k), guarded(rng, (m, n), np.float16, False, is_aligned=False)
    in_cuts = deferring(False, lambda output: output.route.cuts > 1)
    assert check(bench, in_cuts, (product,), a, b, out=out) > 1


@pytest.mark.parametrize("dtype", [np.int8, np.float64, np.complex64])
def test_several_results_wait_together(simulator, rng, dtype):
    a, b, product = factors(rng, 70, 67, 70)
    outs = tuple(guarded(rng, (70, 67), each, False)[::-1, ::-1] for each in (dtype, np.bool_))
    expected = with_sign(np.clip(product, -128, 127) if dtype is np.int8 else product)
    assert check(simulator, deferring(False), expected, a, b, epilogue=with_sign, out=outs) > 1


def test_a_store_that_waits_may_overwrite_c(simulator, rng):
    (a, b, product), c = factors(rng, 70, 67, 70), guarded(rng, (70, 67), np.float32, False, is_aligned=False)
    assert check(simulator, deferring(False), (product + c,), a, b, c=c, out=c) > 1


@pytest.mark.parametrize(
    ("width", "dtype"), [(144, np.float16), (176, np.float16), (176, np.int8), (208, np.float16)]
)
def test_strips_may_overlap_each_other_and_a_neighbours(bench, rng, width, dtype):
    """The last tile of a row moves back, so that one of its strips starts in the tile before."""
    m, n = (3000, 16 * width + 48) if bench.is_gpu else (264, width + 48)
    a, b = guarded(rng, (m, 70), np.float16, False), guarded(rng, (n, 70), np.float16, False).T
    out = guarded(rng, (m, n), dtype, False)

    def is_wanted(config, design):
        return config == Hopper((128, width)) and design.output.lefts[-1] % 64

    product = wide(a) @ wide(b)
    expected = np.clip(product, -128, 127) if dtype is np.int8 else product
    assert check(bench, is_wanted, (expected,), a, b, out=out) > 1


@pytest.mark.parametrize("is_in_place", [False, True])
def test_strips_overlap_unless_they_would_read_what_they_stored(bench, rng, is_in_place):
    a, b, product = factors(rng, 136, 352, 70)
    c, out = (guarded(rng, (136, 352), np.float16, False) for _ in range(2))
    b = np.asfortranarray(b)

    def is_wanted(config, design):
        return config == Hopper((128, 176)) and design.output.strips_may_overlap != is_in_place

    check(bench, is_wanted, (product + c,), a, b, c=c, out=c if is_in_place else out)


@pytest.mark.parametrize("narrow", [np.bool_, np.float16])
def test_every_strip_of_a_complex_tile_starts_where_tma_can_store_each_result(narrow):
    a, b = ones(1024, 1024, dtype=np.complex64), ones(1024, 1152, dtype=np.complex64)
    epilogue, out_dtype = lambda x: (x.real, x.real > 0), (np.float32, narrow)
    planned = tc.linalg.plan(a, b, epilogue=epilogue, out_dtype=out_dtype, precision="tf32", gpu=H100)
    for choice in (each for each in planned.candidates if each.kernel == "split"):
        config, designs = choice.config.inner, []
        dataclasses.replace(choice.config, inner=watched(config, designs)).record(
            planned.problems[0], H100, Program(H100)
        )
        output = designs[0].output
        starts = (*output.lefts, output.warp_shape[1])
        assert all(start * dtype.nbytes % 16 == 0 for start in starts for dtype in output.stored), config


def vectors_and_indices(x, of_row, of_column, row, column):
    return x + of_row + 2 * of_column + row - 3 * column


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_a_swapped_product_keeps_rows_and_columns_apart(bench, rng, dtype):
    m, n = (1001, 1208) if bench.is_gpu else (37, 72)
    (a, b, product), out = factors(rng, m, n, 70), guarded(rng, (m, n), dtype, False)
    vectors = small_integers(rng, (m, 1), np.float32), small_integers(rng, n, np.float16)

    def is_wanted(config, design):
        return config.swapped and design.output.route.uses_tma and design.output.route.order == "col"

    expected = (vectors_and_indices(product, *vectors, *np.indices((m, n))),)
    epilogue = vectors_and_indices, *vectors, tc.ROW, tc.COLUMN
    assert check(bench, is_wanted, expected, a, b, epilogue=epilogue, out=out) > 1


@pytest.mark.parametrize(
    ("n", "keywords"), [(520, {"c": ones(520, 520)}), (520, {"op": "sum"}), (519, {})], ids=["c", "op", "odd"]
)
def test_what_cannot_move_by_columns_is_not_swapped(n, keywords):
    configs = hoppers(tc.linalg.plan(ones(520, 64), ones(64, n), gpu=H100, **keywords))
    assert configs and not any(config.swapped for config in configs)


def test_columns_that_are_only_loaded_do_not_count(bench, rng):
    m, n = (700, 1000) if bench.is_gpu else (40, 200)
    (a, b, product), out = factors(rng, m, n, 70), guarded(rng, (m, n), np.float32, False)

    def is_wanted(config, design):
        return design.loaded_columns > config.tile[1] > 64

    check(bench, is_wanted, (product,), a, b, out=out)


def test_blocks_outside_the_result_load_but_do_not_store(bench, rng):
    a, b, product = factors(rng, 136, 136, 70)
    c, out = (guarded(rng, (136, 136), np.float32, False) for _ in range(2))

    def has_three_tiles_each_way(config, design):
        return config == Hopper((64, 64), consumers=1, cluster=(2, 2))

    with contextlib.nullcontext() if bench.is_gpu else simulating(multiprocessors=4):
        check(bench, has_three_tiles_each_way, (product + c,), a, b, c=c, out=out)


def test_no_tile_moves_back_over_a_c_that_is_being_overwritten(simulator, rng):
    (a, b, product), c = factors(rng, 136, 136, 70), guarded(rng, (136, 136), np.float32, False)
    expected = product + c
    with simulating(multiprocessors=4):
        simulator.gemm(a, b, c=c, out=c, config=Hopper((64, 64), consumers=1, cluster=(2, 2)))
    assert_equal(c, expected)


def scaled(x, by):
    return x * by


@pytest.mark.parametrize(
    ("dtype", "tile", "cluster", "extra"),
    [
        (np.float64, (128, 64), (1, 1), None),
        (np.float64, (128, 64), (1, 1), "c"),
        (np.float64, (128, 128), (2, 1), None),
        (np.float64, (128, 64), (1, 1), "epilogue"),
        (np.complex128, (128, 32), (1, 1), None),
        (np.float16, (128, 256), (2, 1), "c"),
    ],
    ids=str,
)
def test_a_streamed_product_has_the_bits_of_a_whole_one(bench, rng, dtype, tile, cluster, extra):
    """In the simulator three clusters share five jobs: one, two or three each."""
    (m, n), k = (side * count for side, count in zip(tile, cluster)), 3 * 128 // np.dtype(dtype).itemsize - 3
    k = 259 if dtype is np.complex128 else k  # which has stream-K only with a long K
    m, n, k = (15 * m - 8, 14 * n, 1000) if bench.is_gpu else (m - 8, 5 * n, k)
    a, b, c = (rng.standard_normal(shape).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
    keywords = {None: {}, "c": {"c": c}, "epilogue": {"epilogue": (scaled, c[0])}}[extra]
    with contextlib.nullcontext() if bench.is_gpu else simulating(multiprocessors=3 * math.prod(cluster)):
        whole, streamed = (
            bench.gemm(a, b, config=Hopper(tile, cluster=cluster, stream_k=stream_k), **keywords)
            for stream_k in (False, True)
        )
    assert_equal(streamed, whole)
    expected = (wide(a) @ wide(b) + (c if extra == "c" else 0)) * (c[0] if extra == "epilogue" else 1)
    np.testing.assert_allclose(streamed, expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(("multiprocessors", "batch", "k"), [(2, 7, 16), (5, 6, 32), (4, 7, 48)])
def test_stretches_may_be_empty_or_end_with_a_job(rng, multiprocessors, batch, k):
    a, b = small_integers(rng, (batch, 72, k), np.float64), small_integers(rng, (batch, k, 40), np.float64)
    with simulating(multiprocessors=multiprocessors):
        assert_equal(tc.gemm(a, b, config=Hopper((128, 64), stream_k=True)), a @ b)


@pytest.mark.parametrize(
    ("m", "n", "parts"), [(16, 24, 3), (16, 24, 17), (16, 24, 33), (16, 24, 66), (128, 64, 5), (128, 64, 22)]
)
def test_every_part_of_a_split_product_counts_once(rng, m, n, parts):
    a, b = small_integers(rng, (m, 64 * parts), np.float16), small_integers(rng, (64 * parts, n), np.float16)
    with simulating(multiprocessors=parts):
        config = Hopper((128, 64), parts=parts) if m == 128 else Hopper((64, 32), consumers=1, parts=parts)
        result = tc.gemm(a, b, out_dtype=np.float32, config=config)
    assert_equal(result, wide(a) @ wide(b))


def test_a_portion_with_too_few_jobs_is_not_streamed():
    config, a = Hopper((128, 128), stream_k=True), ones(2048, 2048, dtype=np.float64)
    for factor, stream_k in ((a, True), (a[:128], False)):
        assert design_of(config, tc.linalg.plan(factor, a, gpu=H100)).schedule.stream_k == stream_k


@pytest.mark.parametrize(
    ("dtype", "side", "k", "blocks"),
    [
        (np.float64, 8192, 4096, 4096),
        (np.float64, 8192, 512, 132),
        (np.float64, 4096, 4096, 132),
        (e4m3, 16384, 8192, 16384),
        (e4m3, 8192, 8192, 132),
    ],
)
def test_many_long_jobs_each_get_a_block(dtype, side, k, blocks):
    a = np.empty((side, k), dtype)
    assert tc.linalg.plan(a, a.T, gpu=H100, config=Hopper((128, 128))).program.launches[0].grid[0] == blocks


@pytest.mark.parametrize(("m", "n", "k"), [(5248, 5248, 5760), (5888, 6144, 4992), (6144, 6144, 6144)])
def test_float64_factors_far_beyond_l2_keep_the_largest_tile(m, n, k):
    plan = tc.linalg.plan(np.empty((m, k)), np.empty((k, n)), gpu=H100)
    assert plan.candidates[0].config.tile == (128, 128)


@pytest.mark.gpu
def test_no_stage_is_refilled_while_loads_from_it_are_held_up(rng):
    """They queue behind the stores of a warp that hands its sums over."""
    a, b = (small_integers(rng, (4096, 4096), np.float64) for _ in range(2))
    x, y, expected = tc.to_device(a), tc.to_device(b), a @ b
    for _ in range(5):
        assert_equal(tc.gemm(x, y, config=Hopper((128, 128), stream_k=True)).copy_to_host(), expected)


@pytest.mark.parametrize("orders", ["CC", "FF", "CF"])
def test_complex128_is_multiplied_where_it_lies(orders):
    a, b = (np.empty((1001, 1001), np.complex128, order) for order in orders)
    kernels = [step.kernel.__name__ for step in tc.linalg.plan(a, b, gpu=H100).program.launches]
    assert [name for name in kernels if name != "clear"] == ["hopper"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("orders", ["CC", "FF"])
def test_a_tile_of_eight_columns_in_float64(bench, rng, dtype, orders):
    a, b = (
        np.asarray(small_integers(rng, shape, dtype), order=order)
        for shape, order in zip([(72, 260), (260, 20)], orders)
    )
    assert_equal(bench.gemm(a, b, config=Hopper((64, 8), consumers=1)), wide(a) @ wide(b))


def widening(bench, a, b, splits=False):
    planned = bench.plan(a, b)
    config = next(each for each in hoppers(planned) if (each.parts > 1) == splits)
    assert [dtype.name for dtype in design_of(config, planned).dtypes] == ["float32", "float32", "float64"]
    return config


@pytest.mark.parametrize("orders", ["CC", "FF"])
def test_float32_is_summed_in_float64_and_rounded_once(bench, rng, orders):
    a, b = (
        np.asarray(rng.integers(-(2**23), 2**23, shape), np.float32, order)
        for shape, order in zip([(24, 72), (72, 20)], orders)
    )
    a[1] *= np.float32(2.0**-149)  # subnormal
    a[2, 5], a[3, 70], b[5, 4], b[0, 9] = np.inf, np.nan, 0, -np.inf
    with np.errstate(invalid="ignore"):
        exact = (wide(a)[:, :, None] * wide(b)).sum(axis=1)
    assert_equal(bench.gemm(a, b, config=widening(bench, a, b)), exact)


def test_float32_beside_float16_is_widened_in_parts(simulator, rng):
    a, b = small_integers(rng, (20, 100), np.float16), rng.integers(0, 2**14, (100, 16)).astype(np.float32)
    assert_equal(simulator.gemm(a, b, config=widening(simulator, a, b, splits=True)), wide(a) @ wide(b))


@pytest.mark.parametrize(
    ("name", "precision", "widens"),
    [
        ("NVIDIA H100 80GB HBM3", "full", True),
        ("NVIDIA GH200 480GB", "full", True),
        ("NVIDIA H100 80GB HBM3", "ieee", False),
        ("NVIDIA H800 PCIe", "full", False),
        ("NVIDIA H20-3e", "full", False),
    ],
)
def test_float32_is_widened_only_where_that_is_fast_and_allowed(name, precision, widens):
    a, gpu = ones(64, 64, dtype=np.float32), dataclasses.replace(H100, name=name)
    assert bool(hoppers(tc.linalg.plan(a, a, precision=precision, gpu=gpu))) == widens


@pytest.mark.parametrize(("k", "blocks"), [(40, 1), (100, 2), (190, 1)])
def test_a_reduction_keeps_its_tile_of_a_until_the_next_row(bench, rng, k, blocks):
    m, n = (70000, 3000) if bench.is_gpu else (520 * blocks, 1000 if k < 64 else 500)
    a, b = small_integers(rng, (m, k), np.float16), small_integers(rng, (k, n), np.float16)

    def is_wanted(config, design):
        is_kept = design.stages % math.ceil(k / 64) == 0 and design.stages < 8
        return is_kept and config == Hopper((256, 128), cluster=(blocks, 1))

    assert check(bench, is_wanted, (wide(a) @ wide(b).sum(1),), a, b, op=("sum",)) > 1

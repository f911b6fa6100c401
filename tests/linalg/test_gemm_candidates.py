"""The configurations of the tensor-core kernels that the cost model seldom picks, and their limits."""

import dataclasses
import itertools

import numpy as np
import pytest
from gemm_spread import FACTORS, FORMS, SPLIT_FACTORS, draw, draw_for
from gemm_support import H100, Bench, assert_equal, ones, small_integers, wide
from numpy.lib.stride_tricks import as_strided

import numba_tc as tc
from numba_tc._runtime.gpu import simulating
from numba_tc._runtime.program import Program
from numba_tc.linalg.kernels import mma
from numba_tc.linalg.plans import hopper
from numba_tc.linalg.plans.hopper import Hopper
from numba_tc.linalg.plans.mma import _TILES, Mma
from numba_tc.linalg.plans.split import Split

# Once, every shape that all types have. Each role meets each cluster; `parts=2` stands for any above one.
HOPPERS = [
    dataclasses.replace(shape, cluster=hopper._CLUSTERS[index % 4], parts=1 + (index % 5 == 4))
    for roles in ("share", "turns", "alternate")
    for index, shape in enumerate(
        shape for shape in hopper._SHAPES if shape.roles == roles and shape.tile[1] > 8
    )
]
SIMULATED = [
    Hopper((128, 32), cluster=(2, 2)),
    Hopper((128, 32), cluster=(1, 2), parts=2),
    Hopper((256, 64), cluster=(2, 1)),
    Hopper((64, 48), consumers=1, cluster=(2, 1), parts=2),
    Hopper((64, 80), consumers=1),
    Hopper((192, 96), consumers=3),
    Hopper((128, 128), roles="turns"),
    Hopper((64, 128), roles="alternate"),
    Hopper((64, 128), roles="alternate", cluster=(1, 2)),
    Hopper((128, 32), cluster=(2, 1), swapped=True),
    Hopper((64, 16), consumers=1, cluster=(2, 2), swapped=True),
    Hopper((64, 48), consumers=1, parts=2, swapped=True),
]
SWAPPABLE = ("plain", "scaled", "vectors")
GRIDS = [(tile, warps) for tile, grids in _TILES.items() for warps in grids]


def name_of(config):
    return (
        "-".join(map(str, (*config.tile, config.roles, *config.cluster, config.parts)))
        + "-swapped" * config.swapped
    )


def ragged(rng, tiles, side):
    """A size that ends inside the last tile, as a rule at a whole number of 16 bytes."""
    return tiles * side - int(rng.integers(1, 16) if rng.random() < 0.25 or side == 16 else 16)


def hopper_call(rng, bench, wanted, blocks):
    """Odd numbers of blocks make clusters hang over the edges. Only a few tiles are split into parts."""
    batch, *counts = blocks if wanted.parts == 1 else (1, *wanted.cluster)

    def sizes():
        m, n = (ragged(rng, count, side) for count, side in zip(counts, wanted.tile))
        m, n = (n, m) if wanted.swapped else (m, n)
        return batch, m, n, int(rng.integers(65, 400 if bench.is_gpu else 150))

    def is_wanted(config):
        return (
            isinstance(config, Hopper) and dataclasses.replace(config, parts=min(config.parts, 2)) == wanted
        )

    return draw_for(rng, bench, is_wanted, sizes, forms=SWAPPABLE if wanted.swapped else FORMS)


def mma_call(rng, bench, tile, warps, blocks, forms=FORMS):
    def sizes():
        m, n = (ragged(rng, count, side) for count, side in zip(blocks[1:], tile))
        return blocks[0], m, n, int(rng.integers(33, 400 if bench.is_gpu else 100))

    def is_wanted(config):
        return isinstance(config, Mma) and (config.tile[:2], config.warps) == (tile, warps)

    return draw_for(rng, bench, is_wanted, sizes, forms=forms)


def seeded(*keys):
    return np.random.default_rng(list(repr(keys).encode()))


@pytest.mark.gpu
@pytest.mark.parametrize("wanted", HOPPERS, ids=name_of)
def test_every_hopper_shape_in_several_waves(wanted):
    bench, blocks = Bench(is_gpu=True), (3, 13, 11) if wanted.roles == "alternate" else (3, 7, 7)
    call, config = hopper_call(seeded(wanted), bench, wanted, blocks)
    call.check(bench, config)


@pytest.mark.gpu
@pytest.mark.parametrize(("tile", "warps"), GRIDS, ids=str)
def test_every_mma_tile(tile, warps):
    bench = Bench(is_gpu=True)
    call, config = mma_call(seeded(tile, warps), bench, tile, warps, (2, 5, 3))
    call.check(bench, config)


@pytest.mark.parametrize("wanted", SIMULATED, ids=name_of)
def test_hopper_roles_and_clusters_in_the_simulator(simulator, wanted):
    blocks = (2, 3, 3) if wanted.roles == "alternate" else (1, 3, 1 + wanted.cluster[1])
    call, config = hopper_call(seeded(wanted), simulator, wanted, blocks)
    call.check(simulator, config)


@pytest.mark.parametrize("factors", [*FACTORS, "float32"])
def test_a_short_matrix_leaves_rows_of_the_tile_unloaded(bench, factors):
    def is_wanted(config):
        config = getattr(config, "inner", config)
        return isinstance(config, Hopper) and config.cluster == (1, 1) and config.tile[0] <= 128

    sizes = (2, 19, 4000, 1500) if bench.is_gpu else (1, 19, 40, 70)
    call, config = draw_for(seeded(factors), bench, is_wanted, lambda: sizes, [factors])
    call.check(bench, config)


def test_the_tallest_tile_of_bytes_can_be_short_of_rows(simulator, rng):
    a, b = small_integers(rng, (200, 130), np.int8), small_integers(rng, (72, 130), np.int8).T
    assert_equal(simulator.gemm(a, b, config=Hopper((256, 128))), wide(a) @ wide(b))


@pytest.mark.parametrize(
    ("form", "target"), list(zip(FORMS, itertools.cycle(["sm_80", "sm_89", "sm_120a", "sm_75"])))
)
def test_every_form_on_the_mma_kernel(form, target):
    with simulating(target):
        bench = Bench(is_gpu=False)
        call, config = mma_call(seeded(form), bench, (32, 64), (2, 2), (1, 2, 2), [form])
        call.check(bench, config)


def check_split(bench, factors, form):
    sizes = (2, 600, 368, 100) if bench.is_gpu else (1, 20, 24, 9)
    call, config = draw_for(
        seeded(factors), bench, lambda config: isinstance(config, Split), lambda: sizes, [factors], [form]
    )
    call.check(bench, config)


@pytest.mark.parametrize(("factors", "form"), [("complex64", "results"), ("float32", "reduce columns")])
def test_split_factors(bench, factors, form):
    check_split(bench, factors, form)


def test_split_complex128_on_ampere():
    with simulating("sm_80"):
        check_split(Bench(is_gpu=False), "complex128", "results")


@pytest.mark.parametrize(("form", "factors"), list(zip(FORMS, itertools.cycle(["complex128", "complex64"]))))
def test_every_form_of_a_complex_product_on_hopper(bench, form, factors):
    sizes = (2, 600, 368, 300) if bench.is_gpu else (1, 70, 24, 20)
    call, config = draw_for(
        seeded(form), bench, lambda config: isinstance(config, Hopper), lambda: sizes, [factors], [form]
    )
    call.check(bench, config)


@pytest.mark.parametrize("wanted", HOPPERS[::5], ids=name_of)
def test_consumers_can_have_the_registers_that_they_ask_for(wanted):
    """They would wait for ever if the kernel started with fewer than are dealt out."""
    with simulating(multiprocessors=132):
        call, config = hopper_call(seeded(wanted), Bench(is_gpu=False), wanted, (1, 3, 3))
        steps = tc.linalg.plan(*call.args, config=config, **call.keywords).program.launches
    step = next(step for step in steps if step.kernel.__name__ == "hopper")
    compiled = step.kernel.compile_for(step.types, H100.target)
    assert not compiled.warnings
    assert config.consumers == 1 or compiled.registers == {2: 168, 3: 128}[config.consumers]


def test_the_deep_float64_instructions_leave_room_for_their_fragments():
    a, gpu = np.empty((4096, 4096)), dataclasses.replace(H100, target="sm_100a")
    (compiled,) = tc.linalg.plan(a, a, config="mma", gpu=gpu).program.compile()
    assert compiled.local_bytes == 0


@pytest.mark.parametrize("factors", [*FACTORS, *SPLIT_FACTORS])
def test_every_candidate_can_be_launched_with_several_results(rng, factors, monkeypatch):
    build, designs = mma.build, []
    monkeypatch.setattr(mma, "build", lambda design: designs.append(design) or build(design))
    call = draw(rng, factors, "results", 1, 640, 544, 64)
    planned, program = tc.linalg.plan(*call.args, gpu=H100, **call.keywords), Program(H100)
    for choice in planned.candidates:
        choice.config.record(planned.problems[0], H100, program)
    assert all(design.shared_bytes <= H100.target.shared_bytes for design in designs)


def test_a_result_of_single_bytes_from_a_complex_product():
    a, b = ones(640, 64, dtype=np.complex64), ones(64, 544, dtype=np.complex64)
    keywords = {"epilogue": lambda x: x.real > 0, "out_dtype": np.uint8, "gpu": H100}
    choices = tc.linalg.plan(a, b, **keywords).candidates
    inner = [choice.config.inner for choice in choices if choice.kernel == "split"]
    assert inner and all(config.tile[1] % 32 == 0 for config in inner if config.parts == 1)


def imagined(*shape, strides=None):
    """An array to plan with, which has no memory behind it."""
    return as_strided(ones(8), shape, strides or (2 * np.cumprod((1, *shape[:0:-1])))[::-1])


@pytest.mark.parametrize(
    ("a", "b", "op"),
    [
        ((70_000, 70_000), (70_000, 70_000), ()),
        ((70_000, 128, 128), (70_000, 128, 128), ()),
        ((128, 2**24), (2**24, 128), ()),
        ((2**20, 64), (64, 2**20), ("argmin",)),
        ((2**27, 64), (64, 2**27), ("logsumexp",)),
    ],
)
def test_huge_problems_stay_on_the_tensor_cores(a, b, op):
    planned = tc.linalg.plan(imagined(*a), imagined(*b), *op, gpu=H100)
    assert planned.kernel == "hopper"
    assert all(step.grid[0] < 2**31 and set(step.grid[1:]) <= {1} for step in planned.program.launches)


def test_a_stride_that_tma_cannot_take_is_packed_away():
    planned = tc.linalg.plan(imagined(2, 64, strides=(2**40, 2)), ones(64, 256), config="hopper", gpu=H100)
    assert len(planned.program.launches) == 2


def test_no_cluster_is_larger_than_the_gpu():
    with simulating(multiprocessors=2):
        choices = tc.linalg.plan(ones(512, 64), ones(64, 512)).candidates
    assert {choice.config.cluster for choice in choices if choice.kernel == "hopper"} == {
        (1, 1),
        (2, 1),
        (1, 2),
    }


def test_a_subclass_brings_a_kernel_of_its_own(simulator):
    designs = []

    class Copied(Mma):
        def build(self, design):
            designs.append(design)
            return mma.build(design)

    a, b = ones(16, 16), ones(16, 16)
    config = Copied(**vars(simulator.plan(a, b, config="mma").config))
    assert_equal(simulator.gemm(a, b, config=config), a @ b)
    assert len(designs) == 1

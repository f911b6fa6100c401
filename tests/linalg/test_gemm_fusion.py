"""Fused functions and reductions, against the same in NumPy."""

import cmath
import math
from types import SimpleNamespace

import numpy as np
import pytest
from gemm_support import REDUCTIONS, assert_equal, bfloat16, ones, small_integers, wide, with_numpy
from numba import cuda

import numba_tc as tc

OFFSET = 1


def gate(x, bias, r):
    x += bias
    return x / (1 + math.exp(-x)) * r


def twice(x):
    return 2 * x


@cuda.jit(device=True)
def twice_plus_one(x):
    return twice(x) + 1


@pytest.fixture
def operands(rng):
    return small_integers(rng, (2, 19, 40), np.float16), small_integers(rng, (2, 40, 4), np.float16)


def test_a_gated_layer(bench, rng, operands):
    bias, r = rng.normal(size=4).astype(np.float16), rng.normal(size=(19, 4)).astype(bfloat16)
    x = wide(operands[0]) @ wide(operands[1]) / 8 + bias
    keywords = {"alpha": 0.125, "epilogue": (gate, bias, r), "out_dtype": np.float32}
    for config in bench.paths(*operands, **keywords):
        got = bench.gemm(*operands, config=config, **keywords)
        np.testing.assert_allclose(got, x / (1 + np.exp(-x)) * wide(r), rtol=2e-6, err_msg=str(config))


def test_every_kind_of_extra(bench, rng, operands):
    def function(x, scalar, whole, per_batch, per_row, per_column, mask, row, column):
        return (x * scalar + whole + per_batch + per_row * row if mask else per_column - column), row

    shapes = {(2, 1, 1): np.float64, (19, 1): np.int8, (4,): np.uint64, (2, 19, 4): np.bool_}
    per_batch, per_row, per_column, mask = extras = [small_integers(rng, *item) for item in shapes.items()]
    _, row, column = np.indices((2, 19, 4))
    x = wide(operands[0]) @ wide(operands[1])
    expected = np.where(mask, x * 0.5 + 3 + per_batch + per_row * row, wide(per_column) - column), row
    bench.check(expected, *operands, epilogue=(function, 0.5, 3, *extras, tc.ROW, tc.COLUMN))


@pytest.mark.parametrize("size", [4, 130])
def test_prologues_see_their_own_matrix(bench, rng, size):
    a, b = small_integers(rng, (2, 6, 20), np.float16), small_integers(rng, (20, size), np.int8)
    scales = small_integers(rng, (size,), np.float32)
    functions = {
        "prologue_a": (lambda x, row, k: x if k <= row else 0, tc.ROW, tc.COLUMN),
        "prologue_b": (lambda x, scale, k: x * scale + k % 2, scales, tc.ROW),
    }
    bench.check(np.tril(wide(a)) @ (b * scales + np.arange(20)[:, None] % 2), a, b, **functions)


def test_a_function_may_index_a_table(bench, rng, operands):
    a, b = operands
    rows, columns, codes = (small_integers(rng, size, np.float32) for size in (19, 4, 7))
    bench.check(
        codes[a.astype(int) + 3] @ wide(b) * rows[:, None] + columns,
        a,
        b,
        prologue_a=lambda x: codes[int(x) + 3],
        epilogue=(lambda x, i, j: x * rows[i] + columns[j], tc.ROW, tc.COLUMN),
    )


def with_defaults(x, factor=2, *, shift=0.5):
    return x * factor + shift


@pytest.mark.parametrize(
    ("epilogue", "expected"),
    [
        (with_defaults, 8.5),
        ((with_defaults, 3), 12.5),
        ((lambda x, *rest: x * rest[0] + rest[1], 2, 0.25), 8.25),
    ],
)
def test_a_function_may_have_any_kind_of_parameters(bench, epilogue, expected):
    assert (bench.gemm(ones(4, 4), ones(4, 4), epilogue=epilogue) == expected).all()


@pytest.mark.parametrize(
    ("dtype", "epilogue", "expected"),
    [
        (np.float32, lambda x: cmath.sqrt(x), np.complex64([2j, 0, 2])),
        (np.float32, lambda x: 1 / float(x), np.float32([-0.25, np.inf, 0.25])),
        (np.int8, lambda x: 1 / (2 * x), np.float32([-0.125, np.inf, 0.125])),
        (np.int8, lambda x: x**0.5, np.float32([np.nan, 0, 2])),
    ],
)
def test_roots_and_quotients_that_python_treats_otherwise(bench, dtype, epilogue, expected):
    got = bench.gemm(np.array([[-4], [0], [4]], dtype), ones(1, dtype=dtype), epilogue=epilogue)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, atol=1e-6)


def test_a_float32_quotient_is_within_two_units_over_the_whole_range(bench, rng):
    edges = np.float32([0, 1e-45, 1.1e-38, 1.2e-38, 0.75, 1, 3, 2.0**126, 2.0**127, 3e38, np.inf, np.nan])
    edges, rows = np.concatenate([edges, -edges]), 2**16 if bench.is_gpu else 48
    x, y = rng.integers(0, 2**32, (2, rows, len(edges)), np.uint32).view(np.float32)
    x[: len(edges)], y[: len(edges)] = np.meshgrid(edges, edges)
    got = bench.gemm(
        ones(rows, 1), ones(1, len(edges)), epilogue=(lambda _, x, y: x / y, x, y), out_dtype=x.dtype
    )
    with np.errstate(all="ignore"):
        expected = x / y
    is_number = ~np.isnan(expected)
    assert_equal(np.isnan(got), ~is_number)
    assert_equal(np.signbit(got[is_number]), np.signbit(expected[is_number]))
    assert abs(got.view(np.int32) - expected.view(np.int32))[is_number].max() <= 2


def test_a_quotient_of_integers_is_no_error_on_padding(bench):
    a, counts = ones(5, 16, dtype=np.int8), np.full((5, 5), 4)
    bench.check(np.full((5, 5), 4), a, a.T, epilogue=(lambda x, count: x / count, counts))


def test_numpys_functions_keep_their_meaning(bench):
    x = np.array([np.nan, np.inf, -np.inf, 0, -2.5, 0.5, 3.5, 80], np.float32)[:, None]
    results = bench.gemm(x, ones(1, 1, dtype=np.float32), epilogue=with_numpy)
    with np.errstate(all="ignore"):
        for index, (got, expected) in enumerate(zip(results, with_numpy(x), strict=True)):
            np.testing.assert_allclose(got, expected, rtol=1e-5, err_msg=f"result {index}")


@pytest.mark.parametrize(
    ("dtype", "total_dtype"),
    [(np.int8, np.int64), (np.int8, np.float64), (np.float16, np.float64), (np.complex64, np.complex128)],
)
def test_a_total_of_64_bits_keeps_them_all(bench, rng, dtype, total_dtype):
    a, b = small_integers(rng, (19, 40), dtype), small_integers(rng, (40, 4), dtype)
    totals = rng.integers(-(2**50), 2**50, (19, 4)).astype(total_dtype)
    for config in bench.paths(a, b, c=totals, out_dtype=total_dtype):
        out = totals.copy()
        bench.gemm(a, b, c=out, out=out, config=config)
        assert np.array_equal(out, totals + wide(a) @ wide(b)), config


def test_integers_are_summed_in_int64_for_such_a_result(bench, rng):
    a, b = (rng.integers(100, 128, shape, np.int8) for shape in ((4, 40), (40, 30)))
    exact = 1000 * a.astype(int) @ b
    bench.check((exact.sum(1), exact.max(1)), a, b, ("sum", "max"), alpha=1000, out_dtype=np.int64)


def test_a_prologue_is_rounded_to_the_operands_type(bench):
    bench.check(
        np.full((2, 2), 4), ones(2, 4), ones(4, 2), prologue_a=lambda x: x + 2**-12, out_dtype=np.float32
    )
    bench.check(
        np.full((2, 2), 508), ones(2, 4, dtype=np.int8), ones(4, 2, dtype=np.int8), prologue_b=lambda x: 300
    )


def test_an_epilogue_runs_once_when_k_is_split(bench):
    bench.check(
        np.full((5, 5), 513), ones(5, 256), ones(256, 5), epilogue=twice_plus_one, out_dtype=np.float32
    )


@pytest.mark.parametrize(
    ("dtype", "keywords", "result", "value"),
    [
        (np.int8, {"epilogue": lambda x: x + 1}, np.int32, 4),
        (np.int8, {"epilogue": lambda x: x / 2}, np.float32, 1.5),
        (np.int8, {"epilogue": lambda x: 0.5 * x if x < 0 else 7}, np.float32, 7),
        (np.int8, {"alpha": 0.5}, np.float32, 1.5),
        (np.int8, {"alpha": 0.5, "out_dtype": np.int8}, np.int8, 2),
        (np.int8, {"out_dtype": "f2"}, np.float16, 3),
        (np.int8, {"alpha": 2**30}, np.int32, -(2**30)),
        (np.complex64, {"epilogue": lambda z: z.real**2 + z.imag**2}, np.float32, 9),
        (np.complex128, {"epilogue": abs, "alpha": -1j}, np.float64, 3),
        (np.float16, {"epilogue": lambda x: x > 2}, np.float16, 1),
        (np.float16, {"epilogue": lambda x: x / 2 if x == 3 else 0}, np.float16, 1.5),
        (np.float16, {"epilogue": lambda x, shift=0.5: x + shift}, np.float16, 3.5),
        (np.float16, {"alpha": 1j}, np.complex64, 3j),
        (np.float64, {"epilogue": lambda x: x * 0.1}, np.float64, 3 * 0.1),
    ],
)
def test_the_type_of_the_result(bench, dtype, keywords, result, value):
    got = bench.gemm(ones(2, 3, dtype=dtype), ones(3, 2, dtype=dtype), **keywords)
    assert got.dtype == result
    assert_equal(got, np.full((2, 2), value))


def test_several_results_may_interleave(bench):
    out = np.zeros((3, 5, 2), np.float32)
    bench.gemm(ones(3, 4), ones(4, 5), epilogue=lambda x: (x, -x), out=(out[..., 0], out[..., 1]))
    assert_equal(out, np.broadcast_to([4, -4], out.shape))


def test_alpha_and_beta_in_device_memory(bench):
    alpha, beta = (np.array([value], np.float32) for value in (2, 0))
    scalars = (
        {"alpha": cuda.to_device(alpha).reshape(()), "beta": cuda.to_device(beta).reshape(())}
        if bench.is_gpu
        else {"alpha": Exported(alpha.reshape(())), "beta": Exported(beta.reshape(()))}
    )
    bench.check(np.full((4, 4), 16), ones(4, 8), ones(8, 4), c=np.full(4, np.nan, np.float32), **scalars)


class Exported:
    """An array that is not NumPy's, which the call cannot read on the host."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def kernels_of(*args, **keywords):
    return [(step.kernel, step.types) for step in tc.linalg.plan(*args, **keywords).program.launches]


def test_new_values_and_new_lambdas_compile_nothing(bench):
    x, launched = ones(4, 4), []
    for value in (1.0, 2.0, 3.0):
        keywords = {"alpha": value, "beta": value, "c": x, "epilogue": (lambda y, shift: y + shift, value)}
        assert_equal(tc.gemm(x, x, **keywords), np.full((4, 4), 6 * value))
        launched.append(kernels_of(x, x, **keywords))
    assert launched[0] == launched[1] == launched[2]


def test_functions_read_the_values_of_the_moment(bench, monkeypatch):
    def shifter(shift):
        return lambda y: y + shift

    def run(function):
        return tc.gemm(ones(2, 2), ones(2, 2), epilogue=function)[0, 0]

    assert [run(shifter(shift)) for shift in (1, 2, 1)] == [3, 4, 3]
    settings = SimpleNamespace(scale=1)

    def inner(y):
        return y * settings.scale + OFFSET

    for offset, scale in ((1, 1), (5, 1), (5, 3), (1, 1)):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        settings.scale = scale
        assert run(lambda y: inner(y)) == 2 * scale + offset


def test_a_twin_of_a_function_whose_values_have_changed(bench):
    def make():
        shift = 1

        def change(value):
            nonlocal shift
            shift = value

        return lambda y: y + shift, change

    (first, change), (second, _) = make(), make()
    assert tc.gemm(ones(2, 2), ones(2, 2), epilogue=first)[0, 0] == 3
    change(10)
    assert tc.gemm(ones(2, 2), ones(2, 2), epilogue=second, out_dtype=np.float32)[0, 0] == 3


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
def test_every_reduction(bench, rng, axis, dtype):
    a, b = small_integers(rng, (2, 3, 16), dtype), small_integers(rng, (16, 70), dtype)
    a, b = (a, b) if axis == -1 else (b.T, a.transpose(0, 2, 1))
    exact, working = wide(a) @ wide(b), {np.float16: np.float32, np.int8: np.int32}.get(dtype, dtype)
    for config in bench.paths(a, b, tuple(REDUCTIONS), axis=axis):
        results = bench.reduce(a, b, tuple(REDUCTIONS), axis=axis, config=config)
        for (name, function), got in zip(REDUCTIONS.items(), results):
            assert got.dtype == (
                np.int64
                if "arg" in name
                else np.float32
                if (name, dtype) == ("logsumexp", np.int8)
                else working
            )
            np.testing.assert_allclose(got, function(exact, axis=axis), rtol=5e-7, err_msg=f"{name} {config}")


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_reductions_of_infinities_and_nan(bench, dtype):
    c = np.zeros((7, 70), np.float32)
    c[0, [33, 5, 66]], c[1, [40, 69]], c[2, 38], c[3], c[4] = np.nan, np.inf, -np.inf, -np.inf, np.inf
    c[5, [1, 2, 68]], c[6] = (np.inf, -np.inf, np.nan), -1e4
    a, b = np.zeros((7, 8), dtype), np.zeros((8, 70), dtype)
    for config in bench.paths(a, b, tuple(REDUCTIONS), c=c):
        for (name, function), got in zip(
            REDUCTIONS.items(), bench.reduce(a, b, tuple(REDUCTIONS), c=c, config=config)
        ):
            with np.errstate(invalid="ignore"):
                np.testing.assert_allclose(
                    got, function(wide(c), axis=-1), rtol=1e-6, err_msg=f"{name} {config}"
                )


def test_reductions_of_an_empty_axis(bench):
    bench.check((np.zeros(3), np.full(3, -np.inf)), ones(3, 4), ones(4, 0), ("sum", "logsumexp"))
    assert bench.reduce(ones(0, 4), ones(4, 3), "argmin").shape == (0,)
    with pytest.raises(ValueError, match="argmin of an empty axis"):
        bench.reduce(ones(3, 4), ones(4, 0), "argmin")


def test_reductions_of_vectors_and_complex_numbers(bench, rng):
    a, b = small_integers(rng, (2, 9, 5), np.complex64), small_integers(rng, (5,), np.complex64)
    bench.check((a @ b).sum(-1), a, b, "sum")
    bench.check((a[0] @ b).real.argmax(), b, a[0].T, "argmax", epilogue=lambda z: z.real)


def test_nearest_centres(bench, rng):
    points, centres = small_integers(rng, (50, 16), np.float16), small_integers(rng, (37, 16), np.float16)
    norms = (wide(centres) ** 2).sum(1).astype(np.float32)
    distances = ((wide(points)[:, None] - wide(centres)) ** 2).sum(-1)
    bench.check(distances.argmin(1), points, centres.T, "argmin", alpha=-2, c=norms)

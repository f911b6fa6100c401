"""What the compiler makes of the kernels and of fused functions, which needs no GPU."""

import dataclasses
import math
import re

import numpy as np
import pytest
from gemm_support import H100, assert_no_local_memory, bfloat16, e4m3, ones, with_numpy
from numba import cuda

import numba_tc as tc
from numba_tc._isa import targets
from numba_tc._numba import compiler

SLOPE = np.sqrt(2 / np.pi)


def empty(*shape, dtype=np.float16):
    return np.empty(shape, dtype)


def cube(x):
    return x**3


@cuda.jit(device=True)
def half(x):
    return 0.5 * x


def activations(x, scale, count, row):
    gelu = half(x) * (1 + math.tanh(SLOPE * (x + 0.044715 * cube(x))))
    leaky = x if x > 0 else 0
    total = 0
    for step in range(3):
        total += x / (step + 1) + max(x, 0) * math.pi
    total /= scale
    return gelu + leaky + total * count + math.sqrt(row) + row / 7 + 2**x + float(row) + abs(x * 1j), min(
        1.5, x
    )


def ptx_of(*args, **keywords):
    return tc.linalg.plan(*args, config="vector", gpu=H100, **keywords).program.compile()[0].ptx


def test_a_float32_epilogue_has_no_float64_instruction():
    ptx = ptx_of(ones(4, 8), ones(8, 4), alpha=0.5, epilogue=(activations, 2.0, 3, tc.ROW))
    assert "rcp.approx.ftz.f32" in ptx
    assert not re.findall(r".*\.f64.*", ptx)


def leaky(x, slope=0.1, *, floor=-2.5):
    return x if x > 0 else max(slope * x, floor)


@pytest.mark.parametrize(
    "epilogue", [with_numpy, np.square, leaky, (leaky, 0.2), lambda x: leaky(x, floor=0), lambda *x: x[0] / 3]
)
def test_numpys_functions_and_defaults_compile_in_float32(epilogue):
    assert not re.findall(r".*\.f64.*", ptx_of(ones(4, 8), ones(8, 4), epilogue=epilogue))


def test_a_ufunc_that_the_gpu_lacks_is_named():
    with pytest.raises(TypeError, match=r"there is no np\.cbrt on the GPU"):
        ptx_of(ones(4, 8), ones(8, 4), epilogue=lambda x: np.cbrt(x))


def test_a_function_may_ask_for_float64():
    assert "0d3FB999999999999A" in ptx_of(ones(4, 8), ones(8, 4), epilogue=lambda x: np.float64(x) * 0.1 + 1)


def test_compiled_code_has_the_values_of_the_moment(monkeypatch):
    def scaled(x):
        return x * SLOPE

    for slope, bits in ((3.0, "0f40400000"), (5.0, "0f40A00000")):
        monkeypatch.setitem(globals(), "SLOPE", slope)
        assert bits in ptx_of(ones(4, 8), ones(8, 4), epilogue=lambda x: scaled(x))


def misspelt(x):
    y = x + 1
    return math.sigmoid(y)


def mistyped(x):
    return math.exp(x, 2)


def undefined(x):
    return x + missing  # noqa: F821


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (misspelt, "math.sigmoid(y)"),
        (lambda x: 2 * mistyped(x), "math.exp(x, 2)"),
        (undefined, "x + missing"),
    ],
)
def test_errors_are_short_and_at_the_users_line(function, line):
    with pytest.raises(TypeError) as caught:
        tc.linalg.plan(ones(4, 4), ones(4, 4), epilogue=function, gpu=H100)
    message = str(caught.value)
    assert line in message and __file__ in message and message.count("\n") <= 3


CALLS = {
    "cores": lambda: (empty(2048, 512, dtype=np.float32), empty(512, 2048, dtype=np.float32)),
    "cores complex": lambda: (empty(99, 4000, dtype=np.complex128), empty(4000, 99, dtype=np.complex128)),
    "cores reducing": lambda: (empty(99, 9, dtype=e4m3), empty(9, 9999, dtype=e4m3), ("argmin", "logsumexp")),
    "hopper large": lambda: (empty(4096, 4096),) * 2,
    "mma": lambda: (empty(4096, 4096),) * 2,
    "vector": lambda: (empty(4096, dtype=np.int8), empty(4096, 4096, dtype=np.int8)),
    "tiny": lambda: (empty(9999, 16, 16, dtype=bfloat16),) * 2,
    "tiny odd": lambda: (empty(9999, 3, 3, dtype=np.float64), empty(9999, 3, 3, dtype=np.float64).mT),
}


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, target) for name in CALLS for target in (("sm_90a",) if " " in name else targets.NAMES)],
)
def test_kernels_compile_with_no_local_memory(name, target):
    gpu = dataclasses.replace(H100, target=targets.of(target))
    assert_no_local_memory(tc.linalg.plan(*CALLS[name](), config=name.split()[0], gpu=gpu))


SEVERAL = ("sum", "argmax", "logsumexp")


@pytest.mark.parametrize(
    ("target", "dtype", "m", "op", "c_shape"),
    [
        ("sm_80", np.float16, 4096, "logsumexp", None),
        ("sm_80", np.float64, 4096, SEVERAL, None),
        ("sm_80", np.complex128, 16, None, None),
        ("sm_86", bfloat16, 4096, SEVERAL, (4096,)),
        ("sm_90a", bfloat16, 4096, SEVERAL, None),
        ("sm_90a", np.float64, 4096, SEVERAL, None),
        ("sm_90a", np.float64, 4096, "logsumexp", (4096, 4096)),
        ("sm_90a", np.complex128, 4096, None, (4096,)),
        ("sm_90a", np.complex128, 4096, "sum", (4096, 4096)),
        ("sm_100a", np.float16, 4096, "argmin", (4096,)),
        ("sm_100a", np.int8, 4096, None, (4096,)),
        ("sm_100a", e4m3, 4096, None, None),
        ("sm_120a", e4m3, 4096, None, None),
    ],
    ids=str,
)
def test_the_default_plan_leaves_registers_for_the_rest_of_the_call(target, dtype, m, op, c_shape):
    a, b = empty(m, 4096, dtype=dtype), empty(4096, 4096, dtype=dtype).T
    c = c_shape and empty(*c_shape, dtype=np.result_type(dtype, np.float32))
    gpu = dataclasses.replace(H100, target=targets.of(target))
    assert_no_local_memory(tc.linalg.plan(a, b, op, c=c, gpu=gpu))


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "c_shape"),
    [
        (np.complex128, 2304, 512, 100, None),
        (np.complex128, 1000, 4096, 1536, (1000, 1)),
        (np.float64, 2792, 1313, 1200, (2792, 1)),
    ],
    ids=str,
)
def test_a_last_wave_that_is_not_full_costs_no_local_memory(dtype, m, n, k, c_shape):
    a, b, c = (shape and empty(*shape, dtype=dtype) for shape in ((m, k), (k, n), c_shape))
    assert_no_local_memory(tc.linalg.plan(a, b, c=c, gpu=H100))


@pytest.mark.parametrize(
    ("dtype", "sizes", "order", "keywords"),
    [
        (np.complex128, (3568, 552, 384), "C", {"out": empty(3568, 1104, dtype=np.complex128)[:, ::2]}),
        (np.float64, (4096, 4096, 512), "C", {"c": empty(4096, 4096, dtype=np.float32)}),
        (np.float64, (4096, 4096, 512), "F", {"out_dtype": np.float32}),
        (np.complex64, (1872, 689, 128), "C", {"c": empty(1872, 689, dtype=np.complex64)}),
    ],
    ids=["strided out", "narrower c", "narrower result", "unaligned complex c"],
)
def test_strides_and_conversions_cost_no_local_memory(dtype, sizes, order, keywords):
    m, n, k = sizes
    a, b = np.empty((m, k), dtype, order), empty(k, n, dtype=dtype)
    assert_no_local_memory(tc.linalg.plan(a, b, gpu=H100, **keywords))


def test_a_kernel_is_built_again_if_it_spilled_only_to_fit_more_blocks(monkeypatch):
    asked, build = [], compiler._build

    def spilling_once(*args, **options):
        asked.append(options["launch_bounds"])
        return dataclasses.replace(build(*args, **options), spilled_bytes=8 * (len(asked) == 1))

    @tc.jit(launch_bounds=64, avoid_spills=True)
    def kernel(x):
        x[0] = 1

    monkeypatch.setattr(compiler, "_build", spilling_once)
    assert ".minnctapersm 1" in tc.compile(kernel, empty(1)).ptx and asked == [64, (64, 1)]
    with pytest.raises(TypeError, match="needs launch_bounds"):
        tc.jit(kernel, avoid_spills=True)


@pytest.mark.parametrize(
    ("a", "b", "dtype", "kernel"),
    [
        ((1 << 20, 4, 4), (1 << 20, 4, 4), np.float32, "tiny"),
        ((1 << 18, 16, 16), (1 << 18, 16, 16), np.float16, "tiny"),
        ((1 << 20, 3, 3), (3, 3), np.float64, "tiny"),
        ((8, 8), (1 << 19, 8, 8), np.float64, "tiny"),
        ((8192, 8192), (8192,), np.float32, "vector"),
        ((1 << 26,), (1 << 26,), np.float16, "vector"),
    ],
)
def test_the_plan_names_the_kernel_for_the_job(a, b, dtype, kernel):
    planned = tc.linalg.plan(empty(*a, dtype=dtype), empty(*b, dtype=dtype), gpu=H100)
    assert planned.kernel == kernel and f"{kernel}: {planned.config}" in str(planned)

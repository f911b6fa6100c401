import re

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from warp_cases import compile_error, run

import numba_tc as tc
from numba_tc import ptx, staged

WORD_IN, WORD_OUT = ptx.source(np.uint32), ptx.result(np.uint32)

count_bits = ptx.instruction(
    "popc.b32 $d, $a", {"d": WORD_OUT, "a": WORD_IN}, effects=False, simulate=lambda a: np.bitwise_count(a)
)
rotate_lanes = ptx.instruction(
    "shfl.sync.bfly.b32 $d, $a, $mask, 31, 0xffffffff;",
    {"d": WORD_OUT, "a": WORD_IN, "mask": ptx.immediate()},
    scope="warp",
    simulate=lambda a, mask: a[np.arange(32) ^ mask],
)
halves = ptx.instruction(
    "mov.b64 {$low, $high}, $a;",
    {"low": WORD_OUT, "high": WORD_OUT, "a": ptx.source(np.uint64)},
    simulate=lambda a: (a & 0xFFFFFFFF, a >> 32),
)
warp_total = ptx.instruction(
    "redux.sync.add.u32 $d, $a, 0xffffffff;", {"d": WORD_OUT, "a": WORD_IN}, ptx.since("sm_80"), "warp"
)
streaming_load = ptx.instruction(
    "ld.global.cs.v2.u32 $d, [$a];", {"d": ptx.result(np.uint32, 2), "a": ptx.address("global", 8)}
)


def test_instructions_of_your_own(machine, rng):
    @cuda.jit
    def kernel(x, out):
        i = cuda.threadIdx.x
        low, high = halves(x[i])
        out[i, 0], out[i, 1] = count_bits(low), rotate_lanes(high, mask=5)

    x = rng.integers(0, 2**64, 64, np.uint64)
    expected = np.column_stack([np.bitwise_count(x & 0xFFFFFFFF), x[np.arange(64) ^ 5] >> 32])
    assert_array_equal(run(machine, kernel, x, np.zeros((64, 2), np.uint32), threads=64), expected)


def test_predicates_and_updated_registers(machine):
    add_if = ptx.instruction(
        "@$p add.f32 $d, $d, $a; setp.gt.f32 $q, $d, 20.0;",
        {
            "d": ptx.updated(np.float32),
            "q": ptx.result(bool),
            "a": ptx.source(np.float32),
            "p": ptx.source(bool),
        },
        simulate=lambda d, a, p: (d + a * p, d + a * p > 20),
    )

    @cuda.jit
    def kernel(x):
        total, is_large = add_if(x[cuda.laneid], 10, cuda.laneid % 3 == 0)
        x[cuda.laneid] = -total if is_large else total

    x = np.arange(32, dtype=np.float32)
    totals = x + 10 * (x % 3 == 0)
    assert_array_equal(run(machine, kernel, x), np.where(totals > 20, -totals, totals))


def test_an_operation_of_your_own(machine, rng):
    @staged.operation
    def largest_in_warp(value, lanes):
        for step in range(lanes.bit_length() - 1):
            other = rotate_lanes(value, 1 << step)
            value = staged.select(other > value, other, value)
        return value

    @cuda.jit
    def kernel(x):
        x[cuda.laneid] = largest_in_warp(x[cuda.laneid], 8)

    x = rng.integers(0, 2**32, 32, np.uint32)
    assert_array_equal(run(machine, kernel, x), x.reshape(4, 8).max(axis=1).repeat(8))


def test_the_compiled_sum_of_two_true_values_is_true():
    either = staged.operation(lambda x: (x == x) + (x == x))

    @cuda.jit
    def kernel(x):
        x[0] = either(x[0])

    assert re.search(r"mov\.\w+\s+%\w+, 1;|st\.global\S+\s+\S+, 1;", tc.compile(kernel, np.zeros(1, int)).ptx)


def test_the_simulator_refuses_a_division_that_the_gpu_would_get_wrong():
    divided = staged.operation(lambda x, divisor: (x // divisor, x % divisor))

    def kernel_for(divisor):
        def kernel(x):
            x[0], x[1] = divided(x[0], divisor)

        return tc.simulate(cuda.jit(kernel))[1, 1]

    kernel_for(4)(x := np.int32([-7, 0]))
    assert tuple(x) == divmod(-7, 4)
    with pytest.raises(tc.HazardError, match=r"not negative.*got -7 and 3"):
        kernel_for(3)(np.int32([-7, 0]))


def test_an_address_is_an_array_and_an_index():
    def kernel(x):
        x[0, 0], x[0, 1] = streaming_load((x, (1, 2)))

    def from_shared(x):
        streaming_load((cuda.shared.array(4, np.uint32), 0))

    x = np.zeros((2, 4), np.uint32)
    assert "ld.global.cs.v2.u32" in tc.compile(cuda.jit(kernel), x, target="sm_80").ptx
    assert "needs an array in global memory" in compile_error(from_shared, x)


def test_an_unknown_space_is_refused():
    with pytest.raises(staged.UsageError, match="got 'local'"):
        ptx.address("local")


def test_errors_are_those_of_the_bundled_instructions():
    def too_new(x):
        x[0] = warp_total(x[0])

    def too_few(x):
        x[0] = rotate_lanes(x[0])

    def not_constant(x):
        x[0] = rotate_lanes(x[0], x[1])

    x = np.zeros(2, np.uint32)
    assert "exists on sm_80 and later, and the target is sm_75" in compile_error(too_new, x, target="sm_75")
    assert "needs the operands (a, mask), got 1 positional" in compile_error(too_few, x)
    assert "compile-time constant int for mask" in compile_error(not_constant, x)
    with pytest.raises(RuntimeError, match=r"popc\.b32 runs on the GPU"):
        count_bits(1)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"text": "not.b32 $d, $b;"}, r"no operand for \$b"),
        ({"text": "not.b32 $a, $a;"}, r"needs \$d in the text"),
        ({"operands": {"d": np.uint32}}, "needs a dict from names to ptx.source"),
        ({"targets": "sm_87"}, "needs targets among"),
        ({"scope": "block"}, "needs the scope"),
    ],
)
def test_a_wrong_definition_is_refused(changes, complaint):
    with pytest.raises(staged.UsageError, match=complaint):
        ptx.instruction(**{"text": "not.b32 $d, $a;", "operands": {"d": WORD_OUT, "a": WORD_IN}} | changes)

"""Loops mean what they mean in Python, and `tc.unroll` keeps local arrays in registers."""

import numpy as np
import pytest
from compiler_support import HALVES, INTEGERS, SINGLES, stored_constants
from numba import cuda

import numba_tc as tc
from numba_tc import mma

A, B = (mma.fragment(role, (16, 8, 16), np.float16) for role in "ab")
Accumulator = mma.fragment("accumulator", (16, 8, 16), np.float32)
BOUNDS = [(0, 5, 1), (5, 0, 1), (-7, 4, 3), (4, -7, -3), (2**63 - 3, 2**63 - 1, 5), (3, 3, -1)]
TYPED_BOUNDS = [
    (np.uint64, (2**63, 2**63 + 3, 2)),
    (np.uint32, (2, 9, 3)),
    (np.int32, (2**31 - 4, 2**31 - 1, 2)),
]


@pytest.mark.parametrize(("dtype", "bounds"), [(np.int64, bounds) for bounds in BOUNDS] + TYPED_BOUNDS)
def test_a_range_known_at_compile_time(dtype, bounds):
    start, stop, step = map(dtype, bounds)

    @cuda.jit
    def kernel(y):
        count = last = 0
        for value in tc.unroll(start, stop, step):
            count, last = count + 1, np.int64(value - start)
        y[0], y[1] = count, last

    values = range(*bounds)
    assert stored_constants(kernel) == {0: len(values), 1: values[-1] - bounds[0] if values else 0}


@cuda.jit
def visit(bounds, y):
    for _ in tc.unroll(1):
        for value in range(bounds[0], bounds[1], bounds[2]):
            y[0] += 1
            y[1] = value - bounds[0]


@pytest.mark.parametrize(("dtype", "bounds"), [(np.int64, bounds) for bounds in BOUNDS] + TYPED_BOUNDS)
def test_a_range_known_at_run_time(machine, dtype, bounds):
    y, values = machine.array(np.zeros(2, np.int64)), range(*bounds)
    machine.launch(visit, 1, 1, machine.array(np.array(bounds, dtype)), y)
    assert list(machine.numpy(y)) == [len(values), values[-1] - bounds[0] if values else 0]


def jumps(y):
    total = 0
    for i in tc.unroll(6):
        if i == 1:
            continue
        if i == 4:
            break
        total += i
    else:
        total = -1
    y[0], y[1] = total, i
    for j in tc.unroll(2):
        total += j
    else:
        y[2] = total + j
    shared = range(3)
    for first in shared:
        for second in shared:
            total += first * second
    y[3] = total
    while True:
        for k in tc.unroll(3, 9):
            total += k
            break
        if total > 20:
            break
    y[4] = total
    for position, value in enumerate(tc.unroll(5, 7)):
        y[5 + position] = value


def test_break_continue_else_and_while():
    expected = {}
    jumps(expected)
    assert stored_constants(cuda.jit(jumps)) == expected


def test_a_loop_that_always_breaks_does_not_unroll_the_one_around_it():
    @cuda.jit
    def kernel(y):
        for i in range(500):
            for _ in tc.unroll(4):
                cuda.atomic.add(y, 0, i)
                break

    assert tc.compile(kernel, INTEGERS).ptx.count("atom.") < 500


def test_nested_unrolled_loops_keep_fragments_in_registers():
    def ptx_with(loop):
        @cuda.jit
        def kernel(a, b, c):
            accumulators = cuda.local.array((4, 8), Accumulator)
            for i in loop(4):
                for j in loop(8):
                    accumulators[i, j] = mma.fill(Accumulator, 0)
            k = 0
            while k < a.shape[1]:
                for i in loop(4):
                    x = mma.load(A, a, (16 * i, k))
                    for j in loop(8):
                        if j == 7 and k == 16:
                            continue
                        y = mma.load(B, b, (k, 8 * j))
                        accumulators[i, j] = mma.sync(x, y, accumulators[i, j])
                k += 16
            for i in loop(4):
                for j in loop(8):
                    mma.store(c, (16 * i, 8 * j), accumulators[i, j])

        return tc.compile(kernel, HALVES, HALVES, SINGLES, target="sm_80").ptx

    assert ".local" in ptx_with(range)
    assert ".local" not in ptx_with(tc.unroll)


def test_a_loop_whose_jumps_need_more_than_a_byte():
    body = "        values[i] = abs(values[i]) if y[0, 0] else values[i] + y[i, 1]\n"
    source = (
        "def kernel(y):\n    values = cuda.local.array(24, np.float32)\n"
        "    for i in tc.unroll(24):\n        values[i] = y[i, 0]\n"
        + body * 12
        + "    for i in tc.unroll(24):\n        y[i, 2] = values[23 - i]\n"
    )
    scope = {"cuda": cuda, "np": np, "tc": tc}
    exec(source, scope)
    assert ".local" not in tc.compile(cuda.jit(scope["kernel"]), SINGLES).ptx

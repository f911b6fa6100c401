"""A misused operator gets an error as short as that of a misused call."""

import math
import re

import numpy as np
import pytest
from compiler_support import SINGLES
from numba import cuda
from numba.cuda.core.errors import TypingError

import numba_tc as tc
from numba_tc import mma, tile, wgmma

Small = mma.fragment("accumulator", (16, 8, 16), np.float32)
Other = mma.fragment("a", (16, 8, 16), np.float16)


def assign_an_element(y):
    mma.fill(Small, 0)[0] = 1


def store_a_fragment(y):
    y[0, 0] = mma.fill(Small, 0)


def add_in_place(y):
    fragment = mma.fill(Small, 0)
    fragment += mma.fill(Other, 0)


@cuda.jit
def in_flight():
    a, b = tile.shared((64, 64), np.float16), tile.shared((64, 64), np.float16)
    return tile.matmul_async(a, b, tile.zeros((64, 64), np.float32, warps=4))


Wide = wgmma.fragment("accumulator", (64, 64, 16), np.float32)


@cuda.jit
def started():
    a, b = tile.shared((64, 64), np.float16), tile.shared((64, 64), np.float16)
    return wgmma.mma_async(wgmma.descriptor(a, role="a"), wgmma.descriptor(b, role="b"), wgmma.fill(Wide, 0))


MISUSES = {
    "sum": (lambda y: mma.fill(Small, 0) + mma.fill(Other, 0), "add: "),
    "sum in place": (add_in_place, "add: "),
    "index": (lambda y: mma.fill(Small, 0)[4], "getitem: "),
    "element in flight": (lambda y: started()[0], "wait"),
    "scaled in flight": (lambda y: 2 * in_flight(), "wait"),
    "comparison": (lambda y: mma.fill(Small, 0) < 1, "lt: cannot take"),
    "math": (lambda y: math.exp(mma.fill(Small, 0)), "exp: cannot take"),
    "assignment": (assign_an_element, "setitem: "),
    "store": (store_a_fragment, "cannot store"),
}


@pytest.mark.parametrize(("body", "cause"), MISUSES.values(), ids=MISUSES)
def test_the_error_is_short_and_names_the_line(body, cause):
    with pytest.raises(TypingError) as raised:
        tc.compile(cuda.jit(body), SINGLES)
    message = re.sub(r"\x1b\[\d+m", "", str(raised.value))  # Numba adds colours if colorama is there
    assert cause in message.splitlines()[1]
    assert "test_operator_errors.py" in message
    assert "candidate" not in message
    assert len([line for line in message.splitlines() if line.strip()]) <= 12

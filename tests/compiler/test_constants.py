"""Compile-time arguments may be written as people write them, and folding them changes no result."""

import dataclasses
import enum
import math
import types
from collections import namedtuple

import numpy as np
import pytest
from compiler_support import INTEGERS, stored_constants
from numba import cuda
from numba.cuda import extending
from numba.cuda.core.errors import TypingError
from numba.cuda.datamodel.models import OpaqueModel

import numba_tc as tc
from numba_tc import pipeline, staged, tile


@dataclasses.dataclass(frozen=True)
class Frozen:
    m: int
    shape: tuple = (1, 3)

    @property
    def half(self):
        return self.m // 2


@dataclasses.dataclass
class Mutable:
    m: int


class Depth(enum.IntEnum):
    SHALLOW = 1
    DEEP = 3


class Settings:
    DEPTH = 3


STAGES, FROZEN, WIDE, MUTABLE = 4, Frozen(3), Frozen(6), Mutable(3)
NAMED, TABLE, LISTED = namedtuple("Named", "m n")(3, 5), {"depth": 3, Depth.DEEP: (0, 3)}, [1, 3]
module = types.ModuleType("module")
module.X, module.config = 3, FROZEN

THREES = {
    "arithmetic": lambda: pipeline.wait_prior(STAGES - 1),
    "dataclass": lambda: pipeline.wait_prior(FROZEN.m),
    "property": lambda: pipeline.wait_prior(WIDE.half),
    "unhashable": lambda: pipeline.wait_prior(MUTABLE.m),
    "class": lambda: pipeline.wait_prior(Settings.DEPTH),
    "module": lambda: pipeline.wait_prior(module.X),
    "nested": lambda: pipeline.wait_prior(module.config.shape[-1]),
    "named tuple": lambda: pipeline.wait_prior(NAMED.m),
    "dict": lambda: pipeline.wait_prior(TABLE["depth"]),
    "dict by enum": lambda: pipeline.wait_prior(TABLE[Depth.DEEP][1]),
    "list": lambda: pipeline.wait_prior(LISTED[1]),
    "enum": lambda: pipeline.wait_prior(Depth.DEEP),
    "enum's value": lambda: pipeline.wait_prior(Depth.DEEP.value),
    "built-ins": lambda: pipeline.wait_prior(min(STAGES, len(NAMED) + 1)),
    "condition": lambda: pipeline.wait_prior(3 if STAGES > 2 and FROZEN.m else 0),
}


@pytest.mark.parametrize("body", THREES.values(), ids=THREES)
def test_a_constant_reaches_an_instruction(body):
    function = cuda.jit(body, device=True)

    @cuda.jit
    def kernel():
        function()

    assert "cp.async.wait_group 3" in tc.compile(kernel).ptx


def test_constants_pass_through_variables_and_dead_branches_are_not_typed():
    @cuda.jit
    def kernel():
        m, n = NAMED
        depth = n - m
        if FROZEN.m > 100:
            depth = FROZEN.missing + "text"
        pipeline.wait_prior(depth + 1)

    assert "cp.async.wait_group 3" in tc.compile(kernel).ptx


def test_a_variable_that_changes_is_no_constant():
    @cuda.jit
    def kernel(y):
        depth = 1
        if y[0]:
            depth = 2
        pipeline.wait_prior(depth)

    with pytest.raises(TypingError, match=r"pipeline\.wait_prior: .*compile"):
        tc.compile(kernel, INTEGERS)


read_m = staged.operation(lambda config: config.m)


@pytest.mark.parametrize(
    ("body", "kind"), [(lambda: tile.sync(warps=LISTED), "list"), (lambda: read_m(MUTABLE) + 1, "Mutable")]
)
def test_an_unhashable_argument_is_named(body, kind):
    with pytest.raises(TypingError, match=f"a {kind}, which is no constant"):
        tc.compile(cuda.jit(body))


def with_and_without_us(expression, a, b):
    """Two kernels that store `expression` of two constants. Only the first is rewritten."""

    def kernels(source):
        scope = {"A": a, "B": b, "pipeline": pipeline, "math": math}
        exec(f"def kernel(y):\n    y[0] = {expression}\n    {source}", scope)
        return cuda.jit(scope["kernel"])

    return kernels("pipeline.commit()"), kernels("pass")


@pytest.mark.parametrize(
    ("expression", "a", "b", "dtype"),
    [
        ("A // B", -7, 2, np.int64),
        ("A % B", 7, -2, np.int64),
        ("divmod(A, B)[0]", -7, 2, np.int64),
        ("A >> B", -7, 1, np.int64),
        ("A * B // 8", 2**62 + 8, 4, np.int64),
        ("(A << B) < 0", 1, 63, np.int64),
        ("-A < B", -(2**63), 0, np.int64),
        ("A + B < 0", 2**63, 1, np.int64),
        ("A * B", np.int32(2**30), np.int32(8), np.int64),
        ("A - B < 0", np.uint8(1), np.uint8(2), np.int64),
        ("~A + B", True, 0, np.int64),
        ("A ** B", 2, -1, np.float64),
        ("A / B", 1, 3, np.float64),
        ("A // B", -7.5, 2, np.float64),
        ("max(A, B) + 1 - A", 2**53, 0.5, np.float64),
    ],
)
def test_folding_gives_what_numba_computes(expression, a, b, dtype):
    folded, plain = with_and_without_us(expression, a, b)
    assert stored_constants(folded, dtype) == stored_constants(plain, dtype) != {}


def test_reassigned_and_mutated_variables():
    @cuda.jit
    def kernel(y):
        total, pair, local = STAGES, (1, 2), cuda.local.array(2, np.int64)
        before = total
        local[0] = STAGES
        for step in tc.unroll(3):
            total += step
            pair = pair[1], pair[0]
            local[0] *= 2
        y[0], y[1], y[2], y[3] = before - 1, total - 1, pair[0], local[0]

    assert stored_constants(kernel) == {0: 3, 1: 6, 2: 2, 3: 32}


def test_a_mutable_global_is_read_when_the_kernel_compiles():
    settings = Mutable(1)

    @cuda.jit
    def kernel(y):
        y[0] = settings.m
        pipeline.commit()

    assert stored_constants(kernel) == {0: 1}
    settings.m = 2
    assert stored_constants(kernel) == {0: 2}


def test_special_registers_are_not_constants():
    @cuda.jit
    def kernel(y):
        pipeline.commit()
        sizes = cuda.blockDim
        if sizes.x != 32 and cuda.gridDim.y == 2 and cuda.laneid:
            y[cuda.threadIdx.z] = cuda.blockIdx.x + cuda.warpsize

    ptx = tc.compile(kernel, INTEGERS).ptx
    assert all(f"%{name}" in ptx for name in ("ntid.x", "nctaid.y", "laneid", "tid.z", "ctaid.x"))


def test_an_extension_type_keeps_its_own_meaning():
    class Unit:
        size = 1

    class UnitType(cuda.types.Dummy):
        pass

    extending.register_model(UnitType)(OpaqueModel)
    extending.typeof_impl.register(Unit)(lambda value, context: UnitType("unit"))
    extending.overload_attribute(UnitType, "size")(lambda unit: lambda unit: 2)
    unit = Unit()

    @cuda.jit
    def kernel(y):
        y[0] = unit.size
        pipeline.commit()

    assert stored_constants(kernel) == {0: 2}

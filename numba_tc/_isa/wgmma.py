"""Asynchronous products by a warpgroup, and the descriptors of their operands."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import (
    DType,
    bfloat16,
    boolean,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    int8,
    int32,
    tfloat32,
    uint8,
    uint64,
)
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, immediate, source, updated

TARGETS = frozenset({"sm_90a"})
THREADS = 128
M = 64
K_BYTES = 32
A_REGISTERS = 4

SWIZZLE_MODES = {None: 0, 128: 1, 64: 2, 32: 3}
"""The top two bits of a descriptor."""
DESCRIPTOR_RANGE = 2**18
"""A descriptor holds an address and two offsets below this, each in units of 16 bytes."""

ACCUMULATORS: dict[tuple[DType, ...], tuple[DType, ...]] = {
    (float16, float16): (float16, float32),
    (bfloat16, bfloat16): (float32,),
    (tfloat32, tfloat32): (float32,),
    **dict.fromkeys(product((float8_e4m3fn, float8_e5m2), repeat=2), (float16, float32)),
    **dict.fromkeys(product((int8, uint8), repeat=2), (int32,)),
}
"""The accumulators that each pair of operands can have."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Wgmma(Instruction):
    """`d = scale_a * a @ scale_b * b + (d if scale_d else 0)`, where each scale is 1 or -1.

    `a` is four registers or a descriptor, and `b` a descriptor. `trans_a` and `trans_b` are 0 where K is
    contiguous in shared memory and 1 where M or N is. A record has only the immediates that PTX gives it.
    """

    shape: tuple[int, int, int]
    a_dtype: DType
    b_dtype: DType
    accumulator_dtype: DType
    a_in_registers: bool
    satfinite: bool


def k_of(dtype: DType) -> int:
    """The K of one product."""
    return K_BYTES // dtype.nbytes


def widths(accumulator_dtype: DType) -> tuple[int, ...]:
    """Every valid N."""
    return (8, 16, 24, *range(32, 257, 16)) if accumulator_dtype is int32 else tuple(range(8, 257, 8))


def require_width(n: int, accumulator_dtype: DType) -> None:
    valid = widths(accumulator_dtype)
    if n not in valid:
        rule = "8, 24 or a multiple of 16" if accumulator_dtype is int32 else "a multiple of 8"
        nearest = " and ".join(map(str, sorted(sorted(valid, key=lambda width: abs(width - n))[:2])))
        raise UsageError(
            f"needs an N that is {rule} up to 256 for {accumulator_dtype}, got {n}; the nearest are {nearest}"
        )


def can_transpose(dtype: DType) -> bool:
    """Whether an operand may have M or N, rather than K, contiguous in shared memory."""
    return dtype.bits == 16


def dense(
    n: int,
    a_dtype: DType,
    b_dtype: DType,
    accumulator_dtype: DType,
    a_in_registers: bool = False,
    satfinite: bool = False,
) -> Wgmma:
    """The record of a product, or an error that says which products exist."""
    accumulators = ACCUMULATORS.get((a_dtype, b_dtype))
    if accumulators is None:
        raise UsageError(
            f"cannot multiply {a_dtype} by {b_dtype}; it takes two of float16, two of bfloat16, "
            "two of tfloat32, any two fp8 types, or any two of int8 and uint8"
        )
    if accumulator_dtype not in accumulators:
        raise UsageError(
            f"needs an accumulator of {' or '.join(map(str, accumulators))} for {a_dtype} × {b_dtype}, "
            f"got {accumulator_dtype}"
        )
    if satfinite and accumulator_dtype is not int32:
        raise UsageError(f"has satfinite for integers only, got {a_dtype}")
    require_width(n, accumulator_dtype)
    return _dense(n, a_dtype, b_dtype, accumulator_dtype, a_in_registers, satfinite)


@cache
def _dense(n: int, a: DType, b: DType, accumulator: DType, a_in_registers: bool, satfinite: bool) -> Wgmma:
    register = dtypes.register_of(accumulator)
    operands = {
        "d": updated(register, M * n // THREADS * accumulator.bits // register.bits),
        "a": source(dtypes.register_of(a), A_REGISTERS) if a_in_registers else source(uint64),
        "b": source(uint64),
        "scale_d": source(boolean),
    }
    if accumulator is not int32:
        operands |= {"scale_a": immediate(), "scale_b": immediate()}
    if can_transpose(a):
        operands |= dict.fromkeys(["trans_b"] if a_in_registers else ["trans_a", "trans_b"], immediate())
    saturation = ".satfinite" if satfinite else ""
    opcode = f"wgmma.mma_async.sync.aligned.m{M}n{n}k{k_of(a)}{saturation}.{accumulator.ptx}.{a.ptx}.{b.ptx}"
    return Wgmma(
        f"{opcode} {', '.join(f'${name}' for name in operands)};",
        operands,
        TARGETS,
        "warpgroup",
        shape=(M, n, k_of(a)),
        a_dtype=a,
        b_dtype=b,
        accumulator_dtype=accumulator,
        a_in_registers=a_in_registers,
        satfinite=satfinite,
    )


FENCE = Instruction("wgmma.fence.sync.aligned;", {}, TARGETS, "warpgroup")
COMMIT = Instruction("wgmma.commit_group.sync.aligned;", {}, TARGETS, "warpgroup")
WAIT = Instruction("wgmma.wait_group.sync.aligned $N;", {"N": immediate()}, TARGETS, "warpgroup")


@cache
def tie(register: DType, count: int) -> Instruction:
    """No PTX at all: it only keeps the compiler from moving work on these registers past it."""
    return Instruction("", {"d": updated(register, count)}, name="tie")


def records() -> Iterable[Instruction]:
    for (a, b), accumulators in ACCUMULATORS.items():
        for accumulator in accumulators:
            saturations = (False, True) if accumulator is int32 else (False,)
            for n, a_in_registers, satfinite in product(widths(accumulator), (False, True), saturations):
                yield dense(n, a, b, accumulator, a_in_registers, satfinite)
    yield from (FENCE, COMMIT, WAIT)

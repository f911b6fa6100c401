"""ldmatrix, stmatrix and movmatrix, which move 8×8 matrices of 16-bit elements."""

from collections.abc import Iterable
from functools import cache
from itertools import product

from numba_tc._isa import targets
from numba_tc._isa.dtypes import uint32
from numba_tc._isa.instruction import Instruction, address, result, source

COUNTS = (1, 2, 4)
ROW_BYTES = 16

MOVMATRIX = Instruction(
    "movmatrix.sync.aligned.m8n8.trans.b16 $d, $a;",
    {"d": result(uint32), "a": source(uint32)},
    scope="warp",
    effects=False,
)


def _modifiers(count: int, trans: bool) -> str:
    return f"sync.aligned.m8n8.x{count}{'.trans' * trans}.shared.b16"


@cache
def load_record(count: int, trans: bool) -> Instruction:
    """Takes the address `p` of one row from each lane, and gives a tuple of `count` registers."""
    operands = {"r": result(uint32, count), "p": address("shared", ROW_BYTES)}
    return Instruction(f"ldmatrix.{_modifiers(count, trans)} $r, [$p];", operands, scope="warp")


@cache
def store_record(count: int, trans: bool) -> Instruction:
    """Takes the address `p` of one row and a tuple `r` of `count` registers from each lane."""
    operands = {"p": address("shared", ROW_BYTES), "r": source(uint32, count)}
    text = f"stmatrix.{_modifiers(count, trans)} [$p], $r;"
    return Instruction(text, operands, targets.since("sm_90a"), scope="warp")


def records() -> Iterable[Instruction]:
    variants = product((load_record, store_record), COUNTS, (False, True))
    return (*(record(count, trans) for record, count, trans in variants), MOVMATRIX)

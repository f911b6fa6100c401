"""Loads and stores of global memory that carry a hint for the caches."""

from collections.abc import Iterable
from functools import cache
from itertools import product

from numba_tc._isa import targets
from numba_tc._isa.dtypes import DType, uint8, uint16, uint32
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, address, result, source

ACCESS_BYTES = (1, 2, 4, 8, 16)
PREFETCH_BYTES = (64, 128, 256)
EVICTIONS = {
    None: "",
    "normal": ".L1::evict_normal",
    "first": ".L1::evict_first",
    "last": ".L1::evict_last",
    "unchanged": ".L1::evict_unchanged",
    "no_allocate": ".L1::no_allocate",
}


def prefetch_modifier(prefetch_bytes: int | None) -> str:
    if prefetch_bytes not in (None, *PREFETCH_BYTES):
        raise UsageError(f"needs 64, 128 or 256 for prefetch_bytes, got {prefetch_bytes}")
    return f".L2::{prefetch_bytes}B" if prefetch_bytes else ""


def _eviction_modifier(evict: str | None) -> str:
    if evict not in EVICTIONS:
        raise UsageError(f"needs one of {', '.join(map(repr, EVICTIONS))} for evict, got {evict!r}")
    return EVICTIONS[evict]


def words(nbytes: int) -> tuple[DType, int]:
    """The type and the number of the registers that carry an access."""
    return {1: uint8, 2: uint16}.get(nbytes, uint32), max(1, nbytes // 4)


def _type_modifier(nbytes: int) -> str:
    word, count = words(nbytes)
    return f"{f'.v{count}' * (count > 1)}.{word.ptx}"


@cache
def load_record(nbytes: int, nc: bool, evict: str | None, prefetch_bytes: int | None) -> Instruction:
    """Takes the address `a`, and gives a tuple of registers."""
    hints = f"{'.nc' * nc}{_eviction_modifier(evict)}{prefetch_modifier(prefetch_bytes)}"
    return Instruction(
        f"ld.global{hints}{_type_modifier(nbytes)} $d, [$a];",
        {"d": result(*words(nbytes)), "a": address("global", nbytes)},
        targets.since("sm_80") if prefetch_bytes == 256 else targets.ALL,
    )


@cache
def store_record(nbytes: int, evict: str) -> Instruction:
    """Takes the address `a` and a tuple `b` of registers."""
    text = f"st.global{_eviction_modifier(evict)}{_type_modifier(nbytes)} [$a], $b;"
    return Instruction(text, {"a": address("global", nbytes), "b": source(*words(nbytes))})


def records() -> Iterable[Instruction]:
    for nbytes, nc, evict, prefetch in product(
        ACCESS_BYTES, (False, True), EVICTIONS, (None, *PREFETCH_BYTES)
    ):
        if nc or evict or prefetch:
            yield load_record(nbytes, nc, evict, prefetch)
    for nbytes, priority in product(ACCESS_BYTES, filter(None, EVICTIONS)):
        yield store_record(nbytes, priority)

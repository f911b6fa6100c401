"""Bulk copies by the Tensor Memory Accelerator: boxes of a tensor map, and plain runs of bytes."""

from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import Literal

from numba_tc._isa import mbarrier, targets
from numba_tc._isa.dtypes import (
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int32,
    int64,
    uint16,
    uint32,
    uint64,
)
from numba_tc._isa.instruction import Instruction, Operand, address, immediate, result, source
from numba_tc._isa.tensor_map import GRANULE_BYTES, RANKS, SHARED_ALIGNMENT

TARGETS = targets.since("sm_90a")

Reach = Literal["block", "cluster", "multicast"]
"""Where a load may land: in this block, in any one block of the cluster, or in several."""
# sm_120a has no hardware for the last two, which ptxas turns into a slow call.
_WITH_CLUSTER_LOADS = frozenset({"sm_90a", "sm_100a"})
LOAD_TARGETS: dict[Reach, frozenset[str]] = {
    "block": TARGETS - _WITH_CLUSTER_LOADS,
    "cluster": TARGETS,
    "multicast": _WITH_CLUSTER_LOADS,
}

_WORDS = (uint32, int32, uint64, int64)
BYTE_REDUCTIONS: dict[str, tuple[DType, ...]] = {
    "add": (uint32, int32, uint64, float16, bfloat16, float32, float64),
    "min": (*_WORDS, float16, bfloat16),
    "max": (*_WORDS, float16, bfloat16),
    "inc": (uint32,),
    "dec": (uint32,),
    "and": _WORDS,
    "or": _WORDS,
    "xor": _WORDS,
}
# A map carries its dtype to the hardware, which faults on a pair that it lacks, such as "and" on int64.
BOX_REDUCTIONS = (
    BYTE_REDUCTIONS
    | {"add": (uint32, int32, uint64, float16, bfloat16, float32)}
    | dict.fromkeys(("and", "or", "xor"), (uint32, int32, uint64))
)

_COMPLETE_TX = "mbarrier::complete_tx::bytes"
_BOX = "[$tensorMap, $tensorCoords]"
_MAP = address("generic", 64)
_BOX_IN_SHARED = address("shared", SHARED_ALIGNMENT)
_SHARED, _GLOBAL = address("shared", GRANULE_BYTES), address("global", GRANULE_BYTES)
_SIZE, _BARRIER = {"size": source(uint32)}, {"mbar": address("shared", mbarrier.NBYTES)}


def _copy(
    opcode: str,
    arguments: str,
    operands: dict[str, Operand],
    reach: Reach = "cluster",
    hinted: bool = False,
    reduction: str = "",
) -> Instruction:
    if reach == "multicast":
        opcode, arguments = f"{opcode}.multicast::cluster", f"{arguments}, $ctaMask"
        operands = operands | {"ctaMask": source(uint16)}
    if hinted:
        opcode, arguments = f"{opcode}.L2::cache_hint", f"{arguments}, $cache_policy"
        operands = operands | {"cache_policy": source(uint64)}
    return Instruction(f"{opcode}{reduction} {arguments};", operands, LOAD_TARGETS[reach])


def _space(reach: Reach) -> str:
    return "shared::cta" if reach == "block" else "shared::cluster"


def _box(rank: int) -> dict[str, Operand]:
    return {"tensorMap": _MAP, "tensorCoords": source(int32, rank)}


@cache
def load_box(rank: int, reach: Reach, hinted: bool) -> Instruction:
    opcode = f"cp.async.bulk.tensor.{rank}d.{_space(reach)}.global.{_COMPLETE_TX}"
    operands = {"dstMem": _BOX_IN_SHARED} | _box(rank) | _BARRIER
    return _copy(opcode, f"[$dstMem], {_BOX}, [$mbar]", operands, reach, hinted)


@cache
def store_box(rank: int, reduce: str | None, hinted: bool) -> Instruction:
    verb, reduction = ("cp.reduce", f".{reduce}") if reduce else ("cp", "")
    opcode = f"{verb}.async.bulk.tensor.{rank}d.global.shared::cta{reduction}.bulk_group"
    return _copy(opcode, f"{_BOX}, [$srcMem]", _box(rank) | {"srcMem": _BOX_IN_SHARED}, hinted=hinted)


@cache
def prefetch_box(rank: int, hinted: bool) -> Instruction:
    return _copy(f"cp.async.bulk.prefetch.tensor.{rank}d.L2.global", _BOX, _box(rank), hinted=hinted)


@cache
def load_bytes(reach: Reach, hinted: bool) -> Instruction:
    opcode = f"cp.async.bulk.{_space(reach)}.global.{_COMPLETE_TX}"
    operands = {"dstMem": _SHARED, "srcMem": _GLOBAL} | _SIZE | _BARRIER
    return _copy(opcode, "[$dstMem], [$srcMem], $size, [$mbar]", operands, reach, hinted)


def store_bytes(reduce: str | None, dtype: DType, hinted: bool) -> Instruction:
    if reduce is None:
        return _store_bytes("", hinted)
    keeps_subnormals = ".noftz" if reduce == "add" and dtype.is_narrow_float else ""
    element = f"b{dtype.bits}" if reduce in ("and", "or", "xor") else dtype.ptx
    return _store_bytes(f".{reduce}{keeps_subnormals}.{element}", hinted)


@cache
def _store_bytes(reduction: str, hinted: bool) -> Instruction:
    opcode = f"{'cp.reduce' if reduction else 'cp'}.async.bulk.global.shared::cta.bulk_group"
    operands = {"dstMem": _GLOBAL, "srcMem": _SHARED} | _SIZE
    return _copy(opcode, "[$dstMem], [$srcMem], $size", operands, hinted=hinted, reduction=reduction)


@cache
def prefetch_bytes(hinted: bool) -> Instruction:
    operands = {"srcMem": _GLOBAL} | _SIZE
    return _copy("cp.async.bulk.prefetch.L2.global", "[$srcMem], $size", operands, hinted=hinted)


SEND_BYTES = _copy(
    f"cp.async.bulk.shared::cluster.shared::cta.{_COMPLETE_TX}",
    "[$dstMem], [$srcMem], $size, [$mbar]",
    {"dstMem": _SHARED, "srcMem": _SHARED} | _SIZE | _BARRIER,
)
PREFETCH_MAP = Instruction("prefetch.tensormap [$a];", {"a": _MAP}, TARGETS)
COMMIT = Instruction("cp.async.bulk.commit_group;", {}, TARGETS)
WAIT = Instruction("cp.async.bulk.wait_group $N;", {"N": immediate()}, TARGETS)
WAIT_FOR_READS = Instruction("cp.async.bulk.wait_group.read $N;", {"N": immediate()}, TARGETS)
FENCES = {
    "shared": Instruction("fence.proxy.async.shared::cta;", {}, TARGETS),
    "global": Instruction("fence.proxy.async.global;", {}, TARGETS),
    "all": Instruction("fence.proxy.async;", {}, TARGETS),
}
POLICIES = {
    eviction: Instruction(
        f"createpolicy.fractional.L2::{eviction}.b64 $cache_policy, 1.0;",
        {"cache_policy": result(uint64)},
        targets.since("sm_80"),
        effects=False,
    )
    for eviction in ("evict_first", "evict_normal", "evict_last")
}


def records() -> Iterable[Instruction]:
    both = (False, True)
    yield from (load_box(*variant) for variant in product(RANKS, LOAD_TARGETS, both))
    yield from (store_box(*variant) for variant in product(RANKS, (None, *BOX_REDUCTIONS), both))
    yield from (prefetch_box(*variant) for variant in product(RANKS, both))
    yield from (load_bytes(*variant) for variant in product(LOAD_TARGETS, both))
    yield from dict.fromkeys(
        store_bytes(reduce, dtype, hinted)
        for reduce, allowed in [(None, (uint32,)), *BYTE_REDUCTIONS.items()]
        for dtype, hinted in product(allowed, both)
    )
    yield from map(prefetch_bytes, both)
    yield from (SEND_BYTES, PREFETCH_MAP, COMMIT, WAIT, WAIT_FOR_READS, *FENCES.values(), *POLICIES.values())

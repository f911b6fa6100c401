"""Thread block clusters: where a block is in one, its peers' memory, and their barrier."""

from collections.abc import Iterable

from numba_tc._isa import targets
from numba_tc._isa.dtypes import int32, uint32, uint64
from numba_tc._isa.instruction import Instruction, address, result, source

TARGETS = targets.since("sm_90a")
MOST_BLOCKS = 8
"""The largest cluster that every GPU with clusters can launch."""


def _special_register(name: str) -> Instruction:
    text = f"mov.u32 $d, %{name};"
    return Instruction(text, {"d": result(int32)}, TARGETS, effects=False, name=f"mov.u32 %{name}")


RANK = _special_register("cluster_ctarank")
SIZE = _special_register("cluster_nctarank")
INDEX = {axis: _special_register(f"clusterid.{axis}") for axis in "xyz"}
COUNT = {axis: _special_register(f"nclusterid.{axis}") for axis in "xyz"}

MAP_SHARED = Instruction(
    "mapa.shared::cluster.u32 $d, $a, $b;",
    {"d": result(uint32), "a": address("shared"), "b": source(uint32)},
    TARGETS,
    effects=False,
)
MAP_GENERIC = Instruction(
    "mapa.u64 $d, $a, $b;",
    {"d": result(uint64), "a": address("generic"), "b": source(uint32)},
    TARGETS,
    effects=False,
)
RANK_OF = Instruction(
    "getctarank.u64 $d, $a;", {"d": result(int32), "a": address("generic")}, TARGETS, effects=False
)

# Not `.aligned`, so that the lanes of a warp may get here apart, as they do after one of them issued a copy.
ARRIVE = Instruction("barrier.cluster.arrive;", {}, TARGETS)
ARRIVE_RELAXED = Instruction("barrier.cluster.arrive.relaxed;", {}, TARGETS)
WAIT = Instruction("barrier.cluster.wait;", {}, TARGETS)


def records() -> Iterable[Instruction]:
    yield from (RANK, SIZE, *INDEX.values(), *COUNT.values())
    yield from (MAP_SHARED, MAP_GENERIC, RANK_OF, ARRIVE, ARRIVE_RELAXED, WAIT)

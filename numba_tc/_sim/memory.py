"""One space of integer addresses over the arguments' own memory and each block's shared memory."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from numba_tc._integers import round_up
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Space
from numba_tc._isa.targets import Target
from numba_tc._sim.hazards import BOUNDS_CURE, FRESH, Access, History, report
from numba_tc._sim.places import Site, Vector

if TYPE_CHECKING:
    from numba_tc._sim.scheduler import Block

REGION_BITS = 40
"""The upper bits of a generic address number its region: none, the cluster's shared memory, then arrays."""
SHARED_BASE = 1 << REGION_BITS
WINDOW_BITS = 18
"""The upper bits of a shared address are the block's rank in its cluster."""
WINDOW = 1 << WINDOW_BITS
POISON = 0xFF
"""NaN in every float type."""
GRANULE = 16

_FIRST_ARRAY = 2
_ALIGNMENT = 256
_DYNAMIC_START = 1024


def host_bytes(pointer: int, nbytes: int) -> Vector:
    return np.frombuffer(memoryview((ctypes.c_ubyte * nbytes).from_address(pointer)), np.uint8)


class Allocation:
    """An array in global memory. Arrays that overlap on the host overlap here."""

    def __init__(self, array: Vector, name: str, region: int, keep_alignment: bool) -> None:
        self.array, self.name = array, name
        self.host_start, end = byte_bounds(array)
        self.bytes = host_bytes(self.host_start, end - self.host_start if array.size else 0)
        self.address = (2 * region + 1) << (REGION_BITS - 1) | keep_alignment * array.ctypes.data % _ALIGNMENT
        self._start = self.address - (array.ctypes.data - self.host_start)

    def locate(self, access: Access, addresses: Vector, nbytes: int) -> Vector:
        starts = addresses - self._start
        outside = starts.view(np.uint64) >= max(len(self.bytes) - nbytes + 1, 0)
        if outside.any():
            report(
                f"out of bounds: {nbytes} bytes from byte {starts[outside][0]} of {self.name}, "
                f"which has {len(self.bytes)}",
                access.describe("reached"),
                cure=BOUNDS_CURE,
            )
        return starts[:, None] + np.arange(nbytes)


class GlobalMemory:
    def __init__(self, keep_alignment: bool) -> None:
        self.keep_alignment = keep_alignment
        self._regions: list[Any] = [None] * _FIRST_ARRAY
        self._placed: dict[int, Allocation] = {}
        self.stores_in_flight: dict[int, Access] = {}
        """The bulk store that last wrote each granule, by host address."""

    def place(self, array: Vector, name: str) -> int:
        """The address of an array's first element."""
        if id(array) not in self._placed:
            self._placed[id(array)] = Allocation(array, name, len(self._regions), self.keep_alignment)
            self._regions.append(self._placed[id(array)])
        return self._placed[id(array)].address

    def place_tensor_map(self, tensor_map: Any) -> int:
        self._regions.append(tensor_map)
        return (len(self._regions) - 1) << REGION_BITS

    def tensor_map_at(self, address: int) -> Any:
        return self._regions[address >> REGION_BITS]

    def allocation(self, access: Access, region: int) -> Allocation:
        found = self._regions[region] if 0 <= region < len(self._regions) else None
        if not isinstance(found, Allocation):
            problem = "out of bounds: an address that is in no array in global memory"
            report(problem, access.describe("reached"), cure=BOUNDS_CURE)
        return found

    def require_landed(self, access: Access, host_addresses: Vector) -> None:
        for granule in (host_addresses // GRANULE).ravel().tolist():
            store = self.stores_in_flight.get(granule)
            if store is not None and store.in_flight:
                report(
                    "read of data that is still in flight to global memory",
                    store.describe("written"),
                    access.describe("then read"),
                    cure=f"first wait for it with {store.kind.wait}",
                )


@dataclass(frozen=True)
class SharedArray:
    start: int
    nbytes: int
    name: str


class SharedLayout:
    """Where the shared arrays are, which is the same in every block. A gap after each catches overruns."""

    def __init__(self, target: Target, dynamic_bytes: int, moves_shared: bool) -> None:
        self._target, self._moves_shared = target, moves_shared
        self._static_bytes = 0
        self.dynamic = SharedArray(_DYNAMIC_START, dynamic_bytes, "dynamic shared memory")
        self.arrays = [self.dynamic]
        self._by_key: dict[Any, SharedArray] = {}
        self._require_fit()

    def allocate(self, site: Site, order: int, nbytes: int, alignment: int) -> SharedArray:
        key = site, order, nbytes
        if key not in self._by_key:
            self._static_bytes += nbytes
            self._require_fit()
            last = self.arrays[-1]
            start = round_up(last.start + last.nbytes + GRANULE, alignment)
            self._by_key[key] = SharedArray(start, nbytes, f"the shared array of line {site.line}")
            self.arrays.append(self._by_key[key])
        return self._by_key[key]

    def _require_fit(self) -> None:
        target, total = self._target, self._static_bytes + self.dynamic.nbytes
        if total > target.shared_bytes:
            raise UsageError(
                f"needs {total} bytes of shared memory, {self.dynamic.nbytes} of them for the launch's "
                f"shared_bytes, and {target} has {target.shared_bytes}"
            )
        if self._static_bytes > target.static_shared_bytes and not self._moves_shared:
            raise UsageError(
                f"needs {self._static_bytes} bytes of shared memory, and on {target} "
                f"{target.static_shared_bytes} may be static; under tc.jit it can have {target.shared_bytes}"
            )

    def name_byte(self, offset: int) -> str:
        array = next((array for array in reversed(self.arrays) if array.start <= offset), self.dynamic)
        size = "" if 0 <= offset - array.start < array.nbytes else f", which has {array.nbytes}"
        return f"byte {offset - array.start} of {array.name}{size}"


class SharedMemory:
    """One block's."""

    def __init__(self, layout: SharedLayout) -> None:
        self._layout = layout
        self._known_arrays = 0
        self.bytes = np.empty(WINDOW, np.uint8)
        self.history = History(WINDOW, layout.name_byte)

    def locate(self, access: Access, addresses: Vector, nbytes: int) -> Vector:
        for array in self._layout.arrays[self._known_arrays :]:
            self.bytes[array.start : array.start + array.nbytes] = POISON
            self.history.state_of[array.start : array.start + array.nbytes] = FRESH
            self._known_arrays += 1
        return (addresses[:, None] + np.arange(nbytes)) & (WINDOW - 1)


def _by_number(numbers: Vector) -> Iterator[tuple[int, Any]]:
    """Each number that occurs, with an index of where."""
    distinct = set(numbers.tolist())
    for number in sorted(distinct):
        yield number, (slice(None) if len(distinct) == 1 else numbers == number)


def block_at(access: Access, rank: int) -> Block:
    """The block of the accessing thread's cluster that a shared address with this rank points into."""
    own = access.warps[0].block
    if rank == own.rank:
        return own
    blocks = own.cluster.blocks
    if not 0 <= rank < len(blocks):
        problem = f"out of bounds: shared memory of block {rank} in a cluster of {len(blocks)}"
        report(problem, access.describe("reached"), cure="keep the rank and the index in range")
    blocks[rank].admit_visitor(access)
    return blocks[rank]


def _parts(access: Access, space: Space, addresses: Vector) -> Iterator[tuple[Any, Any]]:
    """The memories that addresses point into, each with an index of its addresses."""
    memory = access.warps[0].block.launch.memory
    if space == "shared":
        addresses = addresses + SHARED_BASE
    is_shared = addresses >> REGION_BITS == 1
    for number, index in _by_number(
        np.where(is_shared, ~(addresses >> WINDOW_BITS), addresses >> REGION_BITS)
    ):
        if number < 0 and space != "global":
            yield block_at(access, ~number - (SHARED_BASE >> WINDOW_BITS)).shared, index
        else:
            yield memory.allocation(access, number), index


def read(access: Access, space: Space, addresses: Vector, nbytes: int, lanes: Vector) -> Vector:
    """The bytes at int64 addresses, one row for each. `lanes[i]` is who reads row i."""
    launch = access.warps[0].block.launch
    rows = np.empty((len(addresses), nbytes), np.uint8)
    for memory, index in _parts(access, space, addresses):
        where = memory.locate(access, addresses[index], nbytes)
        if isinstance(memory, SharedMemory):
            memory.history.read(access, where, lanes[index])
            launch.count_conflicts(access, where, lanes[index])
        elif launch.memory.stores_in_flight:
            launch.memory.require_landed(access, where[:, ::GRANULE] + memory.host_start)
        rows[index] = memory.bytes[where]
    launch.activity += 1
    return rows


def write(access: Access, space: Space, addresses: Vector, rows: Vector, lanes: Vector) -> None:
    """Store one row of bytes at each address."""
    launch = access.warps[0].block.launch
    for memory, index in _parts(access, space, addresses):
        where = _writable(access, memory, addresses[index], rows.shape[1])
        if isinstance(memory, SharedMemory):
            memory.history.write(access, where, lanes[index], memory.bytes[where] != rows[index])
            launch.count_conflicts(access, where, lanes[index])
        memory.bytes[where] = rows[index]
    launch.activity += 1


def cells(access: Access, addresses: Vector, dtype: np.dtype[Any], lanes: Vector) -> list[Vector]:
    """For an atomic: a view of the one element at each generic address."""
    views: list[Any] = [None] * len(addresses)
    for memory, index in _parts(access, "generic", addresses):
        where = _writable(access, memory, addresses[index], dtype.itemsize)
        if isinstance(memory, SharedMemory):
            memory.history.write(access, where, lanes[index], np.ones(where.shape, bool))
        for row, start in zip(np.arange(len(addresses))[index], where[:, 0]):
            views[row] = memory.bytes[start : start + dtype.itemsize].view(dtype)
    return views


def global_run(access: Access, address: int, nbytes: int) -> Vector:
    """A view of bytes in global memory, to be written."""
    allocation = access.warps[0].block.launch.memory.allocation(access, address >> REGION_BITS)
    start = _writable(access, allocation, np.array([address]), nbytes)[0, 0] if nbytes else 0
    return allocation.bytes[start : start + nbytes]


def _writable(access: Access, memory: Allocation | SharedMemory, addresses: Vector, nbytes: int) -> Vector:
    if isinstance(memory, Allocation) and not memory.array.flags.writeable:
        raise UsageError(f"needs an array that it may write, and {memory.name} is read-only")
    return memory.locate(access, addresses, nbytes)

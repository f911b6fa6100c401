"""The backend: one run of an operation's body, for the lanes of a warp that called it at one place."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from greenlet import getcurrent

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import HazardError, UsageError
from numba_tc._isa.instruction import Instruction, Space
from numba_tc._sim import instructions, memory, scalars
from numba_tc._sim.exchange import Gatherer, scatter
from numba_tc._sim.functions import call_in_each_lane
from numba_tc._sim.hazards import PLAIN, Access, Kind, report
from numba_tc._sim.places import LANE_IDS, WARP, Lanes, Site, Vector, lanes_of
from numba_tc._staging.backend import Backend, Raw, caller
from numba_tc._staging.operation import Operation
from numba_tc._staging.values import Value

if TYPE_CHECKING:
    from numba_tc._sim.scheduler import Thread, Warp


@lru_cache(maxsize=4096, typed=True)
def _integer_constant(number: int, dtype: DType) -> Vector:
    if dtype.is_integer or dtype is dtypes.pointer:
        number = scalars.integer_type(dtype)(number)
    return np.full(WARP, int(number), dtype.numpy)


class Batch(Backend):
    """A raw value is a vector of 32 lanes that nothing modifies. Only those in `lanes` mean anything."""

    checked = simulated = True

    def __init__(self, warp: Warp, site: Site, threads: Sequence[Thread]) -> None:
        self.warp, self.site, self.threads = warp, site, threads
        self.block = warp.block
        self.launch = warp.block.launch
        self.target = self.launch.target
        self.lanes = lanes_of(sum([1 << thread.lane for thread in threads]))
        self.collective: tuple[str, str] | None = None
        """The instruction at which it waits for other threads, and its scope."""
        self.awaits_mbarrier = False
        self._allocations = 0

    def run(self, operation: Operation) -> Sequence[Any]:
        """Run the body on the threads' arguments, and return what each lane gets back."""
        self.name = operation.name
        token = caller.set(self)
        try:
            args, kwargs = Gatherer(self).arguments()
            return scatter(operation.body(*args, **kwargs), self.lanes)
        except UsageError as error:
            error.args = (f"{self.name}: {error}",)
            raise
        finally:
            caller.reset(token)

    def wait_until(self, can_resume: Callable[[], Any], awaited: Callable[[], str]) -> None:
        """Let other threads run meanwhile. `awaited` completes "waiting ..." in a report of a deadlock."""
        if not can_resume():
            self.can_resume, self.awaited, self.runner = can_resume, awaited, getcurrent()
            self.warp.blocked.append(self)
            self.runner.parent.switch()

    def poll_failed(self, awaited: Callable[[], str]) -> None:
        """End the warp's turn, since it probably spins until another does something."""
        self.awaited, self.warp.polling = awaited, self

    def access(self, kind: Kind = PLAIN, warps: Sequence[Warp] = ()) -> Access:
        """An access by the active lanes, which is over at once unless its kind is asynchronous."""
        if kind.wait:
            return Access(kind, self.site, warps or (self.warp,), self.lanes, self.lanes.bits)
        return Access(kind, self.site, (self.warp,), self.lanes, 0, [(self.warp.agent, self.warp.tick)])

    @contextmanager
    def only(self, lanes: Lanes) -> Iterator[None]:
        outer, self.lanes = self.lanes, lanes
        try:
            yield
        finally:
            self.lanes = outer

    def spread(self, rows: Vector, lanes: Vector | None = None) -> Vector:
        """One row for each active lane, as one for each of the 32."""
        full = np.zeros((WARP, *rows.shape[1:]), rows.dtype)
        full[self.lanes.ids if lanes is None else lanes] = rows
        return full

    def constant(self, number: Any, dtype: DType) -> Vector:
        if isinstance(number, int):
            return _integer_constant(number, dtype)
        return scalars.convert(np.full(WARP, number), dtype)

    def binary(self, name: str, left: Value, right: Value) -> Vector:
        if name in ("floordiv", "mod"):  # which the GPU computes unsigned
            rule = "// and % need numbers that are not negative, or a constant power of two; got {} and {}"
            self.require(Value(dtypes.boolean, (left.raw >= 0) & (right.raw >= 0)), rule, (left, right))
        return getattr(operator, name)(left.raw, right.raw)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Raw:
        return np.where(condition.raw, if_true.raw, if_false.raw)

    def convert(self, value: Value, dtype: DType) -> Vector:
        return scalars.convert(value.raw, dtype)

    def join(self, parts: Sequence[Value], dtype: DType) -> Vector:
        if len(parts) == 1:
            return parts[0].raw.view(dtype.numpy)
        return scalars.pack(np.array([part.raw for part in parts]), parts[0].dtype, dtype)[0]

    def split(self, value: Value, dtype: DType) -> Sequence[Vector]:
        return list(scalars.unpack(value.raw[None], dtype))

    def special_register(self, name: str) -> Vector:
        if name == "laneid":
            return LANE_IDS.astype(np.int32)
        register, axis = name.split(".")
        if register == "tid":
            return self.launch.thread_index_vectors[self.warp.number, "xyz".index(axis)]
        sizes = {"ntid": self.launch.block, "ctaid": self.block.index, "nctaid": self.launch.grid}[register]
        return self.constant(getattr(sizes, axis), dtypes.int32)

    def execute(self, instruction: Instruction, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        vectors = {
            name: np.array([register.raw for register in given])
            if isinstance(given, tuple)
            else getattr(given, "raw", given)
            for name, given in inputs.items()
        }
        return instructions.execute(self, instruction, vectors)

    def allocate_shared(self, nbytes: int | None, alignment: int) -> Vector:
        layout = self.launch.shared_layout
        self._allocations += 1
        array = (
            layout.dynamic
            if nbytes is None
            else layout.allocate(self.site, self._allocations, nbytes, alignment)
        )
        start = memory.SHARED_BASE + self.block.rank * memory.WINDOW + array.start
        return self.constant(start, dtypes.pointer)

    def to_address(self, pointer: Value, space: Space) -> Vector:
        if space == "generic":
            return pointer.raw
        is_shared = pointer.raw >> memory.REGION_BITS == 1
        self.require(Value(dtypes.boolean, is_shared == (space == "shared")), f"needs {space} memory", ())
        return pointer.raw.astype(np.uint32) if space == "shared" else pointer.raw

    def to_pointer(self, address: Value, space: Space) -> Vector:
        return address.raw.astype(np.uint64) + memory.SHARED_BASE if space == "shared" else address.raw

    def addresses(self, vector: Vector, alignment: int = 1) -> Vector:
        """The active lanes' addresses, as `memory` takes them."""
        chosen = vector[self.lanes.ids].astype(np.int64)
        if alignment > 1 and (excess := chosen % alignment).any():
            with self.only(self.lanes.where(vector % alignment != 0)):
                report(
                    f"misaligned access: {self.name} needs an address aligned to {alignment} bytes, "
                    f"got one that is {excess[excess != 0][0]} past that",
                    self.access().describe("reached"),
                    cure=f"start at a multiple of {alignment} bytes, padding the rows if need be",
                )
        return chosen

    def load(self, address: Value, space: Space, dtype: DType, count: int) -> Sequence[Vector]:
        if not self.lanes.bits:
            return [self.constant(0, dtype)] * count
        nbytes = count * dtype.nbytes
        addresses = self.addresses(address.raw, count * dtypes.part_of(dtype).nbytes)
        rows = memory.read(self.access(), space, addresses, nbytes, self.lanes.ids)
        return list(self.spread(rows).view(dtype.numpy).T)

    def store(self, address: Value, space: Space, values: Sequence[Value]) -> None:
        if self.lanes.bits:
            addresses = self.addresses(address.raw, len(values) * dtypes.part_of(values[0].dtype).nbytes)
            rows = np.ascontiguousarray(np.array([value.raw for value in values]).T[self.lanes.ids])
            memory.write(self.access(), space, addresses, rows.view(np.uint8), self.lanes.ids)

    def when(self, condition: Value) -> Any:
        return self.only(self.lanes.where(condition.raw))

    def branch(
        self,
        condition: Value,
        if_true: Callable[[], Sequence[Value]],
        if_false: Callable[[], Sequence[Value]],
    ) -> Sequence[Value]:
        taken = self.lanes.where(condition.raw)
        if taken.bits in (0, self.lanes.bits):
            return if_true() if taken.bits else if_false()
        with self.only(taken):
            chosen = if_true()
        with self.only(lanes_of(self.lanes.bits & ~taken.bits)):
            return _merged(taken, chosen, if_false())

    def loop(
        self,
        condition: Callable[[Sequence[Value]], Value],
        body: Callable[[Sequence[Value]], Sequence[Value]],
        carried: Sequence[Value],
        may_unroll: bool,
    ) -> Sequence[Value]:
        entered = self.lanes
        with self.only(entered):
            while (looping := self.lanes.where(condition(carried).raw)).bits:
                self.lanes = looping
                stepped = body(carried)
                carried = stepped if looping.bits == entered.bits else _merged(looping, stepped, carried)
        return carried

    def call(self, function: Any, args: Sequence[Any]) -> Any:
        return call_in_each_lane(self, function, args)

    def require(self, condition: Value, message: str, details: Sequence[Value]) -> None:
        failing = self.lanes.where(~condition.raw)
        if failing.bits:
            text = message.format(*(detail.raw[failing.ids[0]] for detail in details))
            raise HazardError(f"{self.name}: {text}\n  in {self.warp.name(failing)}\n    {self.site}")

    def declare(self, name: str, value: tuple[int, ...]) -> None:
        self.launch.declare(name, value)


def _merged(lanes: Lanes, inside: Sequence[Value], outside: Sequence[Value]) -> list[Value]:
    return [Value(a.dtype, np.where(lanes.mask, a.raw, b.raw)) for a, b in zip(inside, outside)]

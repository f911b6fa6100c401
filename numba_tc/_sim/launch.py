"""One launch of a kernel: its arguments, its clusters, and the loop that runs them."""

from __future__ import annotations

import contextvars
import inspect
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from greenlet import getcurrent
from numba import cuda

from numba_tc._integers import ceil_div
from numba_tc._isa import cluster as cluster_isa
from numba_tc._isa import dtypes, targets
from numba_tc._isa.errors import UsageError
from numba_tc._isa.grids import checked_launch
from numba_tc._isa.targets import Target
from numba_tc._python import tuple_like
from numba_tc._sim import scalars
from numba_tc._sim.arrays import DeviceArray
from numba_tc._sim.bank_conflicts import BankConflicts
from numba_tc._sim.barriers import MBarrier
from numba_tc._sim.exchange import Shared
from numba_tc._sim.hazards import Access
from numba_tc._sim.memory import GlobalMemory, SharedLayout
from numba_tc._sim.namespace import Namespace, python_function
from numba_tc._sim.places import EVERY_LANE, WARP, Vector, lanes_of
from numba_tc._sim.scheduler import Cluster, Dim3, report_deadlock
from numba_tc._staging.operation import Operation
from numba_tc._staging.tensor_map import StagedTensorMap
from numba_tc._staging.values import Value

# In rounds, each of which gives every warp a turn.
_LONGEST_FLIGHT = 64
_POLLS_BEFORE_NEXT_CLUSTER = 32
_POLLS_BEFORE_DEADLOCK = 2000


@dataclass(frozen=True)
class Simulation:
    """A kernel on the CPU. Launch it as `simulation[grid, block, stream, shared_bytes](*args)`."""

    kernel: Any
    target: Target
    bank_conflicts: bool = False
    keep_alignment: bool = False
    """Whether arrays are aligned as on the host, rather than as their copies on a device would be."""

    def __post_init__(self) -> None:
        if python_function(self.kernel) is None:
            raise UsageError(f"tc.simulate needs a @cuda.jit or @tc.jit kernel, got {self.kernel!r}")

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., BankConflicts | None]:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise UsageError(
                f"needs [grid, block] or [grid, block, stream, shared_bytes], got {configuration}"
            )
        grid, block, _, shared_bytes = (*configuration, 0, 0)[:4]
        return lambda *args: Launch(self, grid, block, shared_bytes).run(args)

    def __call__(self, *args: Any) -> None:
        raise UsageError("needs a launch configuration: tc.simulate(kernel)[grid, block](*args)")


class Launch:
    """Clusters run one after another, unless one spins on what a later one will do."""

    def __init__(self, simulation: Simulation, grid: Any, block: Any, shared_bytes: int) -> None:
        self.target = simulation.target
        grid, block, shared_bytes = checked_launch(grid, block, shared_bytes)
        self.grid, self.block = Dim3.of(*grid), Dim3.of(*block)
        self.thread_indices = self.block.points()
        warps = ceil_div(len(self.thread_indices), WARP)
        padded = np.resize(np.array(self.thread_indices, np.int32), (warps, WARP, 3))
        self.thread_index_vectors: Vector = np.ascontiguousarray(padded.transpose(0, 2, 1))

        self.memory = GlobalMemory(simulation.keep_alignment)
        moves_shared = getattr(simulation.kernel, "moves_shared", False)
        self.shared_layout = SharedLayout(self.target, shared_bytes, moves_shared)
        self.namespace = Namespace()
        self.function = self.namespace.simulated(simulation.kernel)
        self.sample_results: dict[Any, list[Any]] = {}
        """What each function of scalars has returned, by the types of its arguments."""
        self.scheduler = getcurrent()
        self.context = contextvars.Context()
        self.context.run(np.seterr, all="ignore")

        self.agents = itertools.count()
        self.landing: list[MBarrier] = []
        """The mbarriers that wait for nothing but copies."""
        self.rounds = self.activity = 0
        self._conflicts = BankConflicts() if simulation.bank_conflicts else None
        self._swapped: list[tuple[Vector, Vector]] = []
        self._running: list[Cluster] = []
        self._started = 0
        self.cluster = Dim3.of(1)
        if sizes := getattr(simulation.kernel, "cluster", None):
            self.declare("cluster", sizes)

    @property
    def cluster_counts(self) -> Dim3:
        return Dim3.of(*map(operator.floordiv, self.grid, self.cluster))

    def declare(self, name: str, value: Any) -> None:
        if name == "threads":
            if tuple(self.block) != (value[0], 1, 1):
                given = "×".join(map(str, self.block)).removesuffix("×1").removesuffix("×1")
                raise UsageError(f"needs a block of {value[0]} threads, got one of {given}")
            return
        sizes = Dim3.of(*value)
        if sizes == self.cluster:
            return
        if math.prod(self.cluster) > 1 or self._started > 1:
            raise UsageError(f"needs one cluster size for the whole launch, got {self.cluster} and {sizes}")
        if not self.target.has(cluster_isa.TARGETS):
            raise UsageError(f"clusters exist on sm_90a and later, and the target is {self.target}")
        if any(map(operator.mod, self.grid, sizes)):
            raise UsageError(f"needs a grid that is a multiple of the cluster {sizes}, got {self.grid}")
        self.cluster = sizes
        for cluster in self._running:
            cluster.populate()

    def count_conflicts(self, access: Access, where: Vector, lanes: Vector) -> None:
        if self._conflicts is not None:
            self._conflicts.count(access, where, lanes)

    def run(self, args: tuple[Any, ...]) -> BankConflicts | None:
        names = inspect.signature(self.function).bind(*args).arguments
        self.args = [
            self._argument(arg, f"argument {name}")
            for arg, name in zip(args, itertools.chain(names, itertools.count(len(names))))
        ]
        try:
            while self._start_cluster():
                self._run_clusters()
        finally:
            for cluster in self._running:
                for thread in (thread for warp in cluster.warps for thread in warp.threads if thread):
                    thread.throw()  # a parked greenlet would never be collected
        for array, native in self._swapped:
            array[...] = native
        return self._conflicts

    def _argument(self, arg: Any, name: str) -> Any:
        if type(arg) in (cuda.In, cuda.Out, cuda.InOut):
            is_copied = type(arg) is cuda.In and isinstance(arg.value, np.ndarray)
            arg = arg.value.copy(order="K") if is_copied else arg.value
        arg = getattr(arg, "_ary", arg)  # a device array of Numba's own simulator
        if isinstance(arg, np.ndarray) and not np.ma.isMaskedArray(arg):
            if not arg.dtype.isnative:
                swapped, arg = arg, arg.astype(arg.dtype.newbyteorder("="))
                arg.flags.writeable = swapped.flags.writeable
                self._swapped += [(swapped, arg)] if swapped.flags.writeable else []
            return DeviceArray.of(arg, self.memory, name)
        if isinstance(arg, tuple):
            parts = [self._argument(part, f"{name}[{index}]") for index, part in enumerate(arg)]
            return tuple_like(arg, parts)
        if hasattr(arg, "layout") and not getattr(arg, "on_device", True):
            address = Value(dtypes.uint64, np.full(WARP, self.memory.place_tensor_map(arg), np.uint64))
            return Shared(StagedTensorMap(address, arg.layout, arg.readonly), lanes_of(EVERY_LANE))
        if type(arg) in (float, complex):
            return np.array(arg)[()]
        if hasattr(arg, "__dlpack__") or hasattr(arg, "__cuda_array_interface__") or hasattr(arg, "owner"):
            raise UsageError(
                f"tc.simulate needs NumPy arrays, and {name} is a {type(arg).__name__} of another kind"
            )
        if not (arg is None or callable(arg) or scalars.dtype_of(arg) or hasattr(arg, "prototype")):
            raise UsageError(
                f"tc.simulate needs arrays, numbers or tuples, and {name} is a {type(arg).__name__}"
            )
        return self.namespace.simulated(arg)

    def _start_cluster(self) -> bool:
        counts = self.cluster_counts
        if self._started == math.prod(counts):
            return False
        rest, x = divmod(self._started, counts.x)
        self._running.append(Cluster(self, Dim3.of(x, rest % counts.y, rest // counts.y)))
        self._started += 1
        return True

    def _run_clusters(self) -> None:
        polling_rounds = futile_rounds = 0
        while warps := [warp for cluster in self._running for warp in cluster.warps if warp.live]:
            self.rounds += 1
            activity = self.activity
            moved = [warp for warp in warps if warp.take_turn()]
            is_idle = all(warp.polling for warp in moved)
            landed = (is_idle or self.rounds % _LONGEST_FLIGHT == 0) and self._land()
            if landed or not is_idle:
                polling_rounds = futile_rounds = 0
                continue
            polling_rounds += 1
            futile_rounds = futile_rounds + 1 if activity == self.activity else 0
            if not moved or futile_rounds > _POLLS_BEFORE_DEADLOCK:
                for barrier in self.landing:
                    barrier.report_bytes()
                report_deadlock(warps)
            if polling_rounds % _POLLS_BEFORE_NEXT_CLUSTER == 0 and self._start_cluster():
                futile_rounds = 0
        self._running.clear()
        self.landing.clear()
        self.memory.stores_in_flight.clear()

    def _land(self) -> bool:
        waiting = len(self.landing)
        self.landing = [barrier for barrier in self.landing if not barrier.land()]
        return len(self.landing) < waiting


def evaluate(body: Callable[[], Any], target: Any = "sm_90a") -> Any:
    """Run the body of an operation in one thread, with no kernel, and return its staged result."""
    results = []

    @Operation
    def record() -> None:
        results.append(body())

    def kernel() -> None:
        record()

    kernel.__module__ = "kernel"  # the simulator's own functions are not taken for kernel code
    Simulation(kernel, targets.of(target))[1, 1]()
    return results[0]

"""The barriers of a pipeline, so that a kernel does not count phases."""

from __future__ import annotations

from dataclasses import dataclass

from numba_tc import cluster, mbarrier, tma, warp
from numba_tc._isa import dtypes, wgmma
from numba_tc._isa.errors import UsageError
from numba_tc._staging.backend import active
from numba_tc._staging.barriers import Barriers
from numba_tc._staging.control import when
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, constant, narrowed, select
from numba_tc.tile import teams


@dataclass(frozen=True, repr=False)
class Ring(Struct):
    """A position in a ring of stages that TMA fills and warps empty. Each side keeps a copy of its own.

    ring.acquire(nbytes)                       ring.wait()
    tile.copy_async(..., ring.barrier)         acc = tile.matmul(a[ring.stage], ...)
    ring = ring.next()                         ring.release()
                                               ring = ring.next()
    """

    stage: Value
    """Which of the stages this is."""
    _parity: Value
    _full: Barriers
    _empty: Barriers
    _blocks: int

    @property
    def barrier(self) -> Barriers:
        """What the copies into this stage report to."""
        return self._full[self.stage]

    @operation
    def acquire(self, nbytes: Scalar) -> None:
        """In the one thread that copies: wait until the stage is free, and expect `nbytes` for it."""
        self.wait_until_free()
        mbarrier.arrive_expect_tx(self.barrier, nbytes)

    @operation
    def wait_until_free(self) -> None:
        """The first half of `acquire`, for a producer whose whole warp runs the loop.

        A lane that waits alone while the rest go on spins, which takes issue slots from other warps.
        """
        mbarrier.wait(self._empty[self.stage], self._parity ^ 1)

    @operation
    def wait(self) -> None:
        """Wait until the stage is full."""
        mbarrier.wait(self.barrier, self._parity)

    @operation(scope="warp")
    def release(self, only_wgmma: bool = False) -> None:
        """Say that this warp has done with the stage.

        An arrival can overtake the warp's loads, so a fence comes first. `only_wgmma=True` saves that on
        Hopper, for a stage that nothing else has read.
        """
        if not (constant(only_wgmma, "only_wgmma", bool) and active().target.has(wgmma.TARGETS)):
            tma.fence()
        warp.sync()
        lane = warp.lane()
        with when(lane < self._blocks):
            mbarrier.arrive(self._empty[self.stage], lane if self._blocks > 1 else None)

    @operation
    def next(self, steps: Scalar = 1) -> Ring:
        """The position `steps` stages on."""
        stages, stage = len(self._full), self.stage + narrowed(steps)
        if isinstance(steps, int) and steps == 1:
            wraps = stage == stages
            return self.replaced(
                stage=select(wraps, 0, stage), _parity=self._parity ^ cast(wraps, dtypes.int32)
            )
        return self.replaced(stage=stage % stages, _parity=self._parity ^ stage // stages % 2)

    @operation
    def previous(self) -> Ring:
        """The position before this one, whose product is done after `tile.wait_prior(1)`."""
        wraps = self.stage == 0
        stage = select(wraps, len(self._full), self.stage) - 1
        return self.replaced(stage=stage, _parity=self._parity ^ cast(wraps, dtypes.int32))

    def __repr__(self) -> str:
        return f"a ring of {len(self._full)} stages"


@operation(scope="warp")
def ring(stages: int, warps: int, blocks: int = 1) -> Ring:
    """The first position in a new ring, from sm_90 on. Every thread calls it; it ends in a barrier.

    Args:
        warps: How many warps of a block release each stage.
        blocks: The size of the cluster, if its blocks fill one another's stages by multicast. They then
            call `cluster.sync` before they end.

    Example:
        `loading = using = tile.ring(4, warps=8)`
    """
    if min(constant(stages, "stages"), constant(warps, "warps"), constant(blocks, "blocks")) < 1:
        raise UsageError(f"needs at least one stage, warp and block; got {stages}, {warps} and {blocks}")
    full, empty = mbarrier.shared(stages), mbarrier.shared(stages)
    with when(teams.threads_of(None)[0] == 0):
        for stage in range(stages):
            mbarrier.init(full[stage], 1)
            mbarrier.init(empty[stage], warps * blocks)
        mbarrier.fence_init()
    if blocks > 1:
        cluster.arrive(relaxed=True)
        cluster.wait()
    else:
        teams.barrier(None)
    first = cast(0, dtypes.int32)
    return Ring(first, first, full, empty, blocks)

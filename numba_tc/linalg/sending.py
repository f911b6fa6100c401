"""A warp's strips of the result on their way to global memory, through buffers in shared memory.

A multiprocessor needs thousands of cycles to write a large tile, and its tensor cores would idle meanwhile.
So strips that cannot leave at once may wait in registers, rounded, and go during the next tile's product.

    at once     | multiply 0 | store 0 | multiply 1 | store 1 |
    deferred    | multiply 0 | multiply 1 | multiply 2 |
                               0  0  0  0   1  1  1  1   2222
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from numba_tc import staged, tile, tma, warp
from numba_tc.staged import Scalar, Struct, Value, Window, branch, cast, for_range, int32, round_all, when
from numba_tc.tile import RegisterTile
from numba_tc.warp import lane

STRIP_ROWS = 16

Strip = tuple[RegisterTile, ...]
"""The same elements of each result."""
Queue = tuple[tuple[Strip, ...], Value]
"""The strips that wait, and how many cuts of the tile have gone."""


@dataclass(frozen=True)
class Route:
    """All that is fixed about how strips leave."""

    uses_tma: bool = False
    """Otherwise the warp's own threads store them."""
    order: str = "row"
    """Of the buffers. Under TMA it is that of the results."""
    buffers: int = 1
    """How many strips a warp can have in shared memory."""
    deferred: int = 0
    """How many of a tile's last strips wait in registers. Under TMA, at least `buffers` must not."""
    cuts: int = 1
    """Threads store a strip in this many runs of rows. A burst would hold up the loads behind it."""


@dataclass(frozen=True)
class Sender(Struct):
    """It counts a tile's strips row by row."""

    route: Route
    tops: range
    lefts: tuple[int, ...]
    """Where the strips start, from the warp's first element."""
    results: tuple[Any, ...]
    """Arrays, or their tensor maps."""
    buffers: tuple[tile.SharedTile, ...]
    """For each result, those of all warps."""
    warp: Value
    corner: tuple[Value, ...]
    """The matrix, the row and the column of the warp's first element."""
    own: tuple[Scalar, ...]
    """The row and the column before which a neighbour stores the same results, if there are such."""
    queue: Queue

    @classmethod
    def idle(
        cls, route: Route, tops: range, lefts: tuple[int, ...], results: Any, buffers: Any, index: Value
    ) -> Sender:
        blank = tuple(tile.zeros(each.shape, each.dtype, tile.team(1)) for each in buffers)
        queue = (blank,) * route.deferred, cast(len(tops) * len(lefts) * route.cuts, int32)
        corner = (cast(0, int32),) * 3
        return cls(route, tops, lefts, results, buffers, index, corner, corner[1:], queue)

    @property
    def _strips(self) -> int:
        return len(self.tops) * len(self.lefts)

    def take(self, corner: tuple[Value, ...], own: tuple[Value, ...], strips: Iterable[Strip]) -> Sender:
        """Send a tile's strips, but for those that are deferred."""
        self._flush()
        sender, at_once, waiting = (
            self.replaced(corner=corner, own=own),
            self._strips - self.route.deferred,
            [],
        )
        for number, strip in enumerate(strips):
            if number < at_once:
                sender._send(strip, number)
            else:
                pairs = zip(strip, self.buffers)
                waiting.append(tuple(x.holding(round_all(x.elements, to.dtype)) for x, to in pairs))
        queue = tuple(waiting), cast(at_once * self.route.cuts, int32)
        return sender.replaced(queue=queue) if waiting else self

    def trickle(self, step: Scalar, steps: Scalar, lag: Scalar) -> Sender:
        """Send the next cut if it is due. They are spread over the steps; a `lag` of 1 is half a gap."""
        if not self.route.deferred:
            return self
        gaps, left = self.route.deferred * self.route.cuts + 1, self._cuts_left(self.queue)
        is_due = (left > 0) & ((steps - step) * (2 * gaps) <= (2 * left + 1 - lag) * steps)
        return self.replaced(queue=branch(is_due, lambda: self._send_cut(self.queue), lambda: self.queue))

    def close(self) -> None:
        """Send the rest, and wait until shared memory may go."""
        self._flush()
        if self.route.uses_tma:
            with when(warp.elect()):
                tma.wait_prior(0, reads_only=True)

    def _cuts_left(self, queue: Queue) -> Value:
        return self._strips * self.route.cuts - queue[1]

    def _flush(self) -> None:
        if self.route.deferred:
            staged.repeat_while(lambda queue: self._cuts_left(queue) > 0, self._send_cut, self.queue)

    def _send(self, strip: Strip, number: int) -> None:
        self._write_buffers(strip, number)
        if self.route.cuts == 1:
            self._store_buffers(number, 0)
        else:
            for_range(0, self.route.cuts, 1, lambda cut, _: self._store_buffers(number, cut))

    def _send_cut(self, queue: Queue) -> Queue:
        (waiting, sent), cuts = queue, self.route.cuts

        def start_strip() -> tuple[Strip, ...]:
            self._write_buffers(waiting[0], sent // cuts)
            return *waiting[1:], waiting[-1]  # They move up, since registers cannot be indexed at run time.

        remaining = branch(cuts == 1 or sent % cuts == 0, start_strip, lambda: waiting)
        self._store_buffers(sent // cuts, sent % cuts)
        return remaining, sent + 1

    def _buffers_of(self, number: Scalar) -> list[tile.SharedTile]:
        return [tiles[self.warp * self.route.buffers + number % self.route.buffers] for tiles in self.buffers]

    def _stores_since_last_use(self, number: Scalar) -> int:
        """Of a strip's buffers. They are fewer as a tile starts, if the last one ended within a round."""
        buffers, over = self.route.buffers, self._strips % self.route.buffers
        return over - 1 if isinstance(number, int) and number < over else buffers - 1

    def _write_buffers(self, strip: Strip, number: Scalar) -> None:
        if self.route.uses_tma:
            with when(warp.elect()):
                tma.wait_prior(self._stores_since_last_use(number), reads_only=True)
        warp.sync()  # the buffers' last strips have left
        for buffer, values in zip(self._buffers_of(number), strip):
            tile.write(buffer, (0, 0), values)
        if self.route.uses_tma:
            tma.fence()
        warp.sync()

    def _store_buffers(self, number: Scalar, cut: Scalar) -> None:
        (matrix, row, column), across, width = self.corner, len(self.lefts), self.buffers[0].shape[1]
        left = staged.smaller(number % across * width, self.lefts[-1])
        corner = matrix, row + number // across * self.tops.step, column + left
        pairs, rows = zip(self.results, self._buffers_of(number)), STRIP_ROWS // self.route.cuts

        def is_own(stop: int = width) -> Scalar:
            """Whether any of the strip's columns before `stop` is."""
            return (corner[1] >= self.own[0]) & (corner[2] + stop > self.own[1]) if self.own else True

        if self.route.uses_tma:
            with when(warp.elect()):
                with when(is_own()):
                    for result, buffer in pairs:
                        tile.store_async(result, corner, buffer)
                tma.commit()
        elif self.route.cuts == 1:
            with when(is_own()):
                for result, buffer in pairs:
                    tile.write(result, corner, buffer, tile.team(1))
        else:
            for result, buffer in pairs:
                _store_rows(Window.at(result, corner, buffer.shape), buffer, cut * rows, rows, is_own)


def _store_rows(
    window: Window, buffer: tile.SharedTile, top: Scalar, count: int, is_own: Callable[[int], Scalar]
) -> None:
    """An element to a lane, which is quicker here than shifting them into aligned vectors."""
    places = [(down, across) for down in range(count) for across in range(0, buffer.shape[1], 32)]
    addresses = [buffer.locate((top + down, lane()), (0, across)) for down, across in places]
    elements = [staged.load(address, "shared", buffer.dtype) for address in addresses]
    first = window.address(top, lane())
    for (down, across), element in zip(places, elements):
        is_inside = (lane() < window.stops[1] - across) & is_own(across + 32) & (top + down < window.stops[0])
        staged.store(window.address(down, across, first), "global", element, is_inside)

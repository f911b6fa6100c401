"""Copies between arrays and shared tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numba_tc import cluster, pipeline, tma
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.control import branch, for_range, require, when
from numba_tc._staging.narrow_floats import round_all
from numba_tc._staging.operation import operation
from numba_tc._staging.tensor_map import StagedTensorMap
from numba_tc._staging.values import Scalar, Value, constant, larger, narrowed, select, smaller
from numba_tc._staging.windows import Window
from numba_tc.tile import boxes, teams
from numba_tc.tile.shared_tiles import PIECE_BYTES, SharedTile, as_shared_tile

_IN_FLIGHT = 8
"""How many single elements a thread loads before it stores them."""

_MOST_UNROLLED_BOXES = 4
"""Each holds a register for its coordinate, and a thread that only copies has few."""

Place = tuple[Scalar, Scalar]


class _Element(NamedTuple):
    """The two addresses of an element, and whether each may be used."""

    in_tile: Value
    is_in_tile: Scalar
    in_array: Value
    is_in_array: Scalar


@operation(scope="warp")
def copy(destination: SharedTile, source: Any, index: Any, warps: Any = None) -> None:
    """Fill a shared tile from `source[index]` on, with zeros for what lies outside the array.

    All threads of the block call it, or those of `warps`. The array may have any strides and any dtype,
    which is rounded to the tile's. Leading indices pick a matrix from a batch.

    Example:
        `tile.copy(a, x, (i, k))`
    """
    if isinstance(source, StagedTensorMap):
        raise UsageError("needs an array; a tensor map goes with tile.copy_async and a barrier")
    teams.barrier(warps)
    copy_async(destination, source, index, warps=warps)
    pipeline.commit()
    pipeline.wait_prior(0)
    teams.sync(warps)


@operation
def copy_async(
    destination: SharedTile,
    source: Any,
    index: Any,
    barrier: Any = None,
    *,
    warps: Any = None,
    aligned: bool = False,
    multicast: int | tuple[int, int] = 1,
    eviction: str | None = None,
) -> None:
    """Start filling a shared tile, with zeros for what lies outside the source.

    From an array, all threads of the block or of `warps` call it. `pipeline.commit`, `pipeline.wait_prior`
    and `tile.sync` then finish it. It uses cp.async where the array has the tile's dtype and order and
    its lines are aligned to 16 bytes. `aligned=True` promises that, and an index that is not negative,
    which leaves out the code for other arrays.

    From a `tile.tensor_map`, one thread calls it, and `barrier` receives `destination.nbytes` bytes.
    With `multicast=n`, each block of a cluster of `n` loads a part of the tile for all of them. With
    `multicast=(n, step)`, each `n` blocks of a larger cluster whose ranks are `step` apart do so.

    Example:
        `tile.copy_async(a[ring.stage], a_map, (i, k), ring.barrier)`
    """
    tile = as_shared_tile(destination, "destination")
    if isinstance(source, StagedTensorMap):
        _load_boxes(tile, source, index, barrier, multicast, eviction)
        return
    if barrier is not None or multicast != 1 or eviction is not None:
        raise UsageError(f"takes barrier, multicast and eviction only with a tensor map, got {source}")
    window, threads = Window.at(source, index, tile.shape), teams.threads_of(warps)
    # No array has the dtype tfloat32, so there the promise is one of float32 that is rounded already.
    has_dtype = source.dtype is tile.dtype or (aligned is True and source.dtype.numpy == tile.dtype.numpy)
    is_fast = has_dtype and source.space != "shared"
    if is_fast:
        is_fast = window.has_aligned_runs(tile.inner_axis, PIECE_BYTES) & window.starts_inside
    if constant(aligned, "aligned", bool):
        require(
            is_fast, f"was promised an aligned array with the dtype and order of {tile}, and an index in it"
        )
        is_fast = True
    branch(
        is_fast, lambda: _load_pieces(tile, window, *threads), lambda: _load_elements(tile, window, *threads)
    )


def _each_piece(
    tile: SharedTile, thread: Value, threads: Scalar, visit: Callable[[Place, tuple[int, int]], None]
) -> None:
    """Deal out the 16-byte pieces. `visit` gets a piece's position as a place and a constant beyond it."""
    (lines, length), run = tile.along_lines(tile.shape), PIECE_BYTES // tile.dtype.nbytes
    across = length // run
    if not (isinstance(threads, int) and threads % across == 0):
        for_range(
            thread,
            lines * across,
            threads,
            lambda i, _: visit(tile.along_lines((i // across, i % across * run)), (0, 0)),
        )
        return
    line, step = thread // across, threads // across
    for further in range(0, lines, step):
        with when(further + step <= lines or line < lines - further):
            visit(tile.along_lines((line, thread % across * run)), tile.along_lines((further, 0)))


def _load_pieces(tile: SharedTile, window: Window, thread: Value, threads: Scalar) -> None:
    inner, outer = tile.inner_axis, 1 - tile.inner_axis

    def load(place: Place, beyond: tuple[int, int]) -> None:
        nbytes = smaller(larger((window.stops[inner] - place[inner]) * tile.dtype.nbytes, 0), PIECE_BYTES)
        nbytes = select(place[outer] + beyond[outer] < window.stops[outer], nbytes, 0)
        source = _piece_address(tile, window, place, beyond)
        pipeline.copy_bytes(tile.locate(place, beyond), source, PIECE_BYTES, nbytes)

    _each_piece(tile, thread, threads, load)


def _piece_address(tile: SharedTile, window: Window, place: Place, beyond: tuple[int, int]) -> Value:
    line, along = tile.along_lines(place)
    first = memory.offset(window.address(*tile.along_lines((line, 0))), along * tile.dtype.nbytes)
    return window.address(*beyond, start=first)


def _each_element(
    tile: SharedTile, window: Window, thread: Value, threads: Scalar, visit: Callable[[list[_Element]], None]
) -> None:
    """Deal out the elements, a few at a time, so that neighbouring threads are neighbours in the array."""
    axis = {"C": 1, "F": 0}.get(window.array.layout, tile.inner_axis)
    lines, length, order = tile.shape[1 - axis], tile.shape[axis], 1 if axis else -1

    def element(place: Any, beyond: Any, is_in_tile: Scalar, is_in_array: Scalar) -> _Element:
        address = window.address(beyond[0], beyond[1], start=window.address(*place))
        return _Element(tile.locate(place, beyond), is_in_tile, address, is_in_array)

    def clipped(first: Value, _: None) -> None:
        numbers = [first + i * threads + thread for i in range(_IN_FLIGHT)]
        places = [
            ((number // length, number % length)[::order], number < lines * length) for number in numbers
        ]
        visit(
            [
                element(at, (0, 0), exists, window.has(0, at[0]) & window.has(1, at[1]))
                for at, exists in places
            ]
        )

    def line_by_line(first: Value, _: None) -> None:
        """Each thread keeps its places in a line, so its addresses differ by little more than constants."""
        steps = [(line, along) for line in range(_IN_FLIGHT) for along in range(0, length, threads)]
        visit([element((first, thread)[::order], step[::order], True, True) for step in steps])

    comes_out_even = isinstance(threads, int) and length / threads in (1, 2, 4) and lines % _IN_FLIGHT == 0
    branch(
        comes_out_even and window.is_whole,
        lambda: for_range(0, lines, _IN_FLIGHT, line_by_line),
        lambda: for_range(0, lines * length, _IN_FLIGHT * threads, clipped),
    )


def _load_elements(tile: SharedTile, window: Window, thread: Value, threads: Scalar) -> None:
    array = window.array

    def load(elements: list[_Element]) -> None:
        values = [
            memory.load(each.in_array, array.space, array.dtype, 1, each.is_in_array)[0] for each in elements
        ]
        for each, value in zip(elements, round_all(values, tile.dtype)):
            memory.store(each.in_tile, "shared", [value], each.is_in_tile)

    _each_element(tile, window, thread, threads, load)


def copy_out(array: Any, index: Any, tile: SharedTile, warps: Any) -> None:
    """Write a shared tile to an array, clipped at its edges, with no barrier."""
    window, (thread, threads) = Window.at(array, index, tile.shape), teams.threads_of(warps)
    array.require_writable()
    run = PIECE_BYTES // tile.dtype.nbytes

    def store_piece(place: Place, beyond: tuple[int, int]) -> None:
        values = memory.load(tile.locate(place, beyond), "shared", tile.dtype, run)
        is_inside = (place[0] + beyond[0] < window.stops[0]) & (place[1] + beyond[1] < window.stops[1])
        memory.store(_piece_address(tile, window, place, beyond), array.space, values, is_inside)

    def store_elements(elements: list[_Element]) -> None:
        values = [memory.load(each.in_tile, "shared", tile.dtype, 1, each.is_in_tile)[0] for each in elements]
        for each, value in zip(elements, round_all(values, array.dtype)):
            memory.store(each.in_array, array.space, [value], each.is_in_array)

    is_fast = array.dtype is tile.dtype
    if is_fast:
        ends_evenly = window.stops[tile.inner_axis] % run == 0
        is_fast = window.has_aligned_runs(tile.inner_axis, PIECE_BYTES) & window.starts_inside & ends_evenly
    branch(
        is_fast,
        lambda: _each_piece(tile, thread, threads, store_piece),
        lambda: _each_element(tile, window, thread, threads, store_elements),
    )


def _coordinates(index: Any, corner: Place) -> tuple[Scalar, ...]:
    if not (isinstance(index, tuple) and len(index) >= 2):
        raise UsageError(f"needs an index that ends in (row, column), got {index}")
    return *index[:-2], narrowed(index[-2]) + corner[0], narrowed(index[-1]) + corner[1]


def _load_boxes(
    tile: SharedTile, tensor_map: Any, index: Any, barrier: Any, multicast: Any, eviction: str | None
) -> None:
    blocks, step = (
        constant(each, "multicast")
        for each in (multicast if isinstance(multicast, tuple) else (multicast, 1))
    )
    corners = boxes.corners(tile, tensor_map, blocks)
    share, rank, mask = len(corners) // blocks, 0, None
    if blocks > 1:
        own = cluster.rank()
        rank = own // step % blocks
        mask = sum(1 << block * step for block in range(blocks)) << own - rank * step

    def load(corner: Place) -> None:
        tma.load(
            tile.unswizzled(corner), tensor_map, _coordinates(index, corner), barrier, mask, eviction=eviction
        )

    is_one_to_a_panel = not any(tile.along_lines(corner)[0] for corner in corners)
    if share > _MOST_UNROLLED_BOXES and blocks == 1 and is_one_to_a_panel:
        down, across = corners[1]
        for_range(0, share, 1, lambda number, _: load((number * down, number * across)), may_unroll=False)
        return
    for number in range(share):
        corner: Place = corners[number]
        for block in range(1, blocks):
            other = corners[block * share + number]
            corner = select(rank == block, other[0], corner[0]), select(rank == block, other[1], corner[1])
        load(corner)


@operation
def store_async(tensor_map: Any, index: Any, source: SharedTile, *, eviction: str | None = None) -> None:
    """Start writing a shared tile through a `tile.tensor_map`, clipped at the array's far edges.

    One thread calls it after `tile.sync`. `tma.commit` and `tma.wait_prior` then finish it.

    Example:
        `tile.store_async(y_map, (i, j), staging)`
    """
    tile = as_shared_tile(source, "source")
    if not isinstance(tensor_map, StagedTensorMap):
        raise UsageError(f"needs a tensor map, got {tensor_map}; tile.store takes an array")
    for corner in boxes.corners(tile, tensor_map):
        tma.store(tensor_map, _coordinates(index, corner), tile.unswizzled(corner), eviction=eviction)

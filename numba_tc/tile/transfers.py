"""Register tiles from and to memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numba_tc._isa import ldmatrix as ldmatrix_isa
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.control import branch, when
from numba_tc._staging.instructions import available, execute
from numba_tc._staging.narrow_floats import round_all
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, unpack
from numba_tc._staging.windows import Window
from numba_tc.tile import teams
from numba_tc.tile.copies import copy_out
from numba_tc.tile.register_tiles import RegisterTile, arrangement, as_register_tile
from numba_tc.tile.shared_tiles import Index, SharedTile, as_shared_tile, in_fours


def _run_length(tile: RegisterTile, nbytes: int) -> int:
    """How many of a thread's elements one access can move where rows are contiguous."""
    return 2 if tile.shape[1] > 1 and nbytes <= 8 else 1


def _accesses(tile: RegisterTile, window: Window, run: int, clipped: bool) -> Iterator[tuple[Value, Scalar]]:
    """The address of each run of a thread's elements, and whether it is in the array."""
    row, column = tile.origin
    first = window.address(row, column)
    for down, across in tile.offsets[::run]:
        if run > 1:
            address = window.address(down, 0, first) + across * window.array.dtype.nbytes
        else:
            address = window.address(down, across, first)
        yield address, window.has(0, row + down) & window.has(1, column + across) if clipped else True


def _whole_or_clipped(tile: RegisterTile, window: Window, move: Any) -> Any:
    run = _run_length(tile, window.array.dtype.nbytes)
    is_fast = window.is_whole
    if run > 1:
        is_fast = is_fast & window.has_aligned_runs(1, run * window.array.dtype.nbytes)
    return branch(is_fast, lambda: move(run, False), lambda: move(1, True))


@operation(scope="warp")
def load(source: Any, index: Any, shape: tuple[int, int], warps: Any) -> RegisterTile:
    """The register tile of `shape` that starts at `source[index]`, in the source's dtype.

    The source is a shared tile, or an array of any strides, outside which there are zeros. A 1-d array
    gives a tile of one row or one column. `warps` is as for `tile.full`.

    Example:
        `acc = acc + tile.load(bias, j, (1, 128), acc.warps)`
    """
    if isinstance(source, SharedTile):
        return read(source, index, shape, warps)
    tile = arrangement(shape, warps)
    window = Window.at(source, index, tile.shape)

    def move(run: int, clipped: bool) -> RegisterTile:
        accesses = _accesses(tile, window, run, clipped)
        runs = [memory.load(address, source.space, source.dtype, run, inside) for address, inside in accesses]
        return tile.holding([value for values in runs for value in values])

    return _whole_or_clipped(tile, window, move)


@operation(scope="warp")
def store(destination: Any, index: Any, source: RegisterTile | SharedTile, warps: Any = None) -> None:
    """Write a tile from `destination[index]` on: rounded to its dtype, and clipped at an array's edges.

    A register tile goes to an array of any strides or to a shared tile. A shared tile goes to an array, by
    all threads of the block or those of `warps`. Integers and fp8 saturate.

    Example:
        `tile.store(y, (i, j), acc)`
    """
    if isinstance(source, SharedTile):
        write(destination, index, source, warps)
        teams.barrier(warps)
        return
    tile = as_register_tile(source, "source")
    if isinstance(destination, SharedTile):
        tile.warps.sync()
        write(destination, index, tile)
        teams.sync(tile.warps)
        return
    window = Window.at(destination, index, tile.shape)
    destination.require_writable()
    values = round_all(tile.elements, destination.dtype)

    def move(run: int, clipped: bool) -> None:
        for start, (address, inside) in zip(
            range(0, len(tile.offsets), run), _accesses(tile, window, run, clipped)
        ):
            memory.store(address, destination.space, values[start : start + run], inside)

    with when(tile.is_first_holder):
        _whole_or_clipped(tile, window, move)


def _shifted(index: Index, by: Index) -> Index:
    return index[0] + by[0], index[1] + by[1]


def _checked(shared: SharedTile, name: str, index: Any, tile: RegisterTile) -> Index:
    multiples = (1 if tile.shape[0] == 1 else 8), (1 if tile.shape[1] == 1 else 8)
    return as_shared_tile(shared, name).inside(index, tile.shape, multiples)


def _is_made_of_matrices(shared: SharedTile, tile: RegisterTile) -> bool:
    """Whether each register is a thread's share of an 8×8 matrix of ldmatrix and stmatrix."""
    return shared.dtype.bits == 16 and 1 not in tile.shape


@operation(scope="warp")
def read(source: SharedTile, index: Any, shape: tuple[int, int], warps: Any) -> RegisterTile:
    """`tile.load` from a shared tile, at multiples of 8, with ldmatrix where it can."""
    tile = arrangement(shape, warps)
    index = _checked(source, "source", index, tile)
    if _is_made_of_matrices(source, tile):
        registers = source.load_matrices(
            _shifted(index, tile.warp_origin), tile.offsets[::2], not source.inner_axis
        )
        return tile.holding(unpack(registers, source.dtype))
    run = _run_length(tile, source.dtype.nbytes) if source.inner_axis else 1
    addresses = [source.locate(_shifted(index, tile.origin), offset) for offset in tile.offsets[::run]]
    return tile.holding(
        [value for address in addresses for value in memory.load(address, "shared", source.dtype, run)]
    )


@operation(scope="warp")
def write(destination: Any, index: Any, source: RegisterTile | SharedTile, warps: Any = None) -> None:
    """`tile.store` to or from a shared tile, with no barrier.

    A register tile goes to a shared tile, at multiples of 8, with stmatrix where it can. A shared tile goes
    to an array, by all threads of the block or those of `warps`.
    """
    if isinstance(source, SharedTile):
        copy_out(destination, index, as_shared_tile(source, "source"), warps)
        return
    if not isinstance(destination, SharedTile):
        raise UsageError(f"needs a shared tile, got {destination}; tile.store takes an array")
    index = _checked(destination, "destination", index, as_register_tile(source, "source"))
    tile = source.holding(round_all(source.elements, destination.dtype))
    if _is_made_of_matrices(destination, tile) and available(ldmatrix_isa.store_record(4, False)):
        for corners, registers in zip(in_fours(tile.offsets[::2]), in_fours(tile.registers)):
            address = destination.matrix_rows(_shifted(index, tile.warp_origin), corners)
            execute(
                ldmatrix_isa.store_record(len(corners), not destination.inner_axis), p=address, r=registers
            )
        return
    run, elements = _run_length(tile, tile.dtype.nbytes) if destination.inner_axis else 1, tile.elements
    with when(tile.is_first_holder):
        for start in range(0, len(tile.offsets), run):
            address = destination.locate(_shifted(index, tile.origin), tile.offsets[start])
            memory.store(address, "shared", elements[start : start + run])

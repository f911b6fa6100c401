"""The TMA boxes that fill a shared tile."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from numba_tc import tma
from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._isa.tensor_map import LONGEST_BOX, inner_axis_of
from numba_tc._runtime.libraries import view_of
from numba_tc._runtime.tensor_map import TensorMap
from numba_tc._staging.tensor_map import StagedTensorMap
from numba_tc.tile.shared_tiles import PIECE_BYTES, SharedTile, as_shape, panel_width


def box(
    shape: Sequence[int], dtype: Any, order: str = "row", blocks: int = 1
) -> tuple[tuple[int, int], int | None]:
    """The box and the swizzle of a tensor map for such a shared tile, whose loads `blocks` blocks share."""
    shape = as_shape(tuple(map(operator.index, shape)) if isinstance(shape, Sequence) else shape)
    if order not in ("row", "col") or blocks < 1:
        raise UsageError(f'needs the order "row" or "col" and at least one block, got {order!r} and {blocks}')
    nbytes = dtypes.of(dtype).nbytes
    lines, length = shape if order == "row" else shape[::-1]
    width = panel_width(length * nbytes)
    panels = length * nbytes // width
    for cuts in range(1, lines // 8 + 1):
        if (
            width >= PIECE_BYTES
            and lines % (8 * cuts) == 0
            and lines <= cuts * LONGEST_BOX
            and panels * cuts % blocks == 0
        ):
            extents = lines // cuts, width // nbytes
            return extents if order == "row" else extents[::-1], None if width == PIECE_BYTES else width
    raise UsageError(
        f"needs lines of a multiple of 16 bytes, and a multiple of {8 * blocks} of them; got {shape}"
    )


def tensor_map(array: Any, shape: Sequence[int], blocks: int = 1, **options: Any) -> TensorMap:
    """A tensor map, made on the host, for copies between `array` and shared tiles of `shape`.

    The tiles lie along the last two axes, and have the array's order. `blocks` is the size of the cluster
    for a multicast copy. Other options are those of `tma.tensor_map`.

    Example:
        `a_map = tile.tensor_map(a, (128, 64))`
    """
    view = view_of(array)
    inner_axis = inner_axis_of(view.shape, view.strides, view.dtype) - len(view.shape)
    if len(view.shape) < 2 or inner_axis < -2:
        raise UsageError(
            f"needs matrices with unit stride along one of the last two axes, got strides {view.strides}"
        )
    extents, swizzle = box(shape, view.dtype, "row" if inner_axis == -1 else "col", blocks)
    return tma.tensor_map(array, (1,) * (len(view.shape) - 2) + extents, swizzle=swizzle, **options)


def corners(tile: SharedTile, tensor_map: StagedTensorMap, blocks: int = 1) -> list[tuple[int, int]]:
    """Where in the tile each of the map's boxes starts, in the order of their addresses."""
    tile.require_whole_panels()
    layout = tensor_map.layout
    lines, length = tile.along_lines(tile.shape)
    box_lines, box_length = tile.along_lines((1, *layout.box)[-2:])
    suits = (
        layout.dtype.numpy == tile.dtype.numpy
        and layout.inner_axis - layout.rank == tile.inner_axis - 2
        and (layout.swizzle, box_length * tile.dtype.nbytes) == (tile.swizzle, tile.width)
        and layout.nbytes == box_lines * tile.width
        and box_lines % 8 == 0 == lines % box_lines
    )
    starts = list(itertools.product(range(0, length, box_length), range(0, lines, box_lines)))
    if not suits or len(starts) % blocks:
        shared = f", blocks={blocks}" * (blocks > 1)
        raise UsageError(
            f"cannot fill {tile} from {tensor_map}; make the map with "
            f"tile.tensor_map(array, {tile.shape}{shared}) from an array of the tile's dtype and order"
        )
    return [tile.along_lines((line, place)) for place, line in starts]

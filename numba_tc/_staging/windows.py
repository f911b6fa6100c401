"""The part of an array that a tile covers, clipped at the array's edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.backend import active
from numba_tc._staging.control import require
from numba_tc._staging.memory import Array
from numba_tc._staging.values import Scalar, Value, cast, larger, narrowed, smaller


@dataclass(frozen=True)
class Window:
    """The part of an array that a tile covers. Places count from its corner, in int32 for any array."""

    array: Array
    corner: Value
    """The address of the tile's first element, which need not be in the array."""
    shape: tuple[int, int]
    strides: tuple[Scalar, Scalar]
    starts: tuple[Scalar, Scalar]
    stops: tuple[Scalar, Scalar]
    """The rows and the columns from `starts` up to these are in the array."""

    @classmethod
    def at(cls, array: Any, index: Any, shape: tuple[int, int]) -> Window:
        """`shape` elements from `array[index]` on. A 1-d array is a row, or a column for such a shape."""
        if not isinstance(array, Array):
            raise UsageError(f"needs an array to copy to or from, got {array}")
        indices = array.indices(index)
        if array.ndim == 0 or (array.ndim == 1 and 1 not in shape):
            raise UsageError(f"needs an array of 2 or more dimensions for {shape[0]}×{shape[1]}, got {array}")
        if active().checked:
            for position, size in zip(indices[:-2], array.shape):
                require(
                    (position >= 0) & (position < size),
                    "index {} is outside an axis of size {}",
                    position,
                    size,
                )
        axes = list(zip(indices, array.shape, array.strides))[-2:]
        if array.ndim == 1:
            axes.insert(int(shape[0] > 1), (0, 1, 0))
        firsts = [cast(first, dtypes.int64) if isinstance(first, Value) else first for first, _, _ in axes]

        def clipped(place: Scalar, axis: int) -> Scalar:
            return narrowed(smaller(larger(place, 0), shape[axis]))

        starts = clipped(-firsts[0], 0), clipped(-firsts[1], 1)
        stops = clipped(axes[0][1] - firsts[0], 0), clipped(axes[1][1] - firsts[1], 1)
        return cls(array, array.address(indices), shape, (axes[0][2], axes[1][2]), starts, stops)

    def address(self, row: Scalar, column: Scalar, start: Value | None = None) -> Value:
        """Of the element that lies so far from the corner, or from the address `start`."""
        address = self.corner if start is None else start
        for place, stride in zip((row, column), self.strides):
            if isinstance(place, Value):
                place = cast(place, dtypes.int32 if self.array.space == "shared" else dtypes.int64)
            address = memory.offset(address, place * stride)
        return address

    def has(self, axis: int, place: Scalar) -> Scalar:
        return (place >= self.starts[axis]) & (place < self.stops[axis])

    @property
    def starts_inside(self) -> Scalar:
        return (self.starts[0] | self.starts[1]) == 0

    @property
    def is_whole(self) -> Scalar:
        return self.starts_inside & (self.stops[0] == self.shape[0]) & (self.stops[1] == self.shape[1])

    def has_aligned_runs(self, axis: int, nbytes: int) -> Scalar:
        """Whether every line along `axis` is contiguous and starts at a multiple of `nbytes`."""
        pitch = self.strides[1 - axis] if self.shape[1 - axis] > 1 else 0
        is_contiguous = self.strides[axis] == self.array.dtype.nbytes
        if is_contiguous is False:
            return False
        return is_contiguous & (self.corner % nbytes == 0) & (pitch % nbytes == 0)

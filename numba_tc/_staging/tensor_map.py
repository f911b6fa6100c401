"""A tensor map as operations see it."""

from __future__ import annotations

from dataclasses import dataclass

from numba_tc._isa.dtypes import DType
from numba_tc._isa.tensor_map import BoxLayout
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Value


class HasBoxLayout:
    """The facts of a map that are constants in a kernel, under the same names there and on the host."""

    layout: BoxLayout
    readonly: bool

    @property
    def box(self) -> tuple[int, ...]:
        """The shape of what one copy moves, in the array's axis order."""
        return self.layout.box

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.layout.dtype

    @property
    def swizzle(self) -> int | None:
        """The width in bytes of the swizzle in shared memory."""
        return self.layout.swizzle

    @property
    def nbytes(self) -> int:
        """The bytes of one box: what a barrier must expect for each load."""
        return self.layout.nbytes


@dataclass(frozen=True, repr=False)
class StagedTensorMap(HasBoxLayout, Struct):
    address: Value
    """The generic address of its 128 bytes, a uint64."""
    layout: BoxLayout
    readonly: bool = False

    def __repr__(self) -> str:
        return f"a tensor map of {self.layout}"

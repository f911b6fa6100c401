"""The part of a matrix that one thread holds for wmma, mma or wgmma."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._staging.control import require
from numba_tc._staging.elementwise import Elementwise
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Static
from numba_tc._staging.values import Scalar, Value, cast, narrowed, pack, select, special_register, unpack


@dataclass(frozen=True)
class FragmentType(Static):
    """What `wmma.fragment`, `mma.fragment` and `wgmma.fragment` return."""

    family: Literal["wmma", "mma", "wgmma"]
    role: Literal["a", "b", "accumulator"]
    shape: tuple[int, int, int]
    dtype: DType
    count: int
    """The elements in each thread."""
    layout: Callable[[FragmentType, Scalar, Scalar], tuple[Scalar, Scalar]] | None
    """The row and column of a thread's element, where PTX defines them."""

    @property
    def register_count(self) -> int:
        return self.count * self.dtype.bits // dtypes.register_of(self.dtype).bits

    @operation
    def from_registers(self, registers: Sequence[Scalar]) -> Fragment:
        """The fragment that these registers hold; the inverse of `fragment.registers`."""
        if not isinstance(registers, tuple) or len(registers) != self.register_count:
            raise UsageError(f"needs a tuple of {self.register_count} registers for {self}, got {registers}")
        return Fragment(self, tuple(cast(register, dtypes.register_of(self.dtype)) for register in registers))

    def filled(self, scalar: Scalar) -> Fragment:
        return Fragment(self, pack([cast(scalar, self.dtype)] * self.count))

    def prototype(self) -> Fragment:
        return Fragment(self, (Value(dtypes.register_of(self.dtype), None),) * self.register_count)

    def __repr__(self) -> str:
        return f'{self.family}.fragment("{self.role}", {self.shape}, {self.dtype})'


@dataclass(frozen=True, repr=False)
class Fragment(Elementwise):
    """An immutable value: `len(f)`, `f[i]`, arithmetic, and the methods below."""

    type: FragmentType
    registers: tuple[Value, ...]

    @property
    def elements(self) -> tuple[Value, ...]:
        return unpack(self.registers, self.type.dtype)

    def __len__(self) -> int:
        return self.type.count

    def __getitem__(self, index: Scalar) -> Value:
        index = self._checked(index)
        elements = self.elements
        if isinstance(index, int):
            return elements[index]
        chosen = elements[0]
        for position, element in enumerate(elements[1:], 1):  # folds away in an unrolled loop
            chosen = select(index == position, element, chosen)
        return chosen

    @operation
    def replace(self, index: Scalar, scalar: Scalar) -> Fragment:
        """A copy whose element `index` is `scalar`."""
        index, new = self._checked(index), cast(scalar, self.type.dtype)
        return self._with_elements([select(index == i, new, old) for i, old in enumerate(self.elements)])

    @operation
    def position(self, index: Scalar) -> tuple[Scalar, Scalar]:
        """The row and column of this thread's element `index`."""
        if self.type.layout is None:
            raise UsageError(f"PTX does not define the layout of {self.type}; mma's fragments have one")
        thread = (
            special_register("tid.x") % 128 if self.type.family == "wgmma" else special_register("laneid")
        )
        return self.type.layout(self.type, thread, self._checked(index))

    def _checked(self, index: Scalar) -> Scalar:
        index = narrowed(index)
        require((index >= 0) & (index < len(self)), f"index {{}} is outside {len(self)} elements", index)
        return index

    def _with_elements(self, elements: Sequence[Value]) -> Fragment:
        return self.replaced(type=replace(self.type, dtype=elements[0].dtype), registers=pack(elements))

    def _broadcast(self, matrices: Sequence[Any]) -> tuple[Fragment, list[Sequence[Value]]]:
        for other in matrices:
            if not isinstance(other, Fragment) or replace(other.type, dtype=self.type.dtype) != self.type:
                raise UsageError(f"needs a scalar or a fragment laid out as {self.type}, got {other}")
        return self, [other.elements for other in matrices]

    def __repr__(self) -> str:
        return repr(self.type)

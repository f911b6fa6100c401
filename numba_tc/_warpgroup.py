"""The values that wgmma works on: descriptors of shared operands, and accumulators in flight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from numba_tc._fragment import Fragment, FragmentType
from numba_tc._isa import wgmma as isa
from numba_tc._isa.dtypes import DType, uint32, uint64
from numba_tc._isa.errors import UsageError
from numba_tc._isa.tensor_map import GRANULE_BYTES, require_swizzle
from numba_tc._staging.control import require
from numba_tc._staging.instructions import execute
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, join, narrowed, split


def encode_descriptor(
    address: Value, leading_bytes: Scalar, stride_bytes: Scalar, swizzle: int | None
) -> Value:
    """The 64 bits that tell wgmma where an operand is. Adding `n` moves it on by `16 * n` bytes."""
    require_swizzle(swizzle)
    start = cast(address, uint32) % isa.DESCRIPTOR_RANGE // GRANULE_BYTES
    low = start | _in_granules(leading_bytes, "leading_bytes") << 16
    high = _in_granules(stride_bytes, "stride_bytes") | isa.SWIZZLE_MODES[swizzle] << 30
    return join([low, cast(high, uint32)], uint64)


def _in_granules(nbytes: Scalar, name: str) -> Scalar:
    nbytes = narrowed(nbytes)
    is_valid = (nbytes >= 0) & (nbytes < isa.DESCRIPTOR_RANGE) & (nbytes % GRANULE_BYTES == 0)
    require(is_valid, f"needs a multiple of 16 from 0 to below 2**18 for {name}, got {{}}", nbytes)
    return (nbytes if isinstance(nbytes, int) else cast(nbytes, uint32)) // GRANULE_BYTES


def tie(registers: Sequence[Value]) -> tuple[Value, ...]:
    """The same registers, but the compiler moves no work on them across this point."""
    return execute(isa.tie(registers[0].dtype, len(registers)), d=tuple(registers))


@dataclass(frozen=True, repr=False)
class Descriptor(Struct):
    """An operand of wgmma in shared memory."""

    bits: Value
    dtype: DType
    transposed: bool = False
    """Whether M or N, rather than K, is contiguous."""

    @operation
    def advanced(self, nbytes: Scalar) -> Descriptor:
        """The descriptor of the operand that starts `nbytes` later, a multiple of 16: one addition."""
        low, high = split(self.bits, uint32)
        return self.replaced(bits=join([low + _in_granules(nbytes, "nbytes"), high], uint64))

    def __repr__(self) -> str:
        return f"a descriptor of {self.dtype}"


@dataclass(frozen=True, repr=False)
class InFlight(Struct):
    """An accumulator that the tensor cores may still be writing. Only `wgmma.wait` makes it readable."""

    type: FragmentType
    _registers: tuple[Value, ...]

    def unified(self, other: Any) -> InFlight | None:
        return self if isinstance(other, Fragment) and other.type == self.type else None

    def adopted(self, other: Any) -> InFlight:
        # Left free, a loop's first zeros are set after the fence, and ptxas then serialises every product.
        return InFlight(self.type, tie(registers_of(other)))

    def refuse(self, *_: Any) -> NoReturn:
        raise UsageError(f"cannot read {self}; call acc = wgmma.wait(acc) first")

    __getitem__ = __neg__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = refuse
    registers = property(refuse)

    @operation
    def readable_only(self, *args: Any) -> None:
        self.refuse()

    map = astype = replace = readable_only

    def __repr__(self) -> str:
        return f"{self.type!r} in flight"


def registers_of(fragment: Fragment | InFlight) -> tuple[Value, ...]:
    return fragment._registers if isinstance(fragment, InFlight) else fragment.registers

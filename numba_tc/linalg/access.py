"""Loads and stores that the kernels on the ordinary cores share, for use in the bodies of operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numba_tc import staged
from numba_tc.staged import Array, DType, Scalar, Space, Struct, Value, cast, join, operation, pack, split

Position = tuple[Scalar, ...]


@dataclass(frozen=True)
class Held(Struct):
    """Values that a thread keeps in registers."""

    values: tuple[Any, ...]

    def __add__(self, other: Held) -> Held:
        return Held(tuple(x + y for x, y in zip(self.values, other.values)))


def thread_index() -> Value:
    return staged.special_register("tid.x")


def block_index() -> Value:
    """As an int64, since it is multiplied into positions."""
    return cast(staged.special_register("ctaid.x"), staged.int64)


def load_element(array: Array, position: Position, when: Scalar = True) -> Value:
    """One element of a global array, or zero. A complex one need only be as aligned as its parts."""
    address, part = array.address(position, "global"), staged.part_of(array.dtype)
    starts = range(0, array.dtype.nbytes, part.nbytes)
    parts = [staged.load(address + start, "global", part, when=when)[0] for start in starts]
    return join(parts, array.dtype)


@operation
def is_shut(gate: tuple[Array, ...]) -> Scalar:
    """Whether a `Problem.gate` tells the kernel to do nothing."""
    return load_element(gate[0], (0,)) == 0 if gate else False


def store_element(array: Array, position: Position, value: Value, when: Scalar = True) -> None:
    address, part = array.address(position, "global"), staged.part_of(array.dtype)
    with staged.when(when):
        for index, half in enumerate(split(value, part)):
            staged.store(address + index * part.nbytes, "global", [half])


def load_words(address: Value, space: Space, nbytes: int) -> list[Value]:
    """A power of two of bytes, from 4 on, in the widest accesses."""
    width = min(nbytes, 16)
    pieces = [staged.load(address + at, space, staged.uint32, width // 4) for at in range(0, nbytes, width)]
    return [word for piece in pieces for word in piece]


def from_words(words: Sequence[Value], dtype: DType) -> tuple[Value, ...]:
    part = staged.part_of(dtype)
    if part.bits == 64:
        parts = tuple(join(words[at : at + 2], part) for at in range(0, len(words), 2))
    else:
        parts = staged.unpack(words, part)
    return parts if part is dtype else tuple(join(pair, dtype) for pair in zip(parts[::2], parts[1::2]))


def to_words(values: Sequence[Value]) -> tuple[Value, ...]:
    parts = [half for value in values for half in split(value, staged.part_of(value.dtype))]
    return tuple(word for register in pack(parts) for word in split(register, staged.uint32))


def load_run(address: Value, space: Space, dtype: DType, count: int) -> tuple[Value, ...]:
    """A power of two of adjacent elements, from an address aligned to their size or to 16 bytes."""
    if count * dtype.nbytes < 4:
        return staged.load(address, space, dtype, count)
    return from_words(load_words(address, space, count * dtype.nbytes), dtype)


def store_words(address: Value, space: Space, words: Sequence[Value]) -> None:
    for at in range(0, len(words), 4):
        staged.store(address + 4 * at, space, words[at : at + 4])


def store_run(address: Value, space: Space, values: Sequence[Value]) -> None:
    """The inverse of `load_run`."""
    if len(values) * values[0].dtype.nbytes < 4:
        staged.store(address, space, values)
    else:
        store_words(address, space, to_words(values))


def load_block(
    load: Callable[[Scalar, Scalar], Sequence[Value]],
    rows: Sequence[Scalar],
    columns: Sequence[Scalar],
    runs_down: bool,
) -> list[list[Value]]:
    """A block of a matrix, as rows. `load(row, column)` gives a run of elements, down or to the right.

    Along the direction of the runs, only the index of each run's first element is listed.
    """
    if not runs_down:
        return [[value for column in columns for value in load(row, column)] for row in rows]
    by_column = [[value for row in rows for value in load(row, column)] for column in columns]
    return [list(row) for row in zip(*by_column)]


def multiply_add(x: Value, y: Value, total: Value) -> Value:
    """`x * y + total`; for complex numbers, in a form that compiles to four fused multiply-adds."""
    if total.dtype.kind != "complex":
        return x * y + total
    (a, b), (c, d), (real, imaginary) = (split(z, staged.part_of(z.dtype)) for z in (x, y, total))
    return join([(real + a * c) - b * d, (imaginary + a * d) + b * c], total.dtype)

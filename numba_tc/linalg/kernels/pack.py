"""Rewrite matrices as aligned lines, at the speed of memory, from any strides, offset and dtype.

Each thread moves a patch through its registers. It reads whole runs along whichever axis the source has
contiguous, and writes 16 bytes of each line, so a transposition needs no shared memory.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numba_tc as tc
from numba_tc import staged, warp
from numba_tc.linalg import access
from numba_tc.linalg.access import Position
from numba_tc.linalg.epilogue import Epilogue
from numba_tc.staged import Array, DType, Static, Value, cast, operation, select, smaller, uint32, uint64

THREADS = 256
PATCHES_ACROSS = 16
"""A transposing block has 16 × 16 patches, and each of its warps 8 × 4."""


@dataclass(frozen=True)
class Patch(Static):
    """What one thread moves: `length` elements, which is 16 bytes of the destination, of `lines` lines."""

    lines: int
    length: int
    source: Literal["along", "across", "strided"]
    """Whether the source is contiguous along the lines, across them, or neither."""
    is_aligned: bool
    """Whether each run of the source starts at a multiple of its size."""
    prologue: Epilogue
    dtype: DType
    """What elements are rounded to. An array of tfloat32 passes for one of float32."""


@operation
def locate(patch: Patch, source: Array) -> Position:
    """Where this thread's patch starts. Blocks go backward, so that the first lines stay in L2."""
    _, lines, length = source.shape
    block, thread = (
        cast(staged.special_register("nctaid.x"), staged.int64) - 1 - access.block_index(),
        access.thread_index(),
    )
    if patch.source != "across":
        number, groups = block * THREADS + thread, staged.ceil_div(lines, patch.lines)
        runs = staged.ceil_div(length, patch.length)
        return number // runs // groups, number // runs % groups * patch.lines, number % runs * patch.length
    down, along = (
        staged.ceil_div(size, PATCHES_ACROSS * step)
        for size, step in ((lines, patch.lines), (length, patch.length))
    )
    group = block % down * PATCHES_ACROSS + (thread % 8 + 8 * (thread // 32 % 2))
    run = block // down % along * PATCHES_ACROSS + (thread // 8 % 4 + 4 * (thread // 64))
    return block // down // along, group * patch.lines, run * patch.length


def _run_addresses(patch: Patch, source: Array, origin: Position) -> tuple[list[Value], int]:
    """Where the source's runs start, in increasing order, and their bytes. Those past the edge repeat."""
    batch, line, start = origin
    _, lines, length = source.shape
    if patch.source == "along":
        starts = [(batch, smaller(line + i, lines - 1), start) for i in range(patch.lines)]
    else:
        starts = [(batch, line, smaller(start + j, length - 1)) for j in range(patch.length)]
    count = patch.lines * patch.length // len(starts)
    return [source.address(position, "global") for position in starts], count * source.dtype.nbytes


@operation
def has_whole_runs(patch: Patch, source: Array, origin: Position) -> Any:
    """Whether the aligned pieces that cover the patch lie between the source's first and last byte."""
    if patch.source == "strided":
        return False
    addresses, nbytes = _run_addresses(patch, source, origin)
    end = source.address(tuple(size - 1 for size in source.shape), "global") + source.dtype.nbytes
    if patch.is_aligned:
        return addresses[-1] + nbytes <= end
    piece = min(nbytes, 16)
    start = source.address((0, 0, 0), "global")
    return (addresses[0] - addresses[0] % piece >= start) & (addresses[-1] + nbytes + piece <= end)


def _load_unaligned(address: Value, dtype: DType, nbytes: int) -> Sequence[Value]:
    """Load one aligned piece more than the run has, and shift the run down to the first word."""
    piece = min(nbytes, 16)
    excess = cast(address % piece, uint32)
    aligned = address - cast(excess, uint64)
    words = [
        word
        for at in range(0, nbytes + 1, piece)
        for word in access.load_words(aligned + at, "global", piece)
    ]
    for step in (8, 4):
        if dtype.numpy.alignment <= step < piece:
            words = [select((excess & step) != 0, far, near) for near, far in zip(words, words[step // 4 :])]
    if dtype.nbytes < 4:
        bits = cast(excess % 4 * 8, uint64)
        words = [cast(staged.join(pair, uint64) >> bits, uint32) for pair in itertools.pairwise(words)]
    return access.from_words(words[: nbytes // 4], dtype)


def _converted(patch: Patch, source: Array, operands: Any, origin: Position, line: Sequence[Value]) -> Any:
    """The words of one line of the patch, with zeros past the line's end."""
    batch, number, start = origin
    _, lines, length = source.shape
    positions = [
        (batch, smaller(number, lines - 1), smaller(start + j, length - 1)) for j in range(len(line))
    ]
    words = access.to_words(patch.prologue.prepare(line, operands, positions, patch.dtype))
    bits = cast(smaller(length - start, patch.length), staged.int32) * (8 * patch.dtype.nbytes)
    kept = [cast(smaller(staged.larger(bits - 32 * index, 0), 32), uint64) for index in range(len(words))]
    return [word & cast((1 << count) - 1, uint32) for word, count in zip(words, kept)]


@operation
def move_runs(patch: Patch, destination: Array, source: Array, operands: Any, origin: Position) -> None:
    if patch.source == "strided":
        return
    batch, first, start = origin
    addresses, nbytes = _run_addresses(patch, source, origin)
    runs = [
        access.load_run(address, "global", source.dtype, nbytes // source.dtype.nbytes)
        if patch.is_aligned
        else _load_unaligned(address, source.dtype, nbytes)
        for address in addresses
    ]
    lines = runs if patch.source == "along" else list(zip(*runs))
    origins = [(batch, first + i, start) for i in range(patch.lines)]
    converted = [_converted(patch, source, operands, at, line) for at, line in zip(origins, lines)]
    for at, words in zip(origins, converted):
        with staged.when(at[1] < source.shape[1]):
            access.store_words(destination.address(at, "global"), "global", words)


@operation
def move_elements(patch: Patch, destination: Array, source: Array, operands: Any, origin: Position) -> None:
    batch, first, start = origin
    _, lines, length = source.shape

    def move_line(number: Value, _: None) -> None:
        columns = [smaller(start + j, length - 1) for j in range(patch.length)]
        line = [access.load_element(source, (batch, number, column)) for column in columns]
        words = _converted(patch, source, operands, (batch, number, start), line)
        access.store_words(destination.address((batch, number, start), "global"), "global", words)

    staged.for_range(first, smaller(first + patch.lines, lines), 1, move_line)


@functools.lru_cache(maxsize=256)
def build(patch: Patch) -> Any:
    """The destination has longer lines than the source, up to a multiple of 16 bytes at least."""

    @tc.jit(launch_bounds=THREADS, avoid_spills=True, cache=True)
    def pack(destination, source, operands):  # type: ignore[no-untyped-def]
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        origin = locate(patch, source)
        batch, line, start = origin
        if batch < source.shape[0] and line < source.shape[1] and start < source.shape[2]:
            if has_whole_runs(patch, source, origin):
                move_runs(patch, destination, source, operands, origin)
            else:
                move_elements(patch, destination, source, operands, origin)

    return pack

"""Asynchronous copies from global to shared memory (`cp.async`).

A thread starts copies, closes them into a group with `commit`, and waits for groups with `wait_prior`. It
waits for its own copies only, so a `cuda.syncthreads()` follows before other threads read the data. On
sm_75, which has no `cp.async`, the same calls copy at once.
"""

from __future__ import annotations

from typing import Any

from numba_tc._families.addressing import run_address
from numba_tc._isa import pipeline as table
from numba_tc._isa.dtypes import uint8, uint32
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.control import for_range, require, when
from numba_tc._staging.instructions import available, execute
from numba_tc._staging.memory import as_array, offset
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, Value, constant, narrowed

__all__ = ["commit", "copy_bytes", "memcpy_async", "wait_prior"]


@operation
def memcpy_async(
    dst: Any,
    dst_index: Any,
    src: Any,
    src_index: Any,
    nbytes: int,
    src_nbytes: Scalar = None,
    cache: str | None = None,
    prefetch_bytes: int | None = None,
) -> None:
    """Start a copy of 4, 8 or 16 bytes from the global array `src` to the shared array `dst`.

    PTX `cp.async.{ca,cg}.shared.global`, from sm_80; a load and a store on sm_75. Each thread copies on its
    own. Both addresses are multiples of `nbytes`, and both arrays have one dtype.

    Args:
        src_nbytes: how many bytes to read, from 0 to `nbytes`; the rest become zeros. With 0, `src_index`
            may lie outside `src`.
        cache: "cg" (L2 only; the default for 16 bytes) or "ca" (L1 too; the only choice for 4 and 8).
        prefetch_bytes: 64, 128 or 256, to bring that much of the neighbourhood into L2.

    Example:
        `pipeline.memcpy_async(shared, (row, col), x, (i + row, j + col), 16)`
    """
    dst, src = as_array(dst, "dst"), as_array(src, "src")
    table.copy_record(constant(nbytes, "nbytes"))
    if dst.dtype is not src.dtype:
        raise UsageError(f"copies bytes and so needs arrays of one dtype, got {dst} and {src}")
    dst.require_writable()
    if src_nbytes is not None:
        src_nbytes = narrowed(src_nbytes)
        rule = f"needs src_nbytes from 0 to {nbytes}, got {{}}"
        require((src_nbytes >= 0) & (src_nbytes <= nbytes), rule, src_nbytes)
    shared_address = run_address(dst, dst_index, nbytes, "shared")
    global_address = run_address(src, src_index, nbytes, "global", src_nbytes)
    copy_bytes(shared_address, global_address, nbytes, src_nbytes, cache, prefetch_bytes)


def copy_bytes(
    shared_address: Value,
    global_address: Value,
    nbytes: int,
    src_nbytes: Scalar = None,
    cache: str | None = None,
    prefetch_bytes: int | None = None,
) -> None:
    """`memcpy_async` between two addresses, for the body of a `staged.operation`."""
    record = table.copy_record(nbytes, cache, src_nbytes is not None, prefetch_bytes)
    if available(record):
        execute(record, dst=shared_address, src=global_address, src_size=src_nbytes)
        return
    is_whole = src_nbytes is None or src_nbytes == nbytes
    memory.store(
        shared_address, "shared", memory.load(global_address, "global", uint32, nbytes // 4, is_whole)
    )
    if is_whole is not True:

        def copy_byte(position: Value, _: None) -> None:
            byte = memory.load(offset(global_address, position), "global", uint8)
            memory.store(offset(shared_address, position), "shared", byte)

        with when(src_nbytes != nbytes):
            for_range(0, src_nbytes, 1, copy_byte)


@operation
def commit() -> None:
    """Close the copies that this thread has started into one group, which may be empty.

    PTX `cp.async.commit_group`, from sm_80; nothing on sm_75.
    """
    if available(table.COMMIT):
        execute(table.COMMIT)


@operation
def wait_prior(pending: int) -> None:
    """Wait until all but the `pending` latest groups of this thread have landed.

    PTX `cp.async.wait_group`, from sm_80; nothing on sm_75. `pending` is a compile-time constant.

    Example:
        `pipeline.wait_prior(STAGES - 1); cuda.syncthreads()`
    """
    require(constant(pending, "pending") >= 0, "needs a number of groups from 0 on, got {}", pending)
    if available(table.WAIT):
        execute(table.WAIT, N=pending)

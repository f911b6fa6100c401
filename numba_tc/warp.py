"""Which warp a thread is in, exchanges between lanes, named barriers and register budgets."""

from __future__ import annotations

from numba_tc._isa import dtypes
from numba_tc._isa import warp as isa
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction
from numba_tc._staging.control import require
from numba_tc._staging.instructions import available, execute
from numba_tc._staging.operation import operation
from numba_tc._staging.values import (
    Scalar,
    Value,
    bitcast,
    cast,
    constant,
    is_scalar,
    join,
    narrowed,
    special_register,
    split,
    thread_in_block,
)


@operation
def lane() -> Value:
    """This thread's place in its warp, an int32 from 0 to 31. PTX `%laneid`, on every target."""
    return special_register("laneid") % 32  # which tells the compiler its range


@operation(scope="warp")
def index() -> Value:
    """This warp's place in its block, an int32.

    The whole warp calls it, on any target. It passes through `shfl.sync`, which tells ptxas that all lanes
    agree, so that addresses and branches derived from it stay in uniform registers.
    """
    return _shuffled(isa.SHUFFLE, thread_in_block() // 32, 0)


@operation(scope="warp")
def group_index() -> Value:
    """The place in its block of this warpgroup (128 threads), an int32 that is uniform as `index()` is.

    Example:
        ```
        if warp.group_index() == 0:
            produce()
        ```
    """
    return _shuffled(isa.SHUFFLE, thread_in_block() // 128, 0)


@operation(scope="warp")
def elect() -> Value:
    """True in one lane of the warp, the same one each time. The whole warp calls it.

    PTX `elect.sync` from sm_90 on, and lane 0 before that.

    Example:
        ```
        if warp.elect():
            tma.load(tile, tensor_map, (i, j), barrier)
        ```
    """
    return execute(isa.ELECT) if available(isa.ELECT) else special_register("laneid") == 0


@operation(scope="warp")
def shuffle(value: Scalar, lane: Scalar) -> Scalar:
    """The `value` of another lane, of any scalar type. PTX `shfl.sync.idx`; the whole warp, any target.

    Example:
        `first = warp.shuffle(x, 0)`
    """
    return _shuffled(isa.SHUFFLE, value, _below(32, lane, "a lane"))


@operation(scope="warp")
def shuffle_xor(value: Scalar, mask: Scalar) -> Scalar:
    """The `value` of lane `lane() ^ mask`. PTX `shfl.sync.bfly`; the whole warp, any target.

    Example:
        `x += warp.shuffle_xor(x, 1)`
    """
    return _shuffled(isa.SHUFFLE_XOR, value, _below(32, mask, "a mask"))


def _shuffled(record: Instruction, value: Scalar, partner: Scalar) -> Scalar:
    if not is_scalar(value):
        raise UsageError(f"needs a number, got {value}")
    if not isinstance(value, Value):
        return value
    dtype = value.dtype
    if dtype.kind == "complex":
        return join([_shuffled(record, part, partner) for part in split(value, dtypes.part_of(dtype))], dtype)
    if dtype is dtypes.boolean:
        return execute(record, a=value, b=partner) != 0
    if dtype.bits < 32:
        bits = dtypes.unsigned(dtype.bits)
        return bitcast(cast(execute(record, a=bitcast(value, bits), b=partner), bits), dtype)
    return join([execute(record, a=word, b=partner) for word in split(value, dtypes.uint32)], dtype)


def _below(limit: int, number: Scalar, what: str) -> Scalar:
    number = narrowed(number)
    require((number >= 0) & (number < limit), f"needs {what} from 0 to {limit - 1}, got {{}}", number)
    return number


@operation(scope="warp")
def sync() -> None:
    """Wait for the whole warp, and order its memory accesses. PTX `bar.warp.sync`, on every target."""
    execute(isa.SYNC)


@operation(scope="warp")
def barrier_sync(id: Scalar, threads: Scalar) -> None:
    """Wait until `threads` threads, a multiple of 32, have reached barrier `id`.

    PTX `bar.sync`; whole warps, on every target. A block has barriers 0 to 15, and `cuda.syncthreads`
    uses 0.

    Example:
        `warp.barrier_sync(1 + warp.group_index(), 128)  # each warpgroup by itself`
    """
    _named_barrier(isa.BARRIER_SYNC, id, threads)


@operation(scope="warp")
def barrier_arrive(id: Scalar, threads: Scalar) -> None:
    """Count toward barrier `id` and go on. `threads` counts those that arrive and those that wait.

    PTX `bar.arrive`; whole warps, on every target.

    Example:
        `warp.barrier_arrive(1, 64)  # releases a warp that is in warp.barrier_sync(1, 64)`
    """
    _named_barrier(isa.BARRIER_ARRIVE, id, threads)


def _named_barrier(record: Instruction, id: Scalar, threads: Scalar) -> None:
    threads = narrowed(threads)
    whole_warps = (threads > 0) & (threads <= 1024) & (threads % 32 == 0)
    require(whole_warps, "needs a number of threads that is a multiple of 32 up to 1024, got {}", threads)
    execute(record, a=_below(isa.NAMED_BARRIERS, id, "a barrier id"), b=threads)


@operation(scope="warpgroup")
def increase_registers(count: int) -> None:
    """Wait until each thread can have `count` registers, a constant multiple of 8 from 24 to 256.

    PTX `setmaxnreg.inc`; the whole warpgroup, on sm_90a, sm_100a and sm_120a. The kernel needs
    `launch_bounds`, and the registers must be ones that other warpgroups of the block give up.

    Example:
        `warp.increase_registers(232)`
    """
    execute(isa.INCREASE_REGISTERS, count=_register_count(count))


@operation(scope="warpgroup")
def decrease_registers(count: int) -> None:
    """Give up all but `count` registers in each thread. PTX `setmaxnreg.dec`; see `increase_registers`."""
    execute(isa.DECREASE_REGISTERS, count=_register_count(count))


def _register_count(count: int) -> int:
    if constant(count, "count") not in isa.REGISTER_COUNTS:
        raise UsageError(f"needs a multiple of 8 from 24 to 256, got {count}")
    return count


@operation
def wait_for_previous_kernel() -> None:
    """Wait until the kernel before this one in the stream has finished and its writes are visible.

    PTX `griddepcontrol.wait`, for each thread. Only a programmatic dependent launch starts early enough to
    need it; it does nothing otherwise, or before sm_90.
    """
    if available(isa.WAIT_FOR_PREVIOUS_KERNEL):
        execute(isa.WAIT_FOR_PREVIOUS_KERNEL)


@operation
def release_next_kernel() -> None:
    """Let a programmatic dependent launch start once every block has called this or ended.

    PTX `griddepcontrol.launch_dependents`, from any thread. It does nothing before sm_90.
    """
    if available(isa.RELEASE_NEXT_KERNEL):
        execute(isa.RELEASE_NEXT_KERNEL)

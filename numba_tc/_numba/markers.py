"""The calls that the rewrites put into a function."""

from __future__ import annotations

import math
from typing import Any

from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, result
from numba_tc._numba.assembly import loop_hint
from numba_tc._numba.boxing import unbox
from numba_tc._numba.declarations import KernelLibrary
from numba_tc._numba.numba_types import PlacedArray
from numba_tc._staging.instructions import execute
from numba_tc._staging.memory import Array, allocate_shared, shared_alignment
from numba_tc._staging.operation import operation
from numba_tc._staging.values import cast, constant
from numba_tc._strides import row_major

_DYNAMIC_BYTES = Instruction("mov.u32 $d, %dynamic_smem_size;", {"d": result(dtypes.int32)}, effects=False)


@intrinsic
def this_is_a_kernel(typing_context: Any) -> Any:
    def lower(context: Any, builder: Any, typed: Any, args: Any) -> None:
        context.active_code_library.__class__ = KernelLibrary

    return types.none(), lower


def _placed_globally(numba_type: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple) and len(numba_type):
        members = [_placed_globally(member) for member in numba_type]
        return types.BaseTuple.from_types(members, getattr(numba_type, "instance_class", None))
    return PlacedArray(numba_type, "global") if type(numba_type) is types.Array else numba_type


@intrinsic
def in_global_memory(typing_context: Any, argument: Any) -> Any:
    return _placed_globally(argument)(argument), lambda context, builder, typed, args: args[0]


@intrinsic
def unroll_this_loop(typing_context: Any) -> Any:
    """Stands in a loop's first block. LLVM wants the request on the branches back to it, which come later."""

    def lower(context: Any, builder: Any, typed: Any, args: Any) -> None:
        head, loop = builder.block, loop_hint(builder.module, "llvm.loop.unroll.full")
        set_terminator = builder._set_terminator

        def set_tagged_terminator(terminator: Any) -> Any:
            if any(operand is head for operand in terminator.operands):
                terminator.set_metadata("llvm.loop", loop)
            return set_terminator(terminator)

        builder._set_terminator = set_tagged_terminator

    return types.none(), lower


@intrinsic
def next_in_range(typing_context: Any, iterator: Any) -> Any:
    """`iternext` for the `range` of a `for` loop, which nothing asks again once it has ended.

    Numba's own advances only while values are left. NVVM makes selects of that, no longer sees a counter,
    and computes every address anew in each round: twice the instructions of a loop in CUDA C++.
    """

    def lower(context: Any, builder: Any, typed: Any, args: Any) -> Any:
        state = context.make_helper(builder, iterator, args[0])
        value, count = builder.load(state.iter), builder.load(state.count)
        builder.store(builder.add(value, state.step, flags=["nsw"] * iterator.yield_type.signed), state.iter)
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), state.count)
        pair = context.make_helper(builder, typed.return_type)
        pair.first, pair.second = value, builder.icmp_signed(">", count, count.type(0))
        return pair._getvalue()

    return types.Pair(iterator.yield_type, types.boolean)(iterator), lower


@intrinsic
def allocator_for(typing_context: Any, dtype: Any) -> Any:
    """What stands for `cuda.shared.array`: ours for numbers, and Numba's for records and the like."""
    if dtype == types.unicode_type:
        return None  # Numba then asks again, with the literal
    try:
        dtypes.of(unbox(dtype, None))
        allocator = typing_context.resolve_value_type(shared_array)
    except UsageError:
        allocator = typing_context.resolve_getattr(types.Module(cuda.shared), "array")
    return allocator(dtype), lambda context, builder, typed, args: context.get_constant_undef(allocator)


@operation
def shared_array(shape: Any, dtype: Any, alignment: int | None = None) -> Array:
    """`cuda.shared.array`, for every dtype of ours and aligned for any instruction."""
    dtype = dtypes.of(dtype)
    sizes = tuple(constant(size, "shape") for size in (shape if isinstance(shape, tuple) else (shape,)))
    asked = 1 if alignment is None else constant(alignment, "alignment")
    is_dynamic = sizes == (0,)
    if asked.bit_count() != 1 or (min(sizes) < 1 and not is_dynamic):
        raise UsageError(
            f"needs positive sizes and an alignment that is a power of 2, got {sizes} and {alignment}"
        )
    nbytes = None if is_dynamic else math.prod(sizes) * dtype.nbytes
    data = allocate_shared(nbytes, max(asked, shared_alignment(nbytes)))
    strides = row_major(sizes, dtype.nbytes)
    if is_dynamic:
        sizes = (cast(execute(_DYNAMIC_BYTES) // dtype.nbytes, dtypes.int64),)
    return Array(data, sizes, strides, dtype, "C", "shared")

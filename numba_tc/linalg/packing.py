"""Factors as the tensor cores need them: one contiguous axis, aligned lines, no prologue left to apply."""

from __future__ import annotations

import math
from typing import Literal

from numba_tc._integers import ceil_div, round_up
from numba_tc._isa.dtypes import DType
from numba_tc._isa.tensor_map import STRIDE_LIMIT
from numba_tc._runtime.gpu import Gpu
from numba_tc._runtime.program import Program
from numba_tc._runtime.tensor import Tensor
from numba_tc.linalg import costs
from numba_tc.linalg.epilogue import Epilogue
from numba_tc.linalg.kernels import pack
from numba_tc.linalg.problem import Factor, Prologue, fast_axis

Order = Literal["row", "col"]
"""Of a (batch, rows, columns) tensor: "row" has its last axis contiguous, and "col" its middle one."""


def order_of(tensor: Tensor) -> Order:
    """The order that takes no transposition."""
    return "row" if fast_axis(tensor) == 2 else "col"


def run_alignment(tensor: Tensor, axis: int) -> int:
    """The bytes, up to 16, that each line along `axis` is aligned to; 0 if lines are not contiguous."""
    if tensor.shape[axis] > 1 and tensor.strides[axis] != tensor.dtype.nbytes:
        return 0
    others = [other for other in range(tensor.ndim) if other != axis and tensor.shape[other] > 1]
    return math.gcd(tensor.alignment, *(tensor.strides[other] for other in others))


def is_packed(tensor: Tensor, dtype: DType, order: Order, prologue: Prologue | None = None) -> bool:
    """Whether `packed` returns the tensor itself: lines are aligned to 16 bytes and follow one another."""
    lines = tensor if order == "row" else tensor.swapaxes(1, 2)
    (_, count, length), (batch_stride, pitch, _) = lines.shape, lines.strides
    least_pitch = length * tensor.dtype.nbytes
    are_in_order = 0 <= batch_stride < STRIDE_LIMIT and (count == 1 or least_pitch <= pitch < STRIDE_LIMIT)
    return prologue is None and tensor.dtype is dtype and are_in_order and run_alignment(lines, 2) == 16


def can_store(results: tuple[Tensor, ...], order: str) -> bool:
    """Whether TMA can store them all. It clips a store in 16-byte pieces, so lines must end on one."""
    lines = [result if order == "row" else result.swapaxes(1, 2) for result in results]
    return all(x.shape[2] * x.dtype.nbytes % 16 == 0 and is_packed(x, x.dtype, "row") for x in lines)


def packing_cost(tensor: Tensor, dtype: DType, order: Order, prologue: Prologue | None, gpu: Gpu) -> float:
    """The seconds that `packed` adds."""
    if is_packed(tensor, dtype, order, prologue):
        return 0.0
    elements = Factor(tensor, dtype, prologue).distinct.size
    return (
        costs.LAUNCH_SECONDS
        + costs.memory_seconds(elements * (tensor.dtype.nbytes + dtype.nbytes), gpu) / 0.9
    )


def packed(
    program: Program, tensor: Tensor, dtype: DType, order: Order, prologue: Prologue | None = None
) -> Tensor:
    """`prologue(tensor)` in `dtype` and `order`: the tensor itself if it suits, or else a copy in workspace.

    A copy's lines are filled with zeros up to a multiple of 16 bytes. A batch stride of zero stays one.
    """
    if is_packed(tensor, dtype, order, prologue):
        return tensor
    if order == "col":
        return packed(
            program, tensor.swapaxes(1, 2), dtype, "row", prologue and prologue.transposed()
        ).swapaxes(1, 2)
    factor = Factor(tensor, dtype, prologue)
    source = factor.distinct
    batch, lines, length = source.shape
    line_bytes = length * dtype.nbytes
    pitch = round_up(line_bytes, 128 if line_bytes > 512 else 16) // dtype.nbytes
    destination = program.temporary((batch, lines, pitch), dtype)
    patch = _patch(source, dtype, factor.step)
    groups, runs = ceil_div(lines, patch.lines), ceil_div(length, patch.length)
    if patch.source == "across":
        blocks = batch * ceil_div(groups, pack.PATCHES_ACROSS) * ceil_div(runs, pack.PATCHES_ACROSS)
    else:
        blocks = ceil_div(batch * groups * runs, pack.THREADS)
    program.launch(
        pack.build(patch), blocks, pack.THREADS, destination, source, factor.operands, overlap=True
    )
    return destination[..., :length].broadcast_to(tensor.shape)


def _patch(source: Tensor, dtype: DType, step: Epilogue) -> pack.Patch:
    length, size, axis = 16 // dtype.nbytes, source.dtype.nbytes, fast_axis(source)
    most_elements = 128 if step.is_identity and source.dtype is dtype else 32
    if axis == 2:
        lines, run_bytes = min(4, most_elements // length), length * size
    else:
        lines = max(min(16 // size, most_elements // length), 4 // size)
        run_bytes = lines * size
    alignment = run_alignment(source, axis)
    if not alignment or min(source.strides) < 0 or run_bytes < 4:
        return pack.Patch(1, length, "strided", False, step, dtype)
    return pack.Patch(
        lines, length, "along" if axis == 2 else "across", alignment >= min(run_bytes, 16), step, dtype
    )

"""Millions of small products, at the speed of memory.

A block brings a group of matrices into shared memory as one stream of 16-byte copies, multiplies them
there, and writes the results as another such stream. Their sizes are known at compile time.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import pipeline, warp
from numba_tc._isa.dtypes import int32
from numba_tc._staging import control
from numba_tc._staging.memory import Array, offset
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Static
from numba_tc._staging.values import Scalar, Value, cast, larger, smaller
from numba_tc.linalg import access
from numba_tc.linalg.access import Position, thread_index
from numba_tc.linalg.epilogue import Epilogue, rounded
from numba_tc.linalg.kernels.tiny_products import THREADS, Stack

GATHERED_AT_ONCE = 8


@dataclass(frozen=True)
class Stream(Static):
    """The way between a (batch, rows, columns) array and a stack in shared memory."""

    stack: Stack
    is_dense: bool
    """Whether the array is aligned, and holds the elements in the stack's order with no gaps."""
    is_tall: bool
    """Whether the stack's matrices are slices of the array's one matrix, one below the other."""
    function: Epilogue
    """The prologue or the epilogue."""

    def _extent(self, array: Array, first: Value) -> tuple[Value, Value]:
        """The number of the array's first element in the group from matrix `first`, and how many there are."""
        stack, (batch, rows, columns) = self.stack, array.shape
        start = first * stack.size if stack.count > 1 else cast(0, first.dtype)
        return start, cast(smaller(batch * rows * columns - start, stack.count * stack.size), int32)

    def _position(self, first: Value, element: Value) -> Position:
        matrix, row, column = self.stack.coordinates(element)
        if self.is_tall:
            return 0, (first + matrix) * self.stack.rows + row, column
        return first + matrix if self.stack.count > 1 else 0, row, column

    @operation
    def bring(self, shared: Array, array: Array, operands: Any, first: Value) -> None:
        """Start to fill the stack from matrix `first` on. What lies past the array's end is never stored."""
        stack, thread, size = self.stack, thread_index(), self.stack.dtype.nbytes
        (start, count), total = self._extent(array, first), stack.count * stack.size
        if self.is_dense:
            source, run = offset(array.address((0, 0, 0), "global"), start * size), 16 // size
            for step in range(0, total, THREADS * run):
                element = step + thread * run
                nbytes = larger(smaller(count - element, run), 0) * size
                with control.when(True if step + THREADS * run <= total else element < total):
                    destination = stack.element_address(shared, element)
                    pipeline.copy_bytes(destination, offset(source, element * size), 16, nbytes)
            return

        def gather(step: Value, _: None) -> None:
            elements = [step + THREADS * i for i in range(GATHERED_AT_ONCE)]
            positions = [self._position(first, smaller(element, count - 1)) for element in elements]
            loaded = [access.load_element(array, position) for position in positions]
            for element, value in zip(
                elements, self.function.prepare(loaded, operands, positions, stack.dtype)
            ):
                with control.when(element < total):
                    access.store_run(stack.element_address(shared, element), "shared", [value])

        control.for_range(thread, total, THREADS * GATHERED_AT_ONCE, gather)

    @operation
    def write(self, results: tuple[Array, ...], shared: Array, operands: Any, first: Value) -> None:
        """Store the epilogue of the stack's products."""
        stack, (start, count) = self.stack, self._extent(results[0], first)
        run = min(8, 16 // min(array.dtype.nbytes for array in results)) if self.is_dense else 1
        whole = count // run * run if run > 1 else 0

        def read(element: Value, length: int) -> tuple[list[Value], list[Position]]:
            piece = min(length, 16 // stack.dtype.nbytes)
            addresses = [stack.element_address(shared, element + j) for j in range(0, length, piece)]
            products = [x for at in addresses for x in access.load_run(at, "shared", stack.dtype, piece)]
            return products, [self._position(first, element + j) for j in range(length)]

        def write_run(element: Value, _: None) -> None:
            products, positions = read(element, run)
            for array, values in zip(results, self.function.evaluate(products, operands, positions)):
                address = offset(array.address((0, 0, 0), "global"), (start + element) * array.dtype.nbytes)
                access.store_run(address, "global", rounded(values, array.dtype))

        def write_element(element: Scalar, _: None) -> None:
            products, positions = read(element, 1)
            self.function.store(results, products, operands, positions, [True])

        if run > 1:
            control.for_range(thread_index() * run, whole, THREADS * run, write_run)
        control.for_range(whole + thread_index(), count, THREADS, write_element)


@functools.lru_cache(maxsize=256)
def build(product: Any, a_stream: Stream, b_stream: Stream, c_stream: Stream) -> Any:
    """`b` comes transposed. `count` is the number of matrices, and the blocks take groups of them in turn."""
    a_bytes, b_bytes, c_bytes = product.a.nbytes, product.b.nbytes, product.c.nbytes
    group, a_varies, b_varies = product.c.count, product.a.count > 1, product.b.count > 1

    @tc.jit(launch_bounds=THREADS, cache=True)
    def tiny(a, b, a_operands, b_operands, operands, results, count):  # type: ignore[no-untyped-def]
        a_shared = cuda.shared.array(a_bytes, np.uint8, alignment=16)
        b_shared = cuda.shared.array(b_bytes, np.uint8, alignment=16)
        c_shared = cuda.shared.array(c_bytes, np.uint8, alignment=16)
        start, step = np.int64(cuda.blockIdx.x) * group, np.int64(cuda.gridDim.x) * group
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        a_stream.bring(a_shared, a, a_operands, start)
        b_stream.bring(b_shared, b, b_operands, start)
        pipeline.commit()
        pipeline.wait_prior(0)
        cuda.syncthreads()
        held = product.hold(b_shared)
        for first in range(start, count, step):
            product.multiply(a_shared, b_shared, c_shared, held)
            cuda.syncthreads()
            if first + step < count:  # The next group arrives while this one leaves.
                if a_varies:
                    a_stream.bring(a_shared, a, a_operands, first + step)
                if b_varies:
                    b_stream.bring(b_shared, b, b_operands, first + step)
            pipeline.commit()
            c_stream.write(results, c_shared, operands, first)
            pipeline.wait_prior(0)
            cuda.syncthreads()

    return tiny

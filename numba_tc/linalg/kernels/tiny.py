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
from numba_tc import pipeline, staged, warp
from numba_tc.linalg import access
from numba_tc.linalg.access import Position, thread_index
from numba_tc.linalg.epilogue import Epilogue, rounded
from numba_tc.linalg.kernels.tiny_products import THREADS, Stack
from numba_tc.staged import Array, Scalar, Static, Value, cast, int32, larger, offset, operation, smaller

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

    def _count(self, array: Array, first: Value) -> Value:
        """How many elements the array has in the group that starts at matrix `first`."""
        stack, (batch, rows, columns) = self.stack, array.shape
        rest = batch * rows * columns - (first * stack.size if stack.count > 1 else 0)
        return cast(smaller(rest, stack.count * stack.size), int32)

    def _start(self, array: Array, first: Value) -> Value:
        """The address of that group in a dense array."""
        before = first * (self.stack.size * array.dtype.nbytes) if self.stack.count > 1 else 0
        return offset(array.address((0, 0, 0), "global"), before)

    def _position(self, first: Value, element: Value) -> Position:
        matrix, row, column = self.stack.coordinates(element)
        if self.is_tall:
            return 0, (first + matrix) * self.stack.rows + row, column
        return first + matrix if self.stack.count > 1 else 0, row, column

    @operation
    def bring(self, shared: Array, array: Array, operands: Any, first: Value, is_last: Value) -> None:
        """Start to fill the stack from matrix `first` on. Only the last group can meet the array's end."""
        stack, size = self.stack, self.stack.dtype.nbytes
        total, run, source = stack.count * stack.size, 16 // size, self._start(array, first)
        own = thread_index() * run

        def copy_whole() -> None:
            for step in range(0, total, THREADS * run):
                with staged.when(True if step + THREADS * run <= total else own < total - step):
                    destination = stack.element_address(shared, own, step)
                    pipeline.copy_bytes(destination, offset(source, own * size) + step * size, 16)

        def copy_part(element: Value, _: None) -> None:
            nbytes = larger(smaller(self._count(array, first) - element, run), 0) * size
            pipeline.copy_bytes(
                stack.element_address(shared, element), offset(source, element * size), 16, nbytes
            )

        def gather(step: Value, _: None) -> None:
            elements, last = (
                [step + THREADS * i for i in range(GATHERED_AT_ONCE)],
                self._count(array, first) - 1,
            )
            positions = [self._position(first, smaller(element, last)) for element in elements]
            loaded = [access.load_element(array, position) for position in positions]
            for element, value in zip(
                elements, self.function.prepare(loaded, operands, positions, stack.dtype)
            ):
                with staged.when(element < total):
                    access.store_run(stack.element_address(shared, element), "shared", [value])

        if self.is_dense:
            is_ragged = is_last if stack.count > 1 else total % run != 0
            staged.branch(
                is_ragged, lambda: staged.for_range(own, total, THREADS * run, copy_part), copy_whole
            )
        else:
            staged.for_range(thread_index(), total, THREADS * GATHERED_AT_ONCE, gather)

    @operation
    def write(
        self, results: tuple[Array, ...], shared: Array, operands: Any, first: Value, is_last: Value
    ) -> None:
        """Store the epilogue of the stack's products."""
        stack, run = self.stack, min(8, 16 // min(array.dtype.nbytes for array in results))

        def read(element: Value, length: int) -> tuple[list[Value], list[Position]]:
            piece = min(length, 16 // stack.dtype.nbytes)
            addresses = [stack.element_address(shared, element + j) for j in range(0, length, piece)]
            products = [x for at in addresses for x in access.load_run(at, "shared", stack.dtype, piece)]
            return products, [self._position(first, element + j) for j in range(length)]

        def write_run(element: Value, _: None) -> None:
            products, positions = read(element, run)
            for array, values in zip(results, self.function.evaluate(products, operands, positions)):
                address = offset(self._start(array, first), element * array.dtype.nbytes)
                access.store_run(address, "global", rounded(values, array.dtype))

        def write_element(element: Scalar, _: None) -> None:
            products, positions = read(element, 1)
            self.function.store(results, products, operands, positions, [True])

        staged.branch(
            is_last if self.is_dense else True,
            lambda: staged.for_range(thread_index(), self._count(results[0], first), THREADS, write_element),
            lambda: staged.for_range(
                thread_index() * run, stack.count * stack.size, THREADS * run, write_run
            ),
        )


@functools.lru_cache(maxsize=256)
def build(product: Any, a_stream: Stream, b_stream: Stream, c_stream: Stream) -> Any:
    """`b` comes transposed. `count` is the number of matrices, and the blocks take groups of them in turn."""
    a_bytes, b_bytes, c_bytes = product.a.nbytes, product.b.nbytes, product.c.nbytes
    group, a_varies, b_varies = product.c.count, product.a.count > 1, product.b.count > 1

    @tc.jit(launch_bounds=THREADS, avoid_spills=True, cache=True)
    def tiny(a, b, a_operands, b_operands, operands, results, count):  # type: ignore[no-untyped-def]
        a_shared = cuda.shared.array(a_bytes, np.uint8, alignment=16)
        b_shared = cuda.shared.array(b_bytes, np.uint8, alignment=16)
        c_shared = cuda.shared.array(c_bytes, np.uint8, alignment=16)
        first, step = np.int64(cuda.blockIdx.x) * group, np.int64(cuda.gridDim.x) * group
        last = count - group
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        a_stream.bring(a_shared, a, a_operands, first, first >= last)
        b_stream.bring(b_shared, b, b_operands, first, first >= last)
        pipeline.commit()
        pipeline.wait_prior(0)
        cuda.syncthreads()
        held = product.hold(b_shared)
        while True:
            product.multiply(a_shared, b_shared, c_shared, held)
            cuda.syncthreads()
            following = first + step
            if following < count:  # The next group arrives while this one leaves.
                if a_varies:
                    a_stream.bring(a_shared, a, a_operands, following, following >= last)
                if b_varies:
                    b_stream.bring(b_shared, b, b_operands, following, following >= last)
                pipeline.commit()
            c_stream.write(results, c_shared, operands, first, first >= last)
            if following >= count:
                break
            first = following
            pipeline.wait_prior(0)
            cuda.syncthreads()

    return tiny

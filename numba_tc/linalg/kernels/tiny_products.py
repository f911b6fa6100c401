"""Groups of small matrices in shared memory, and the two ways in which the tiny kernel multiplies them."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numba_tc as tc
from numba_tc import mma, staged
from numba_tc.linalg import access
from numba_tc.linalg.access import Held, thread_index
from numba_tc.linalg.epilogue import rounded
from numba_tc.staged import Array, DType, Scalar, Static, Value, cast, ceil_div, operation, select, smaller

THREADS = 128


@dataclass(frozen=True)
class Stack(Static):
    """`count` matrices in shared memory, in the order of their elements in a dense global array."""

    count: int
    rows: int
    columns: int
    is_column_major: bool
    dtype: DType
    is_copied: bool = False
    """Whether cp.async fills it. Gaps within 128 copied bytes cost more than bank conflicts do."""

    def _padding(self, nbytes: int) -> int:
        """Pieces that are an odd multiple of 16 bytes apart start in different banks."""
        has_short_lines = self.length * self.dtype.nbytes < 128
        return 16 if nbytes % 32 == 0 and not (self.is_copied and has_short_lines) else 0

    @property
    def size(self) -> int:
        """Of one matrix."""
        return self.rows * self.columns

    @property
    def length(self) -> int:
        """Of a contiguous line."""
        return self.rows if self.is_column_major else self.columns

    @property
    def line_pitch(self) -> int:
        return self.length * self.dtype.nbytes + self._padding(self.length * self.dtype.nbytes)

    @property
    def matrix_pitch(self) -> int:
        nbytes = self.size // self.length * self.line_pitch
        return nbytes + self._padding(nbytes)

    @property
    def nbytes(self) -> int:
        return staged.round_up(self.count * self.matrix_pitch, 16)

    def longest_run(self, most: int) -> int:
        return math.gcd(self.length, 16 // self.dtype.nbytes, most)

    def coordinates(self, element: Value) -> tuple[Value, Value, Value]:
        """The matrix, row and column of an element, counted through the whole stack."""
        line, place = element % self.size // self.length, element % self.length
        return element // self.size, *((place, line) if self.is_column_major else (line, place))

    def address(self, shared: Array, matrix: Scalar, row: Scalar, column: Scalar) -> Value:
        line, place = (column, row) if self.is_column_major else (row, column)
        start = 0 if self.count == 1 else matrix * self.matrix_pitch
        return shared.address(start + line * self.line_pitch + place * self.dtype.nbytes)

    def element_address(self, shared: Array, element: Value, further: int = 0) -> Value:
        """Of element `element + further`."""
        if self.matrix_pitch == self.size * self.dtype.nbytes:
            return shared.address(element * self.dtype.nbytes) + further * self.dtype.nbytes
        matrices, rest = divmod(further, self.size)
        return self.address(shared, *self.coordinates(element + rest)) + matrices * self.matrix_pitch

    def load(self, shared: Array, matrix: Scalar, count: int, row: Scalar, column: Scalar) -> Any:
        return access.load_run(self.address(shared, matrix, row, column), "shared", self.dtype, count)


@dataclass(frozen=True)
class Product(Static):
    """`c = a @ b.T` for each matrix of the stacks. A stack of one matrix serves them all."""

    a: Stack
    b: Stack
    c: Stack


@dataclass(frozen=True)
class OnCores(Product):
    """Each thread computes a patch of `height` × `width` elements of one matrix."""

    height: int
    width: int
    rounds_to_tf32: bool

    def _widened(self, value: Value) -> Value:
        return cast(cast(value, tc.tfloat32) if self.rounds_to_tf32 else value, self.c.dtype)

    @operation
    def hold(self, b_shared: Array) -> Held:
        return Held(())

    @operation
    def multiply(self, a_shared: Array, b_shared: Array, c_shared: Array, held: Held) -> None:
        a, b, c = self.a, self.b, self.c
        down, across = ceil_div(c.rows, self.height), ceil_div(c.columns, self.width)

        def read(stack: Stack, shared: Array, matrix: Value, own: Value, threads: int, count: int) -> Any:
            """A thread's lines, in runs that alternate with its neighbours', and their elements."""
            run = stack.longest_run(count if stack.is_column_major else 16)
            lines, along = (run, 1) if stack.is_column_major else (1, run)
            firsts = [(own + threads * i) * lines for i in range(count // lines)]
            within = (
                firsts if threads * count == stack.rows else [smaller(i, stack.rows - lines) for i in firsts]
            )
            load = functools.partial(stack.load, shared, matrix, run)
            block = access.load_block(load, within, range(0, stack.columns, along), stack.is_column_major)
            return firsts, lines, [[self._widened(value) for value in line] for line in block]

        def compute(item: Value, _: None) -> None:
            matrix = item // (down * across)
            first_rows, row_run, xs = read(a, a_shared, matrix, item // across % down, down, self.height)
            first_columns, run, ys = read(b, b_shared, matrix, item % across, across, self.width)
            sums = [[cast(0, c.dtype)] * self.width] * self.height
            for k in range(a.columns):
                sums = [
                    [access.multiply_add(x[k], y[k], s) for y, s in zip(ys, row)] for x, row in zip(xs, sums)
                ]
            for row, values in zip([first + i for first in first_rows for i in range(row_run)], sums):
                for j, column in enumerate(first_columns):
                    with staged.when(
                        _below(row, c.rows, down * self.height)
                        & _below(column, c.columns, across * self.width)
                    ):
                        access.store_run(
                            c.address(c_shared, matrix, row, column),
                            "shared",
                            values[j * run : (j + 1) * run],
                        )

        staged.for_range(thread_index(), c.count * down * across, THREADS, compute)


def _below(index: Value, size: int, bound: int) -> Scalar:
    """`index < size`, for an index that is known to be below `bound`."""
    return True if bound <= size else index < size


@dataclass(frozen=True)
class OnTensorCores(Product):
    """Each warp computes 16 rows of one matrix of 16-bit floats, with `mma.sync`."""

    def _pair(
        self, stack: Stack, shared: Array, matrix: Scalar, first_line: Scalar, first_k: int
    ) -> list[Value]:
        """This lane's two elements of an 8 × 8 block, or zeros past the end of k."""
        lane, zero = thread_index() % 32, cast(0, stack.dtype)
        if first_k >= stack.columns:
            return [zero, zero]
        line, run = first_line + lane // 4, 1 if stack.is_column_major else stack.longest_run(2)
        line = line if stack.rows % 16 == 0 else smaller(line, stack.rows - 1)
        elements = []
        for k in (first_k + 2 * (lane % 4) + j for j in range(0, 2, run)):
            inside = _below(k, stack.columns, first_k + 8)
            loaded = stack.load(shared, matrix, run, line, select(inside, k, 0))
            elements += [select(inside, value, zero) for value in loaded]
        return elements

    def _b_fragments(self, shared: Array, matrix: Scalar) -> tuple[Any, ...]:
        kind = mma.fragment("b", (16, 8, 16), self.b.dtype)
        return tuple(
            tuple(
                kind.holding([x for j in (k, k + 8) for x in self._pair(self.b, shared, matrix, column, j)])
                for column in range(0, self.b.rows, 8)
            )
            for k in range(0, self.b.columns, 16)
        )

    @operation
    def hold(self, b_shared: Array) -> Held:
        """A `b` that all matrices share stays in registers."""
        return Held(self._b_fragments(b_shared, 0) if self.b.count == 1 else ())

    @operation(scope="warp")
    def multiply(self, a_shared: Array, b_shared: Array, c_shared: Array, held: Held) -> None:
        a, c, lane = self.a, self.c, thread_index() % 32
        kind, down, run = mma.fragment("a", (16, 8, 16), a.dtype), ceil_div(c.rows, 16), c.longest_run(2)

        def compute(item: Value, _: None) -> None:
            matrix, top = item // down, item % down * 16
            zeros = mma.fill(mma.fragment("accumulator", (16, 8, 16), staged.float32), 0)
            sums = [zeros] * ceil_div(c.columns, 8)
            for k, ys in zip(range(0, a.columns, 16), held.values or self._b_fragments(b_shared, matrix)):
                blocks = [self._pair(a, a_shared, matrix, top + i, k + j) for j in (0, 8) for i in (0, 8)]
                x = kind.holding([element for block in blocks for element in block])
                sums = [mma.sync(x, y, total) for y, total in zip(ys, sums)]
            for left, total in zip(range(0, c.columns, 8), sums):
                for index in range(0, 4, run):
                    row, column = top + lane // 4 + 8 * (index // 2), left + 2 * (lane % 4) + index % 2
                    with staged.when(_below(row, c.rows, 16 * down) & _below(column, c.columns, left + 8)):
                        values = rounded(total.elements[index : index + run], c.dtype)
                        access.store_run(c.address(c_shared, matrix, row, column), "shared", values)

        staged.for_range(thread_index() // 32, c.count * down, THREADS // 32, compute)

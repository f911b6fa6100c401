"""Matrices in shared memory, swizzled so that no instruction meets a bank conflict.

The contiguous axis is cut into panels of 128 bytes (or 64, 32 or 16, whichever divides it). A panel holds
its lines one after another, and the 16-byte pieces of each line are permuted by an XOR with the line's
number. This is the layout that TMA writes and wgmma reads.

        panel 0               panel 1
    line 0 | 0 1 2 3 4 5 6 7 |    | 8 9 10 ...
    line 1 | 1 0 3 2 5 4 7 6 |    | 9 8 11 ...
    line 2 | 2 3 0 1 6 7 4 5 |    | ...
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba_tc._fragment import Fragment, FragmentType, as_fragment_type
from numba_tc._integers import round_up
from numba_tc._isa import dtypes
from numba_tc._isa import ldmatrix as ldmatrix_isa
from numba_tc._isa import wgmma as wgmma_isa
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._staging import memory
from numba_tc._staging.backend import active
from numba_tc._staging.control import require
from numba_tc._staging.instructions import execute
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, constant, narrowed, pack, select
from numba_tc._warpgroup import Descriptor, encode_descriptor
from numba_tc.warp import lane

PIECE_BYTES = 16
Index = tuple[Scalar, Scalar]


def panel_width(line_bytes: int) -> int:
    return min(line_bytes & -line_bytes, 128)


def as_shape(shape: Any) -> tuple[int, int]:
    if not (isinstance(shape, tuple) and len(shape) == 2):
        raise UsageError(f"needs a shape of (rows, columns), got {shape}")
    if min(constant(size, "shape") for size in shape) < 1:
        raise UsageError(f"needs a shape of at least one row and one column, got {shape}")
    return shape


@dataclass(frozen=True, repr=False)
class SharedTile(Struct):
    """`tile[stage]` picks a stage, `tile[row, column]` reads or writes an element, and `.T` is a view."""

    start: Value
    shape: tuple[int, int]
    dtype: DType
    inner_axis: int
    """The contiguous one."""
    width: int
    """The bytes of a line in a panel."""
    panel_bytes: int
    stages: int | None = None
    inset: int | None = None
    """In a view that only wgmma can read, the bytes of its first panel that lie before it."""

    @property
    def address(self) -> Value:
        """The shared address of its first byte."""
        if self.stages is not None:
            raise UsageError(f"needs one stage, such as tiles[0]; got {self}")
        return self.start

    @property
    def nbytes(self) -> int:
        """Of one stage."""
        return self.shape[0] * self.shape[1] * self.dtype.nbytes

    @property
    def swizzle(self) -> int | None:
        """As `tma.tensor_map` takes it."""
        return None if self.width == PIECE_BYTES else self.width

    @property
    def T(self) -> SharedTile:
        """The transpose, in the same memory."""
        return self.replaced(shape=self.shape[::-1], inner_axis=1 - self.inner_axis)

    @property
    def piece_shape(self) -> tuple[int, int]:
        """The shape of 16 contiguous bytes."""
        return self.along_lines((1, PIECE_BYTES // self.dtype.nbytes))

    def along_lines(self, pair: Sequence[Any]) -> tuple[Any, Any]:
        """(row, column) as (line, place in the line), or back."""
        return pair[1 - self.inner_axis], pair[self.inner_axis]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return memory.load(self.address_of(index), "shared", self.dtype)[0]
        if self.stages is None:
            raise UsageError(f"needs (row, column) for {self}, which has no stages")
        stage = narrowed(index)
        require((stage >= 0) & (stage < self.stages), f"stage {{}} is outside {self}", stage)
        return self.replaced(start=memory.offset(self.start, stage * self.nbytes), stages=None)

    def __setitem__(self, index: Index, scalar: Scalar) -> None:
        memory.store(self.address_of(index), "shared", [cast(scalar, self.dtype)])

    def inside(self, index: Any, extent: tuple[int, int], multiples: tuple[int, int] = (1, 1)) -> Index:
        """`index`, once it is stated that `extent` elements from there on are in the tile."""
        if not (isinstance(index, tuple) and len(index) == 2):
            raise UsageError(f"needs an index of (row, column), got {index}")
        if extent[0] > self.shape[0] or extent[1] > self.shape[1]:
            raise UsageError(f"needs {extent[0]}×{extent[1]} elements, got {self}")
        index = narrowed(index[0]), narrowed(index[1])
        for name, start, needed, size, multiple in zip(
            ("row", "column"), index, extent, self.shape, multiples
        ):
            if active().checked or isinstance(start, int):
                steps = f" in steps of {multiple}" if multiple > 1 else ""
                is_valid = (start >= 0) & (start <= size - needed) & (start % multiple == 0)
                require(
                    is_valid, f"needs a {name} from 0 to {size - needed}{steps} in {self}, got {{}}", start
                )
        return index

    @operation
    def address_of(self, index: Index) -> Value:
        """The shared address of an element. The 16 aligned bytes around it are contiguous."""
        return self.locate(self.inside(index, (1, 1)))

    def locate(self, index: Index, beyond: tuple[int, int] = (0, 0)) -> Value:
        """The address of `index + beyond`. Whole periods of `beyond` become an instruction's immediate."""
        self.require_whole_panels()
        (line, place), (more_lines, more_places) = self.along_lines(index), self.along_lines(beyond)
        more_panels, more_bytes = divmod(more_places * self.dtype.nbytes, self.width)
        line, byte = line + more_lines % 8, place * self.dtype.nbytes + more_bytes
        turn = line * self.width // 128 % (self.width // PIECE_BYTES) * PIECE_BYTES
        varying = byte // self.width * self.panel_bytes + line * self.width + (byte % self.width ^ turn)
        fixed = more_panels * self.panel_bytes + more_lines // 8 * 8 * self.width
        return memory.offset(self.address, varying) + fixed

    @operation
    def part(self, index: Index, shape: tuple[int, int]) -> SharedTile:
        """A view of `shape` elements from `index` on, cut at multiples of 8 lines and of a panel."""
        shape, multiples = as_shape(shape), self.along_lines((8, self.width // self.dtype.nbytes))
        if shape[0] % multiples[0] or shape[1] % multiples[1]:
            raise UsageError(f"needs a shape in multiples of {multiples} for a part of {self}, got {shape}")
        return self.replaced(start=self.unswizzled(self.inside(index, shape, multiples)), shape=shape)

    @operation
    def wgmma_part(self, index: Index, shape: tuple[int, int]) -> SharedTile:
        """`part`, with finer cuts along the contiguous axis, which only wgmma can read.

        It may end at any multiple of 16 bytes. If that axis is K, it may also start at a constant multiple of
        32 bytes inside a panel (the swizzle's width), and end in that panel. A cut that `part` would take
        gives an ordinary view.

        Example:
            `acc = tile.matmul(a.wgmma_part((0, 32), (64, 32)), b.wgmma_part((32, 0), (32, 40)), acc)`
        """
        shape, size = as_shape(shape), self.dtype.nbytes
        multiples = self.along_lines((8, PIECE_BYTES // size))
        if shape[0] % multiples[0] or shape[1] % multiples[1]:
            raise UsageError(f"needs a shape in multiples of {multiples} for a part of {self}, got {shape}")
        place = self.inside(index, shape)[self.inner_axis]
        step = min(self.width, wgmma_isa.K_BYTES) if isinstance(place, int) else self.width
        start = self.unswizzled(self.inside(index, shape, self.along_lines((8, step // size))))
        inset = (self.inset or 0) + (place * size % self.width if isinstance(place, int) else 0)
        length = shape[self.inner_axis] * size
        if inset and inset + length > self.width:
            raise UsageError(
                f"needs a part that starts inside a panel of {self.width // size} elements to end in it, "
                f"got {shape} at {index}"
            )
        return self.replaced(start=start, shape=shape, inset=inset if inset or length % self.width else None)

    def require_whole_panels(self) -> None:
        """wgmma swizzles by address. All else goes by the index, which must count from a panel's start."""
        if self.inset is not None:
            raise UsageError(f"needs whole panels, as `part` cuts them; only wgmma can read {self}")

    def unswizzled(self, index: Index) -> Value:
        line, place = self.along_lines(index)
        byte = place * self.dtype.nbytes
        return memory.offset(
            self.address, byte // self.width * self.panel_bytes + line * self.width + byte % self.width
        )

    def suits_wgmma(self, role: str) -> bool:
        return self.inner_axis == (role == "a") or wgmma_isa.can_transpose(self.dtype)

    def descriptor(self, role: str, index: Index, beyond: tuple[int, int] = (0, 0)) -> Descriptor:
        """wgmma's operand "a" (M×K) or "b" (K×N) that starts at `index + beyond`."""
        if not self.suits_wgmma(role):
            raise UsageError(f"needs K contiguous for {self.dtype}, got {self} as {role}")
        transposed = self.inner_axis != (role == "a")
        if transposed and self.inset:
            raise UsageError(f"needs K contiguous in a part that starts inside a panel, got {self} as {role}")
        run = (self.width if transposed else min(self.width, wgmma_isa.K_BYTES)) // self.dtype.nbytes
        start = self.unswizzled(self.inside(index, (1, 1), self.along_lines((8, run))))
        leading, stride = self.panel_bytes, 8 * self.width
        if transposed and self.swizzle is None:
            leading, stride = stride, leading
        first = Descriptor(encode_descriptor(start, leading, stride, self.swizzle), self.dtype, transposed)
        lines, places = self.along_lines(beyond)
        panels, byte = divmod(places * self.dtype.nbytes, self.width)
        return first.advanced(panels * self.panel_bytes + lines * self.width + byte)

    def matrix_rows(self, index: Index, corners: Sequence[tuple[int, int]]) -> Value:
        """The address that this lane gives ldmatrix or stmatrix, for 8×8 matrices at `index + corners`."""
        matrix, relative = lane() // 8, [0, 0]
        for number, corner in enumerate(corners[1:], 1):
            for axis in (0, 1):
                step = corner[axis] - corners[0][axis]
                relative[axis] = select(matrix == number, step, relative[axis]) if step else relative[axis]
        relative[1 - self.inner_axis] += lane() % 8
        return self.locate((index[0] + relative[0], index[1] + relative[1]), corners[0])

    def load_matrices(self, index: Index, corners: Sequence[tuple[int, int]], trans: bool) -> list[Value]:
        registers: list[Value] = []
        for group in in_fours(corners):
            registers += execute(
                ldmatrix_isa.load_record(len(group), trans), p=self.matrix_rows(index, group)
            )
        return registers

    @operation(scope="warp")
    def fragments(
        self, fragment_type: FragmentType, index: Index, count: int = 1, step: int | None = None
    ) -> Any:
        """A tuple of `count` mma operands from `index` on: each A `step` rows lower, each B to the right.

        They are loaded with ldmatrix x4, transposing where needed. Elements of other than 16 bits take
        plain loads unless K is contiguous.

        Example:
            `b = b_tile.fragments(B, (k, column), 8)`
        """
        kind = as_fragment_type(fragment_type, "mma")
        if kind.role == "accumulator" or kind.dtype is not self.dtype or kind.sparse:
            raise UsageError(f'needs a dense "a" or "b" fragment of {self.dtype}, got {kind}')
        if constant(count, "count") < 1:
            raise UsageError(f"needs a count of at least 1, got {count}")
        axis = int(kind.role == "b")
        step = kind.matrix_shape[axis] if step is None else constant(step, "step")
        if step < 0 or step % self.piece_shape[axis]:
            raise UsageError(
                f"needs a step of 0 or more, in multiples of {self.piece_shape[axis]}; got {step}"
            )
        shifts = [(0, i * step) if axis else (i * step, 0) for i in range(count)]
        extent = shifts[-1][0] + kind.matrix_shape[0], shifts[-1][1] + kind.matrix_shape[1]
        index = self.inside(index, extent, self.piece_shape)
        return self.load_fragments(kind, index, shifts)

    def load_fragments(self, kind: FragmentType, index: Index, shifts: Sequence[tuple[int, int]]) -> Any:
        assert kind.layout is not None
        k_is_contiguous = self.inner_axis == (kind.role == "a")
        per_register = kind.count // kind.register_count
        places = [kind.layout(0, element) for element in range(kind.count)]
        corners = [(row + shift[0], column + shift[1]) for shift in shifts for row, column in places]
        if self.dtype.bits == 16 or (k_is_contiguous and self.dtype.bits <= 32):
            registers = self.load_matrices(index, corners[::per_register], trans=not k_is_contiguous)
        else:
            row, column = kind.layout(lane(), 0)
            addresses = [self.locate((index[0] + row, index[1] + column), corner) for corner in corners]
            registers = list(pack([memory.load(address, "shared", self.dtype)[0] for address in addresses]))
        starts = range(0, len(registers), kind.register_count)
        fragments: list[Fragment] = [
            kind.from_registers(tuple(registers[start : start + kind.register_count])) for start in starts
        ]
        return tuple(fragments)

    def __repr__(self) -> str:
        staged = "" if self.stages is None else f" of {self.stages} stages"
        order = "row" if self.inner_axis else "column"
        return f"a {self.shape[0]}×{self.shape[1]} {self.dtype} {order}-major shared tile{staged}"


def in_fours(items: Sequence[Any]) -> list[Sequence[Any]]:
    """Groups of 4, and then of 2 and of 1, as ldmatrix and stmatrix take matrices."""
    size = next((size for size in (4, 2, 1) if size <= len(items)), 0)
    return [items[:size], *in_fours(items[size:])] if size else []


def as_shared_tile(item: Any, name: str) -> SharedTile:
    if not isinstance(item, SharedTile) or item.stages is not None:
        raise UsageError(f"needs a shared tile, or one stage of one, for {name}; got {item}")
    return item


def _unplaced(shape: Any, dtype: Any, stages: int | None = None, order: str = "row") -> SharedTile:
    """The tile that `shared` makes, at address 0."""
    shape, dtype = as_shape(shape), dtypes.of(dtype)
    if order not in ("row", "col") or not 8 <= dtype.bits <= 128:
        raise UsageError(
            f'needs the order "row" or "col" and elements of whole bytes, got {order!r} and {dtype}'
        )
    inner_axis = int(order == "row")
    multiples = (8, PIECE_BYTES // dtype.nbytes)[:: 1 if inner_axis else -1]
    nearest = round_up(shape[0], multiples[0]), round_up(shape[1], multiples[1])
    if shape != nearest:
        raise UsageError(
            f"needs a shape in multiples of {multiples} for {dtype}, got {shape}; {nearest} suits"
        )
    if stages is not None and constant(stages, "stages") < 1:
        raise UsageError(f"needs at least one stage, got {stages}")
    width = panel_width(shape[inner_axis] * dtype.nbytes)
    start = cast(0, memory.address_dtype("shared"))
    return SharedTile(start, shape, dtype, inner_axis, width, shape[1 - inner_axis] * width, stages)


def _placed(*groups: Sequence[SharedTile]) -> tuple[tuple[SharedTile, ...], ...]:
    """In one new piece of memory, at whose start every group begins."""
    offsets: list[list[int]] = []
    nbytes, alignment, target = 0, 1, active().target
    for group in groups:
        offsets.append([])
        end = 0
        for tile in group:
            period = 8 * tile.width  # of the swizzle
            offsets[-1].append(round_up(end, period))
            end = offsets[-1][-1] + (tile.stages or 1) * tile.nbytes
            nbytes, alignment = max(nbytes, end), max(alignment, period)
    if nbytes > target.shared_bytes:
        raise UsageError(
            f"needs {nbytes} bytes, and {target} has {target.shared_bytes}; "
            "take a smaller tile or fewer stages"
        )
    start = memory.to_address(memory.allocate_shared(nbytes, alignment), "shared")
    return tuple(
        tuple(tile.replaced(start=start + offset if offset else start) for tile, offset in zip(*pair))
        for pair in zip(groups, offsets)
    )


@operation
def shared(shape: tuple[int, int], dtype: Any, stages: int | None = None, order: str = "row") -> SharedTile:
    """A matrix in shared memory, not yet filled. Under `tc.jit`, tiles can have all that the GPU has.

    Args:
        shape: Multiples of 16 bytes along the contiguous axis, and of 8 along the other.
        stages: That many matrices; `tiles[stage]` is one of them.
        order: "row" or "col". Copies are fastest in the order of the array that they come from.

    Example:
        `a = tile.shared((128, 64), np.float16, stages=3)`
    """
    return _placed([_unplaced(shape, dtype, stages, order)])[0][0]


@operation
def overlay(*groups: tuple[tuple[Any, ...], ...]) -> tuple[tuple[SharedTile, ...], ...]:
    """Groups of shared tiles that take turns in the same memory, which is as large as the largest group.

    Each tile is given as a tuple of `shared`'s arguments. Call `tile.sync()` between two groups' turns.

    Example:
        `(a, b), (c,) = tile.overlay((A, B), (C,))`, where `A = (128, 64), np.float16, 3` and so on
    """
    if not all(map(_is_group, groups)) or not any(groups):
        raise UsageError(f"needs tuples of tiles, each (shape, dtype[, stages[, order]]); got {groups}")
    return _placed(*([_unplaced(*arguments) for arguments in group] for group in groups))


def _is_group(item: Any) -> bool:
    return isinstance(item, tuple) and all(
        isinstance(each, tuple) and 2 <= len(each) <= 4 and isinstance(each[0], tuple) for each in item
    )

"""From what a call was given to prologues and an epilogue, checked against the product's shape and types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._runtime.program import Program
from numba_tc._runtime.tensor import Scalar, Tensor
from numba_tc.linalg import promotion
from numba_tc.linalg.epilogue import Epilogue, Function, Index, Kind, Operand, argument_dtype
from numba_tc.linalg.fusion import returned_dtypes
from numba_tc.linalg.problem import Arguments
from numba_tc.linalg.request import ARRAY, Source

_WEAK = {bool: dtypes.boolean, int: dtypes.int64, float: dtypes.float32, complex: dtypes.complex64}


@dataclass(frozen=True)
class Matrices:
    """The shape that a user sees, and the same with the axis that a 1-D operand lacks."""

    batch: tuple[int, ...]
    rows: int | None
    columns: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.batch, *(size for size in (self.rows, self.columns) if size is not None))

    def promoted(self, tensor: Tensor, name: str) -> Tensor:
        """A tensor broadcast to the shape, with both axes of a matrix."""
        try:
            tensor = tensor.broadcast_to(self.shape)
        except ValueError:
            raise ValueError(
                f"{name} has shape {tensor.shape}, which does not broadcast to {self.shape}"
            ) from None
        return tensor[..., *(None if size is None else slice(None) for size in (self.rows, self.columns))]


@dataclass(frozen=True)
class Stage:
    """A prologue or the epilogue, with what its kernel is given."""

    step: Epilogue
    arguments: Arguments
    returns_tuple: bool


def stage(
    program: Program,
    name: str,
    linear: Sequence[Source],
    fused: tuple[Function, Sequence[Source]] | None,
    tensors: Iterator[Tensor],
    accumulator: DType,
    promoted: Callable[[Tensor, str], Tensor],
) -> Stage:
    """Takes its arrays from `tensors`, and gives its scalars their places in the program."""
    function, extras = fused or (None, ())
    names = [
        *("alpha", "beta", "c")[: len(linear)],
        *(f"extra {i + 1} of {name}" for i in range(len(extras))),
    ]
    given = [next(tensors) if source is ARRAY else source for source in (*linear, *extras)]
    types = [_dtype_of(item, label) for item, label in zip(given, names)]
    kinds = [dtype.kind for dtype in types]
    working = promotion.working_dtype(accumulator, kinds[: len(linear)], kinds[len(linear) :])
    operands, arguments = [], []
    for index, (item, dtype, label) in enumerate(zip(given, types, names)):
        is_extra = index >= len(linear)
        argument: Tensor | Scalar | int = 0
        if isinstance(item, Tensor):
            if label in ("alpha", "beta") and item.ndim:
                raise ValueError(
                    f"{label} must be a number or a 0-d array, got shape {item.shape}: use an epilogue"
                )
            kind, argument = Kind.MATRIX, promoted(item, label)
        elif isinstance(item, Index):
            if not is_extra:
                raise TypeError(f"{item!r} can only be an extra of a fused function, got it for {label}")
            kind = Kind.ROW_INDEX if item is Index.ROW else Kind.COLUMN_INDEX
        else:
            scales = working if dtype.kind == "complex" else dtypes.part_of(working)
            dtype = argument_dtype(dtype, working) if is_extra else scales
            kind, argument = Kind.SCALAR, program.scalar(dtype)
        operands.append(Operand(kind, dtype))
        arguments.append(argument)
    returned: DType | tuple[DType, ...] = working
    if function:
        extra_dtypes = [argument_dtype(operand.dtype, working) for operand in operands[len(linear) :]]
        try:
            returned = returned_dtypes(function, (working, *extra_dtypes), program.gpu)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
    results = returned if isinstance(returned, tuple) else (returned,)
    step = Epilogue(working, results, tuple(operands), len(linear) > 0, len(linear) > 1, function)
    return Stage(step, tuple(arguments), isinstance(returned, tuple))


def _dtype_of(item: Tensor | Source, name: str) -> DType:
    if isinstance(item, Tensor):
        return promotion.stored_dtype(item.dtype, f"the dtype of {name}")
    if isinstance(item, type):
        return _WEAK.get(item) or promotion.stored_dtype(np.dtype(item), f"the type of {name}")
    return dtypes.int32

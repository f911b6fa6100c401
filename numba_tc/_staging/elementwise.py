"""What fragments and register tiles share: elements packed in registers, and arithmetic on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._staging.control import call
from numba_tc._staging.narrow_floats import cast_all
from numba_tc._staging.operation import operation
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Scalar, Value, cast, is_scalar

_INEXACT = ("float", "complex")


def _operator(function: Callable[[Any, Any], Any]) -> Any:
    return lambda left, right: left._combine(function, left, right)


def _reflected(function: Callable[[Any, Any], Any]) -> Any:
    return lambda right, left: right._combine(function, left, right)


class Elementwise(Struct):
    """An immutable matrix whose elements are spread over the registers of several threads."""

    __array_ufunc__ = None

    @property
    def elements(self) -> tuple[Value, ...]:
        """This thread's elements."""
        raise NotImplementedError

    def _with_elements(self, elements: Sequence[Value]) -> Any:
        """The same arrangement with other elements, perhaps of another dtype."""
        raise NotImplementedError

    def _broadcast(self, matrices: Sequence[Any]) -> tuple[Elementwise, list[Sequence[Value]]]:
        """The arrangement of a result, and the elements of each matrix in that arrangement."""
        raise NotImplementedError

    def _rows(self, operands: Sequence[Any]) -> tuple[Elementwise, list[tuple[Scalar, ...]]]:
        """For each element of the result, the scalars that it is computed from."""
        arrangement, aligned = self._broadcast([item for item in operands if not is_scalar(item)])
        columns, count = iter(aligned), len(aligned[0])
        return arrangement, list(
            zip(*([item] * count if is_scalar(item) else next(columns) for item in operands))
        )

    def _combine(self, function: Callable[..., Any], *operands: Any) -> Any:
        dtype = self.elements[0].dtype
        if dtype.kind in _INEXACT or function is not operator.truediv:  # integers divide in float64
            operands = tuple(_weakened(item, dtype) if isinstance(item, Value) else item for item in operands)
        are_scalars = [is_scalar(item) for item in operands]
        arrangement, rows = self._rows(operands)
        results = [function(*row) for row in rows]
        if dtype.is_narrow_float and any(are_scalars) and results[0].dtype.kind == "float":
            return arrangement._with_elements(cast_all(results, dtype))
        return arrangement._with_elements(results)

    __add__, __radd__ = _operator(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _operator(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _operator(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _reflected(operator.truediv)

    def __neg__(self) -> Any:
        return self._combine(operator.neg, self)

    @operation
    def map(self, function: Any, *operands: Any) -> Any:
        """`function(x, *others)` for each element `x`, where an operand is a scalar or a matrix like this.

        `function` is a plain Python function, a lambda, a device function or one such as `math.exp`.
        Narrow floats reach it as float32. Floats that it returns for floats are rounded to this dtype,
        and where either is complex, to this precision.
        """
        dtype = self.elements[0].dtype
        if dtype.kind not in _INEXACT:  # Nothing rounds the result, so a literal must not narrow it.
            operands = tuple(
                cast(x, dtypes.of(type(x))) if type(x) in (float, complex) else x for x in operands
            )
        arrangement, rows = self._rows((self, *operands))
        results = [call(function, *(_widened(scalar) for scalar in row)) for row in rows]
        if not isinstance(results[0], Value):
            raise UsageError(f"needs a function that returns one number, got one that returns {results[0]}")
        returned = results[0].dtype
        if dtype.kind not in _INEXACT or returned.kind not in _INEXACT:
            return arrangement._with_elements(results)
        rounded = dtype if returned.kind == dtype.kind else _as_precise(returned, dtype)
        return arrangement._with_elements(cast_all(results, rounded))

    @operation
    def astype(self, dtype: Any) -> Any:
        """The elements converted as in C: floats round to nearest even, and truncate to integers."""
        wanted: DType = dtypes.of(dtype)
        return self._with_elements(cast_all(self.elements, wanted))


def _weakened(scalar: Value, dtype: DType) -> Value:
    """Numba gives Python's numbers 64 bits. Beside a matrix of `dtype` they count as literals do."""
    if dtype.kind in _INEXACT:
        return cast(scalar, _as_precise(scalar.dtype, dtype))
    return cast(scalar, dtype) if dtype.is_integer and scalar.dtype is dtypes.int64 else scalar


def _as_precise(other: DType, dtype: DType) -> DType:
    """Real or complex as `other` is, in the precision in which `dtype` is computed."""
    complex_dtype = dtypes.complex_of(dtype)
    return complex_dtype if other.kind == "complex" else dtypes.part_of(complex_dtype)


def _widened(scalar: Scalar) -> Scalar:
    return (
        cast(scalar, dtypes.float32) if isinstance(scalar, Value) and scalar.dtype.is_narrow_float else scalar
    )

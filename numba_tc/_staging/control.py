"""Control flow on run-time conditions, which Python's own `if` and `for` cannot see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from numba_tc._isa import dtypes
from numba_tc._isa.errors import UsageError
from numba_tc._staging.backend import active
from numba_tc._staging.operation import Operation
from numba_tc._staging.structs import Form, flatten, unflatten
from numba_tc._staging.values import Scalar, Value, cast


def when(condition: Scalar) -> AbstractContextManager[None]:
    """Run the block in the threads where `condition` holds. No value may leave it."""
    return nullcontext() if condition is True else active().when(cast(condition, dtypes.boolean))


def branch[T](condition: Scalar, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`if_true() if condition else if_false()`. Both return objects of one form."""
    if not isinstance(condition, Value):
        return if_true() if condition else if_false()
    forms: list[Form] = []

    def flattened(side: Callable[[], T]) -> Callable[[], Sequence[Value]]:
        def run() -> Sequence[Value]:
            form, leaves = flatten(side())
            forms.append(form)
            if form != forms[0]:
                raise UsageError("needs both sides of a branch to return values of the same types")
            return leaves

        return run

    leaves = active().branch(cast(condition, dtypes.boolean), flattened(if_true), flattened(if_false))
    return unflatten(forms[0], iter(leaves))


def repeat_while[T](
    condition: Callable[[T], Value], body: Callable[[T], T], carried: T, *, may_unroll: bool = True
) -> T:
    """`while condition(carried): carried = body(carried)`. What changes must be `Value`s from the start."""
    form, leaves = flatten(carried)

    def step(current: Sequence[Value]) -> Sequence[Value]:
        next_form, next_leaves = flatten(body(unflatten(form, iter(current))))
        if next_form != form:
            raise UsageError("needs a loop's body to return values of the types that it was given")
        return next_leaves

    final = active().loop(lambda current: condition(unflatten(form, iter(current))), step, leaves, may_unroll)
    return unflatten(form, iter(final))


def for_range[T](
    start: Scalar,
    stop: Scalar,
    step: Scalar,
    body: Callable[[Value, T], T],
    carried: T = None,  # type: ignore[assignment]
    *,
    may_unroll: bool = True,
) -> T:
    """`for i in range(start, stop, step): carried = body(i, carried)`, where `step` is positive.

    `body` is staged once. With `may_unroll=False` the compiler makes no copies of it either.
    """
    first = start if isinstance(start, Value) else cast(start, getattr(stop, "dtype", dtypes.int32))
    return repeat_while(
        lambda state: state[0] < stop,
        lambda state: (cast(state[0] + step, first.dtype), body(*state)),
        (first, carried),
        may_unroll=may_unroll,
    )[1]


def require(condition: Scalar, message: str, *details: Scalar) -> None:
    """State a rule; each `{}` of the message takes one integer of `details`.

    One that constants break is a compile-time error. Otherwise the simulator and `debug=True` enforce it.
    """
    if not isinstance(condition, Value) or active().checked:
        require_always(condition, message, *details)


def require_always(condition: Scalar, message: str, *details: Scalar) -> None:
    """`require`, enforced on the GPU without `debug=True` too."""
    if isinstance(condition, Value):
        active().require(condition, message, [cast(detail, dtypes.int64) for detail in details])
    elif not condition:
        raise UsageError(message.format(*details))


def call(function: Any, *args: Any) -> Any:
    """Call a user's function of scalars in each thread. It returns a value or a tuple of values."""
    return function(*args) if isinstance(function, Operation) else active().call(function, args)

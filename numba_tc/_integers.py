"""Rounding up, of Python's integers and of those in a kernel."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """The quotient, rounded up."""
    return (dividend + (divisor - 1)) // divisor


def round_up(number: int, multiple: int) -> int:
    """The least multiple that is not below `number`."""
    return ceil_div(number, multiple) * multiple

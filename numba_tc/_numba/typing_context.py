"""Changing how one function is typed. A rewrite puts a subclass in the place of that compile's context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba.core import errors as cpu_errors
from numba.cuda.core import errors


class LocatedErrors:
    """Numba's typing context, raising only errors to which inference adds the line."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Sequence[Any], keywords: Any) -> Any:
        try:
            return self._context.resolve_function_type(function, args, keywords)
        except cpu_errors.TypingError as error:
            raise errors.TypingError(str(error)) from None

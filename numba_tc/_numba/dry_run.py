"""The backend for type inference: it runs an operation's body and emits nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from numba.cuda.core.targetconfig import ConfigStack

from numba_tc._isa import targets
from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Instruction, Space
from numba_tc._numba.boxing import unbox
from numba_tc._numba.functions import resolve_call
from numba_tc._staging.backend import Backend
from numba_tc._staging.values import Value


def compile_settings() -> tuple[targets.Target, bool]:
    """The target of the function that Numba is compiling, and whether it has `debug=True`."""
    flags = ConfigStack().top()
    return targets.of(flags.compute_capability), flags.debuginfo and not flags.dbg_directives_only


class DryRun(Backend):
    def __init__(self) -> None:
        self.target, self.checked = compile_settings()

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        return None

    constant = binary = select = convert = join = special_register = _nothing
    allocate_shared = to_address = to_pointer = store = require = declare = _nothing

    def split(self, value: Value, dtype: DType) -> Sequence[None]:
        return [None] * (value.dtype.bits // dtype.bits)

    def execute(self, instruction: Instruction, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        counts = {name: instruction.operands[name].count for name in instruction.outputs}
        return {name: count and [None] * count for name, count in counts.items()}

    def load(self, address: Value, space: Space, dtype: DType, count: int) -> Sequence[None]:
        return [None] * count

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return nullcontext()

    def branch(self, condition: Value, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if_true()
        return if_false()

    def loop(
        self,
        condition: Callable[..., Any],
        body: Callable[..., Any],
        carried: Sequence[Value],
        may_unroll: bool,
    ) -> Any:
        condition(carried)
        return body(carried)

    def call(self, function: Any, args: Sequence[Any]) -> Any:
        return unbox(resolve_call(function, args)[1].return_type, None)

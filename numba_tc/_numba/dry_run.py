"""The backend for type inference: it runs an operation's body and emits nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.descriptor import cuda_target

from numba_tc._isa import targets
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, Space
from numba_tc._numba.boxing import type_of, unbox
from numba_tc._numba.functions import device_function
from numba_tc._staging.backend import Backend
from numba_tc._staging.values import Value


def compile_settings() -> tuple[targets.Target, bool]:
    """The target of the function that Numba is compiling, and whether it has `debug=True`."""
    flags = ConfigStack().top()
    return targets.of(flags.compute_capability), flags.debuginfo and not flags.dbg_directives_only


def resolve_call(function: Any, args: Sequence[Any]) -> tuple[Any, Any]:
    """The Numba type of a user's function, and its signature for these arguments."""
    context = cuda_target.typing_context
    function_type = context.resolve_value_type(device_function(function))
    argument_types = tuple(type_of(argument) for argument in args)
    signature = context.resolve_function_type(function_type, argument_types, {})
    if signature is None:
        raise UsageError(f"cannot call {function} with ({', '.join(map(str, argument_types))})")
    return function_type, signature


class DryRun(Backend):
    def __init__(self) -> None:
        self.target, self.checked = compile_settings()

    def _nothing(self, *args: Any) -> None:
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

    def loop(self, condition: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Value]) -> Any:
        condition(carried)
        return body(carried)

    def call(self, function: Any, args: Sequence[Any]) -> Any:
        return unbox(resolve_call(function, args)[1].return_type, None)

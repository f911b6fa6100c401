"""Rules that are enforced on the GPU: the checked mode of `debug=True`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, nvvmutils

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_ACTIVE_LANES_BELOW = (
    "{ .reg .b32 below; mov.u32 below, %lanemask_lt; activemask.b32 $0; and.b32 $0, $0, below; }"
)
_INDICES = [f"{register}.{axis}" for register in ("ctaid", "tid") for axis in "xyz"]


def require(
    context: Any, builder: Any, condition: Any, message: str, details: Sequence[Any], can_raise: bool
) -> None:
    """Stop where `condition` is false: with an exception under `debug=True`, and otherwise with a trap.

    Numba's exceptions carry constants only, so the message with its numbers is printed first.
    """
    if builder.debug_metadata is not None:
        line = dict(builder.debug_metadata.operands)["line"]
        message = f"{context.fndesc.qualname}, line {line}: {message}"
    with cgutils.if_unlikely(builder, builder.not_(condition)):
        below = builder.asm(ir.FunctionType(_INT32, ()), _ACTIVE_LANES_BELOW, "=r", (), side_effect=True)
        with builder.if_then(builder.icmp_unsigned("==", below, _INT32(0))):  # one line for each warp
            _print(context, builder, message, details)
        if not can_raise:
            builder.asm(ir.FunctionType(ir.VoidType(), ()), "trap;", "", (), side_effect=True)
        context.fndesc.call_conv.return_user_exc(builder, RuntimeError, (message.replace("{}", "…"),))


def _print(context: Any, builder: Any, message: str, details: Sequence[Any]) -> None:
    indices = [builder.zext(nvvmutils.call_sreg(builder, name), _INT64) for name in _INDICES]
    text = f"numba_tc: block ({{}}, {{}}, {{}}), thread ({{}}, {{}}, {{}}): {message}\n"
    numbers = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [*indices, *details]))
    arguments = (
        context.insert_string_const_addrspace(builder, text.replace("%", "%%").replace("{}", "%lld")),
        builder.bitcast(numbers, cgutils.voidptr_t),
    )
    builder.call(nvvmutils.declare_vprint(builder.module), arguments)

"""Rules that are enforced on the GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, nvvmutils


def require(
    context: Any, builder: Any, condition: Any, message: str, details: Sequence[Any], can_raise: bool
) -> None:
    """Stop where `condition` is false: with an exception under `debug=True`, and otherwise with a trap.

    Numba's exceptions carry constants only, so the message with its numbers is printed first.
    """
    with cgutils.if_unlikely(builder, builder.not_(condition)):
        text = "numba_tc: " + message.replace("%", "%%").replace("{}", "%lld") + "\n"
        numbers = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, details))
        arguments = (
            context.insert_string_const_addrspace(builder, text),
            builder.bitcast(numbers, cgutils.voidptr_t),
        )
        builder.call(nvvmutils.declare_vprint(builder.module), arguments)
        if not can_raise:
            builder.asm(ir.FunctionType(ir.VoidType(), ()), "trap;", "", (), side_effect=True)
        context.fndesc.call_conv.return_user_exc(builder, RuntimeError, (message.replace("{}", "…"),))

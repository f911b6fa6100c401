"""Rules that are enforced on the GPU: the checked mode of `debug=True`."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, nvvmutils
from numba.cuda.core.callconv import _MinimalCallHelper

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_ACTIVE_LANES_BELOW = (
    "{ .reg .b32 below; mov.u32 below, %lanemask_lt; activemask.b32 $0; and.b32 $0, $0, below; }"
)
_INDICES = [f"{register}.{axis}" for register in ("ctaid", "tid") for axis in "xyz"]

# Numba numbers each function's exceptions from 1, and a kernel knows only its own, so it would misreport a
# device function's. A rule's code comes from its text instead, and lies above all of Numba's.
_FIRST_CODE = 2**30
_failures: dict[int, Any] = {}
_numbas_exception = _MinimalCallHelper.get_exception
_MinimalCallHelper.get_exception = lambda self, code: _failures.get(code) or _numbas_exception(self, code)


def failures_in(library: Any) -> dict[int, Any]:
    """By error code, the exception for each rule that a kernel or its device functions enforce."""
    codes = map(int, re.findall(r"ret i32 (\d+)", "".join(library.llvm_strs)))
    return {code: _failures[code] for code in codes if code in _failures}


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
        code = _FIRST_CODE + zlib.crc32(message.encode()) % _FIRST_CODE
        _failures[code] = RuntimeError, (message.replace("{}", "…"),), None
        convention = context.fndesc.call_conv
        if helper := convention._get_call_helper(builder):  # Numba's own cache keeps only these
            helper.exceptions[code] = _failures[code]
        convention.return_status_propagate(builder, SimpleNamespace(code=_INT32(code)))


def _print(context: Any, builder: Any, message: str, details: Sequence[Any]) -> None:
    indices = [builder.zext(nvvmutils.call_sreg(builder, name), _INT64) for name in _INDICES]
    text = f"numba_tc: block ({{}}, {{}}, {{}}), thread ({{}}, {{}}, {{}}): {message}\n"
    numbers = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [*indices, *details]))
    arguments = (
        context.insert_string_const_addrspace(builder, text.replace("%", "%%").replace("{}", "%lld")),
        builder.bitcast(numbers, cgutils.voidptr_t),
    )
    builder.call(nvvmutils.declare_vprint(builder.module), arguments)

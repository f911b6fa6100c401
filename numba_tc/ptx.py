"""Instructions of your own, on the machinery that all the families use."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

from numba_tc._isa import targets as target_table
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, Operand, Scope, address, immediate, result, source, updated
from numba_tc._isa.targets import since
from numba_tc._staging.instructions import execute
from numba_tc._staging.memory import Array
from numba_tc._staging.operation import Operation

__all__ = [
    "address",
    "immediate",
    "instruction",
    "result",
    "since",
    "source",
    "updated",
]


def instruction(
    text: str,
    operands: Mapping[str, Operand],
    targets: str | Iterable[str] = target_table.ALL,
    scope: Scope = "thread",
    effects: bool = True,
    simulate: Callable[..., Any] | None = None,
) -> Operation:
    """A function that kernels call to execute one PTX instruction.

    It takes the operands that the instruction reads, in the order of `operands` or by name, and returns the
    one that it writes, or a tuple of several. An operand of several registers is a tuple, and an address is
    `(array, index)` or an integer.

    Args:
        text: the PTX, with `$name` for each operand.
        operands: for each name, a `source`, `result`, `updated`, `immediate` or `address`.
        targets: the names of the targets that have it, such as `ptx.since("sm_80")`.
        scope: "thread", "warp" or "warpgroup": the threads that must execute it together.
        effects: whether it touches memory or synchronises. Without effects it may be moved or dropped.
        simulate: what it does, for `tc.simulate`. It gets each operand that is read as a NumPy vector with
            one element for each thread of the scope, and returns the results in the same form.

    Example:
        `reverse = ptx.instruction("brev.b32 $d, $a;", dict(d=ptx.result("uint32"), a=ptx.source("uint32")))`
    """
    if scope not in get_args(Scope):
        raise UsageError(f'ptx.instruction needs the scope "thread", "warp" or "warpgroup", got {scope!r}')
    if not (isinstance(operands, Mapping) and all(isinstance(each, Operand) for each in operands.values())):
        raise UsageError(
            "ptx.instruction needs a dict from names to ptx.source, result, updated, immediate or address, "
            f"got {operands!r}"
        )
    if unknown := [name for name in re.findall(r"\$(\w+)", text) if name not in operands]:
        raise UsageError(f"ptx.instruction has no operand for ${unknown[0]}; it has {', '.join(operands)}")
    if unset := [
        name for name in operands if operands[name].role == "out" and not re.search(rf"\${name}\b", text)
    ]:
        raise UsageError(f"ptx.instruction needs ${unset[0]} in the text, since it is a result")
    names = frozenset(
        target_table.of(name).name for name in ([targets] if isinstance(targets, str) else targets)
    )
    if not names or not names <= target_table.ALL:
        raise UsageError(
            f"ptx.instruction needs targets among {', '.join(target_table.NAMES)}, got {targets!r}"
        )
    statement = text.rstrip() if text.rstrip().endswith((";", "}")) else f"{text};"
    return _as_operation(Instruction(statement, dict(operands), names, scope, effects, simulate))


def _as_operation(record: Instruction) -> Operation:
    def body(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(record.inputs, args), **kwargs)
        if given.keys() != set(record.inputs) or len(args) + len(kwargs) != len(record.inputs):
            got = ", ".join([f"{len(args)} positional argument(s)", *kwargs])
            raise UsageError(f"needs the operands ({', '.join(record.inputs)}), got {got}")
        return execute(record, **{name: _argument(record.operands[name], given[name]) for name in given})

    body.__qualname__ = f"instruction.<locals>.{record.name}"  # how errors name the call
    return Operation(body, record.scope)


def _argument(operand: Operand, given: Any) -> Any:
    if operand.space is None or not (isinstance(given, tuple) and isinstance(given[0], Array)):
        return given
    array, index = given[0], given[1] if len(given) == 2 else given[1:]
    array.require_inside(index)
    return array.address(index, operand.space, operand.alignment)

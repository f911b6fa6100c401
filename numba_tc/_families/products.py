"""What `wmma.mma_sync` and `mma.sync` share: checking three fragments and multiplying them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba_tc._fragment import Fragment, FragmentType
from numba_tc._isa import targets
from numba_tc._isa.errors import UsageError
from numba_tc._isa.products import ROLES, Product, Table
from numba_tc._staging.backend import active
from numba_tc._staging.instructions import available, execute
from numba_tc._staging.values import constant


def choose(
    table: Table,
    fragment: Callable[..., FragmentType],
    operands: tuple[Fragment, Fragment, Fragment],
    satfinite: bool,
    combine: str | None = None,
) -> Product:
    """The record for these operands. `fragment` makes the type that the family expects in each role."""
    types = [operand.type for operand in operands]
    if tuple(each.role for each in types) != ROLES:
        got = ", ".join(f'"{each.role}"' for each in types)
        raise UsageError(f'needs fragments with the roles "a", "b", "accumulator" in this order, got {got}')
    if len({each.shape for each in types}) > 1:
        raise UsageError(f"needs three fragments of one shape, got {', '.join(str(t.shape) for t in types)}")
    a, b, accumulator = types
    record = table.find(
        a.shape, a.dtype, b.dtype, accumulator.dtype, constant(satfinite, "satfinite", bool), combine
    )
    for given in types:
        expected = fragment(given.role, given.shape, given.dtype)
        if given != expected:
            raise UsageError(f"needs a {expected}, got one that astype left in the layout of another dtype")
    if not available(record):
        target = active().target
        raise UsageError(
            f"{record.name} exists on {targets.describe(record.targets)}, and the target is {target}, "
            + table.alternatives(record, target)
        )
    return record


def multiply(record: Product, a: Fragment, b: Fragment, accumulator: Fragment, **more: Any) -> Fragment:
    registers = execute(record, a=a.registers, b=b.registers, c=accumulator.registers, **more)
    return Fragment(accumulator.type, registers)

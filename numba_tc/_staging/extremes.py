"""What reductions are made of."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from numba_tc._isa import dtypes, targets
from numba_tc._isa.instruction import Instruction, result, source
from numba_tc._staging.instructions import available, execute
from numba_tc._staging.values import Value, select


def pairwise[T](combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Combine as a balanced tree, which is accurate for sums and leaves few steps waiting for each other."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    return combine(pairwise(combine, items[:middle]), pairwise(combine, items[middle:]))


@functools.cache
def _instruction(is_largest: bool) -> Instruction:
    function = np.maximum if is_largest else np.minimum
    return Instruction(
        f"{'max' if is_largest else 'min'}.NaN.f32 $d, $a, $b;",
        {"d": result(dtypes.float32), "a": source(dtypes.float32), "b": source(dtypes.float32)},
        targets.since("sm_80"),
        effects=False,
        simulate=lambda a, b: function(a, b),
    )


def extreme(left: Value, right: Value, is_largest: bool) -> Value:
    """The larger or the smaller, or NaN if either is."""
    if left.dtype is dtypes.float32 and available(_instruction(is_largest)):
        return execute(_instruction(is_largest), a=left, b=right)
    wins = left > right if is_largest else left < right
    return select(wins | (left != left) if left.dtype.kind == "float" else wins, left, right)

"""Which elements of a matrix each thread holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numba_tc._isa.dtypes import DType


@dataclass(frozen=True)
class LaneLayout:
    """The one pattern behind every mma and wgmma fragment.

    A warp holds blocks of 8 rows. Four neighbouring lanes share a row, each with `run` adjacent elements:

        row 0 |  lane 0 |  lane 1 |  lane 2 |  lane 3 |
        row 1 |  lane 4 |  lane 5 |  lane 6 |  lane 7 |
         ...
        row 7 | lane 28 | lane 29 | lane 30 | lane 31 |

    A thread's elements go through `blocks_down` blocks from top to bottom, then on to the right. Each
    further warp holds the rows below. A B operand has the same pattern with rows and columns exchanged.
    """

    run: int
    blocks_down: int
    transposed: bool = False
    warps: int = 1

    def __call__(self, thread: Any, index: Any) -> tuple[Any, Any]:
        """The row and column of a thread's element. Integers, NumPy arrays and staged values all work."""
        block = index // self.run
        row = thread % 32 // 4 + 8 * (block % self.blocks_down)
        column = self.run * (thread % 4) + 4 * self.run * (block // self.blocks_down) + index % self.run
        if self.warps > 1:
            row = row + 8 * self.blocks_down * (thread // 32)
        return (column, row) if self.transposed else (row, column)


def of(role: str, rows: int, dtype: DType) -> LaneLayout:
    """The layout of an operand of a product whose result has 8 or 16 rows (mma) or 64 (wgmma)."""
    run = 2 if role == "accumulator" else max(1, 32 // dtype.bits)
    if role == "b":
        return LaneLayout(run, 1, transposed=True)
    return LaneLayout(run, min(rows, 16) // 8, warps=max(1, rows // 16))

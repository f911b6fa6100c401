"""Packing a matrix with 2:4 sparsity, on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from numba_tc._integers import ceil_div
from numba_tc._isa import dtypes

COLUMNS_PER_WORD = 16
NO_METADATA = 0x4444
"""Columns 0 and 1 of each four. The hardware needs a valid choice even where all values are zero."""


def pack_sparse(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """Pack a NumPy matrix (..., M, K) that has at most two nonzeros in each four columns.

    K is padded with zeros to a multiple of 16.

    Returns:
        The values that are kept, (..., M, K / 2), and uint16 metadata, (..., M, K / 16), in which each two
        bits, from the lowest, give the column of one value within its four.

    Raises:
        ValueError: where four columns hold more than two nonzeros. Nothing is ever pruned.
    """
    matrix = np.asarray(matrix)
    if matrix.ndim < 2:
        raise ValueError(f"pack_sparse needs a matrix, got the shape {matrix.shape}")
    dtype = dtypes.of(matrix.dtype)
    if dtype not in (dtypes.float16, dtypes.bfloat16, dtypes.int8, dtypes.uint8):
        raise TypeError(f"pack_sparse needs float16, bfloat16, int8 or uint8, got {dtype}")
    *leading, columns = matrix.shape
    words = ceil_div(columns, COLUMNS_PER_WORD)
    padded = np.zeros((*leading, words * COLUMNS_PER_WORD), dtype.numpy)
    padded[..., :columns] = matrix
    fours = padded.reshape(*leading, 4 * words, 4)
    is_zero = fours == 0
    if len(crowded := np.argwhere(is_zero.sum(axis=-1) < 2)):
        *row, four = crowded[0].tolist()
        raise ValueError(
            "pack_sparse needs at most two nonzeros in each four columns, got more in "
            f"matrix[{', '.join(map(str, row))}, {4 * four}:{4 * four + 4}]"
        )
    kept = np.sort(np.argsort(is_zero, axis=-1, kind="stable")[..., :2], axis=-1)
    values = np.take_along_axis(fours, kept, axis=-1).reshape(*leading, 8 * words)
    return values, (kept.reshape(*leading, words, 8) << np.arange(0, 16, 2)).sum(axis=-1).astype(np.uint16)

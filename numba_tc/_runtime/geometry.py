"""The grid, the block and the dynamic shared memory of a launch."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

from numba_tc._runtime.strides import Sizes

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_MOST_THREADS = 1024


def dimensions(sizes: Any, name: str, largest: Sizes) -> Sizes:
    """Three sizes from one to three."""
    listed = sizes if isinstance(sizes, tuple | list) else (sizes,)
    if not 1 <= len(listed) <= 3 or not all(hasattr(size, "__index__") for size in listed):
        raise TypeError(f"needs a {name} of one to three integers, got {sizes!r}")
    padded = (*map(operator.index, listed), 1, 1)[:3]
    if not all(1 <= size <= limit for size, limit in zip(padded, largest)):
        raise ValueError(f"needs a {name} between (1, 1, 1) and {largest}, got {sizes!r}")
    return padded


@dataclass(frozen=True, slots=True)
class Geometry:
    grid: Sizes
    block: Sizes
    shared_bytes: int

    @classmethod
    def of(cls, grid: Any, block: Any, shared_bytes: int, cluster: Sizes | None) -> Geometry:
        grid, block = dimensions(grid, "grid", _LARGEST_GRID), dimensions(block, "block", _LARGEST_BLOCK)
        if math.prod(block) > _MOST_THREADS:
            raise ValueError(f"needs a block of at most {_MOST_THREADS} threads, got {block}")
        if cluster and any(blocks % size for blocks, size in zip(grid, cluster)):
            raise ValueError(f"needs a grid of whole clusters of {cluster} blocks, got {grid}")
        if operator.index(shared_bytes) < 0:
            raise ValueError(f"needs 0 or more bytes of dynamic shared memory, got {shared_bytes}")
        return cls(grid, block, operator.index(shared_bytes))

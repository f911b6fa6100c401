"""Lines of the source and sets of lanes: where something happened, and to whom."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from typing import Any

import numpy as np

Vector = np.ndarray[Any, Any]

WARP = 32
EVERY_LANE = 2**WARP - 1
LANE_IDS: Vector = np.arange(WARP)
SITES = "__simulated_sites__"
"""The global that marks a function as kernel code. It holds the sites that were met in the function."""


@dataclass(frozen=True, eq=False)
class Site:
    """One call or subscript in kernel code."""

    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {text}" if text else "")


def current_site() -> Site:
    """The place that the innermost frame of kernel code has reached."""
    frame: Any = sys._getframe(2)
    while (sites := frame.f_globals.get(SITES)) is None:
        frame = frame.f_back
    key = id(frame.f_code), frame.f_lasti
    if (site := sites.get(key)) is None:
        # One call shows several offsets as the interpreter specialises it, but has one span in the source.
        span = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        site = sites[key] = sites.setdefault((key[0], span), Site(frame.f_code.co_filename, frame.f_lineno))
    return site


@dataclass(frozen=True, eq=False)
class Lanes:
    """Some of a warp's lanes, in each form that is handy."""

    bits: int
    mask: Vector
    ids: Vector

    def where(self, condition: Vector) -> Lanes:
        return lanes_of(self.bits & bits_of(condition))


@lru_cache(maxsize=4096)
def lanes_of(bits: int) -> Lanes:
    mask = (bits >> LANE_IDS & 1).astype(bool)
    return Lanes(bits, mask, np.flatnonzero(mask))


def bits_of(condition: Vector) -> int:
    return int.from_bytes(np.packbits(condition, bitorder="little").tobytes(), "little")


def name_threads(numbers: Iterable[int]) -> str:
    """Such as "threads 0-15, 32"."""
    ordered = sorted({int(number) for number in numbers})
    runs = [[number for _, number in run] for _, run in groupby(enumerate(ordered), lambda p: p[1] - p[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"thread{'s' if len(ordered) > 1 else ''} {listed}"

"""Reading what a kernel does from its PTX, which needs no GPU."""

import re

import numpy as np

import numba_tc as tc

INTEGERS = np.zeros(64, np.int64)
HALVES, SINGLES = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32)


def stored_constants(kernel, dtype=np.int64):
    """What a kernel of one array stores in it, where the optimiser can tell: {index: value}."""
    ptx = tc.compile(kernel, np.zeros(64, dtype)).ptx
    registers = dict(re.findall(r"mov\.\w+\s+(%\w+), (-?\d+|0d\w+);", ptx))
    stored = {}
    for offset, source in re.findall(r"st\.global\.\w+\s+\[%\w+(?:\+(\d+))?\], (\S+);", ptx):
        text = registers.get(source, source)
        bits = int(text[2:], 16) if text.startswith("0d") else int(text) % 2**64
        stored[int(offset or 0) // 8] = np.uint64(bits).view(dtype).item()
    return stored

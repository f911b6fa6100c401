"""A two-layer network in one kernel, on any GPU from Turing on: relu(x @ w1 + b1) @ w2 + b2.

The hidden layer is made 64 units at a time, and goes from one product to the next in registers.
"""

import harness
import numpy as np
from numba import cuda

from numba_tc import tile

# --8<-- [start:kernel]
ROWS, INPUTS, UNITS, OUTPUTS = 128, 64, 64, 32


def relu(x):
    return max(x, 0)


@cuda.jit
def kernel(x, w1, b1, w2, b2, y):  # up to 64 inputs and 32 outputs, and any number of hidden units
    i = ROWS * cuda.blockIdx.x
    inputs = tile.shared((ROWS, INPUTS), np.float16)
    first, second = tile.shared((INPUTS, UNITS), np.float16), tile.shared((UNITS, OUTPUTS), np.float16)
    tile.copy(inputs, x, (i, 0))
    acc = tile.zeros((ROWS, OUTPUTS), np.float32, warps=8)
    for unit in range(0, w1.shape[1], UNITS):
        tile.copy(first, w1, (0, unit))
        tile.copy(second, w2, (unit, 0))
        hidden = tile.matmul(inputs, first, tile.zeros((ROWS, UNITS), np.float32, acc.warps))
        hidden = (hidden + tile.load(b1, unit, (1, UNITS), acc.warps)).map(relu)
        acc = tile.matmul(hidden.astype(np.float16), second, acc)
    tile.store(y, (i, 0), acc + tile.load(b2, 0, (1, OUTPUTS), acc.warps))
    # --8<-- [end:kernel]


def main():
    rows, inputs, hidden, outputs = harness.size(20_000, 150), 50, 200, 10
    shapes = (rows, inputs), (inputs, hidden), (hidden,), (hidden, outputs), (outputs,)
    arrays = [harness.normal(*shape) for shape in shapes]
    y = harness.to_device(np.zeros((rows, outputs), np.float32))
    harness.runnable(kernel)[harness.blocks(rows, ROWS), 256](*map(harness.to_device, arrays), y)
    x, w1, b1, w2, b2 = (array.astype(np.float32) for array in arrays)
    harness.check("two layers", y, np.maximum(x @ w1 + b1, 0) @ w2 + b2)


if __name__ == "__main__":
    main()

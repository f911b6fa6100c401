"""An instruction of your own: `dp4a`, the dot product of four bytes, which numba_tc does not wrap."""

import harness
import numpy as np
from numba import cuda

from numba_tc import ptx


# --8<-- [start:kernel]
def simulate_dp4a(a, b, c):
    """Each operand has one element for each thread."""
    x, y = (np.stack([word >> shift for shift in (0, 8, 16, 24)]).astype(np.int8) for word in (a, b))
    return c + (x.astype(np.int32) * y).sum(axis=0, dtype=np.int32)


WORD = ptx.source(np.int32)
dp4a = ptx.instruction(
    "dp4a.s32.s32 $d, $a, $b, $c;",
    {"d": ptx.result(np.int32), "a": WORD, "b": WORD, "c": WORD},
    effects=False,
    simulate=simulate_dp4a,
)


@cuda.jit
def kernel(matrix, vector, result):  # each int32 holds four int8
    row = cuda.grid(1)
    if row < result.size:
        total = np.int32(0)
        for k in range(vector.size):
            total = dp4a(matrix[row, k], vector[k], total)
        result[row] = total
    # --8<-- [end:kernel]


def main():
    rows = harness.size(20_000, 50)
    matrix, vector = (harness.rng.integers(-128, 128, shape, np.int8) for shape in ((rows, 64), 64))
    words = [harness.to_device(array.view(np.int32)) for array in (matrix, vector)]
    result = harness.to_device(np.zeros(rows, np.int32))
    harness.runnable(kernel)[harness.blocks(rows, 128), 128](*words, result)
    harness.check("int8 matrix times vector", result, matrix.astype(np.int32) @ vector, tolerance=0)


if __name__ == "__main__":
    main()

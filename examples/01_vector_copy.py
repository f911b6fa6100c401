"""A vector copy: each thread moves 16 bytes with one load and one store, in a plain `@cuda.jit` kernel."""

import harness
import numpy as np
from numba import cuda

from numba_tc import vector_mem


# --8<-- [start:kernel]
@cuda.jit
def kernel(source, destination):
    i = 8 * cuda.grid(1)
    if i + 8 <= source.size:
        vector_mem.store(destination, i, vector_mem.load(source, i, 8))
    else:
        for rest in range(i, source.size):
            destination[rest] = source[rest]
    # --8<-- [end:kernel]


def main():
    source = harness.normal(harness.size(1_000_003, 2_051))
    destination = harness.to_device(np.zeros_like(source))
    harness.runnable(kernel)[harness.blocks(source.size, 8 * 256), 256](
        harness.to_device(source), destination
    )
    harness.check("vector copy", destination, source, tolerance=0)


if __name__ == "__main__":
    main()

"""Loops that leave no trace at run time."""


def unroll(*bounds: int) -> range:
    """`range`, for a loop that the compiler unrolls completely. Its length must be a compile-time constant.

    A local array that is indexed only inside such loops stays in registers:

        accumulators = cuda.local.array(4, Accumulator)
        for i in tc.unroll(4):
            accumulators[i] = mma.fill(Accumulator, 0)
    """
    return range(*bounds)

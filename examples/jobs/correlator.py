"""A radio telescope's correlator: for each pair of antennas the sum over time of x conj(y), exactly."""

import numpy as np
from numba import cuda

import numba_tc as tc

# --8<-- [start:job]
LONGEST_RUN = 2**16  # So many products of two int8 cannot overflow the int32 in which they are summed.


def correlate(samples, run=LONGEST_RUN):
    """From int8 (channel, time, antenna, real or imaginary) to the two parts of (channel, antenna, antenna).

    One real product pairs every part with every other, so no sample is negated, which -128 would not survive.
    """
    channels, times, antennas, _ = samples.shape
    parts = samples.reshape(channels, times, 2 * antennas)
    runs = (parts[:, start : start + run] for start in range(0, times, run))
    sums = sum(tc.gemm(part.mT, part, out_dtype=np.int64) for part in runs)
    return sums[:, ::2, ::2] + sums[:, 1::2, 1::2], sums[:, 1::2, ::2] - sums[:, ::2, 1::2]
    # --8<-- [end:job]


def main():
    shape, run = ((2, 200, 12), 128) if cuda.config.ENABLE_CUDASIM else ((2, 3 * 2**16, 64), LONGEST_RUN)
    samples = np.random.default_rng(0).integers(-128, 128, (*shape, 2), np.int8)
    samples[:, :, 0] = -128  # A saturated antenna gives the largest sums that there can be.

    real, imaginary = correlate(samples, run)

    voltages = samples.astype(float).view(complex)[..., 0]
    np.testing.assert_array_equal(real + 1j * imaginary, voltages.mT @ voltages.conj())
    print(f"{shape[1]} samples of {shape[2]} antennas: agrees with NumPy")


if __name__ == "__main__":
    main()

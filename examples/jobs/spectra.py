"""The power spectra of many short frames: a DFT is a product, and the window and |z|² fuse into it."""

import numpy as np
from numba import cuda

import numba_tc as tc


# --8<-- [start:job]
def dft_matrix(length):
    return np.fft.fft(np.eye(length)).astype(np.complex64)


def power_spectra(frames, window, dft):
    """The window goes on the DFT's matrix, which is much the smaller factor."""
    return tc.gemm(
        frames,
        dft,
        prologue_b=(lambda twiddle, weight: twiddle * weight, window[:, None]),
        epilogue=lambda z: z.real * z.real + z.imag * z.imag,
    )
    # --8<-- [end:job]


def main():
    from scipy import fft, signal

    count, lengths = (20, (16, 72)) if cuda.config.ENABLE_CUDASIM else (100_000, (32, 256))
    rng = np.random.default_rng(0)
    for length in lengths:
        frames = rng.standard_normal((count, 2 * length), np.float32).view(np.complex64)
        window = signal.get_window("hann", length).astype(np.float32)

        power = power_spectra(frames, window, dft_matrix(length))

        expected = np.abs(fft.fft(frames * window.astype(float))) ** 2
        np.testing.assert_allclose(power, expected, rtol=1e-4, atol=1e-5 * expected.mean())
        print(f"{count} spectra of {length} points: agrees with SciPy")


if __name__ == "__main__":
    main()

"""A linear layer on float16 activations, with int8 weights, a scale for each output, a bias and GELU."""

import math

import numpy as np
from numba import cuda

import numba_tc as tc


# --8<-- [start:job]
def finish(total, scale, bias):
    x = total * scale + bias
    return x / 2 * (1 + math.erf(x * math.sqrt(0.5)))


def layer(x, weights, scales, bias):
    """float16 holds every int8, so scaling the sums, and not the weights, rounds nothing on the way."""
    return tc.gemm(x, weights.T, epilogue=(finish, scales, bias))
    # --8<-- [end:job]


def quantize(weights):
    scales = np.abs(weights).max(1) / 127
    return np.rint(weights / scales[:, None]).astype(np.int8), scales


def main():
    from scipy.stats import norm

    tokens, inputs, outputs = (40, 96, 72) if cuda.config.ENABLE_CUDASIM else (4096, 4096, 4096)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((tokens, inputs), np.float32).astype(np.float16)
    weights, scales = quantize(rng.standard_normal((outputs, inputs), np.float32) / math.sqrt(inputs))
    bias = rng.standard_normal(outputs, np.float32)

    y = layer(x, weights, scales, bias)

    linear = x[-256:].astype(float) @ (weights.T * scales.astype(float)) + bias
    np.testing.assert_allclose(y[-256:], linear * norm.cdf(linear), rtol=1e-3, atol=1e-4)
    print(f"a layer of {inputs} by {outputs} int8 weights: agrees with SciPy")


if __name__ == "__main__":
    main()

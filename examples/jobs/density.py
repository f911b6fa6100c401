"""A Gaussian kernel density estimate, as a logarithm, so that it holds far out in the tails."""

import math

import numpy as np
from numba import cuda

import numba_tc as tc


# --8<-- [start:job]
def log_density(queries, samples, bandwidth):
    """-|q - s|² / 2 is q·s - |s|² / 2 - |q|² / 2, and the last term can wait until after the sum."""
    count, dimensions = samples.shape
    # The terms would cancel far from the origin. A float32 mean of all the samples would drift.
    origin = samples[:: count // 1000 + 1].mean(0)
    queries, samples = (queries - origin) / bandwidth, (samples - origin) / bandwidth
    sums = tc.gemm_reduce(queries, samples.T, "logsumexp", c=(samples * samples).sum(1), beta=-0.5)
    volume = dimensions * math.log(bandwidth * math.sqrt(2 * math.pi))
    return sums - (queries * queries).sum(1) / 2 - (math.log(count) + volume)
    # --8<-- [end:job]


def main():
    from scipy.spatial.distance import cdist
    from scipy.special import logsumexp

    count, query_count = (500, 40) if cuda.config.ENABLE_CUDASIM else (1_000_000, 4096)
    dimensions, bandwidth = 32, 0.5
    rng = np.random.default_rng(0)
    queries, samples = (1000 + rng.standard_normal((n, dimensions), np.float32) for n in (query_count, count))
    queries[0] += 10  # Its density is about exp(-6000).

    result = log_density(queries, samples, bandwidth)

    exponents = -cdist(queries[:40], samples, "sqeuclidean") / (2 * bandwidth**2)
    expected = logsumexp(exponents, axis=1) - np.log(count * (2 * np.pi * bandwidth**2) ** (dimensions / 2))
    np.testing.assert_allclose(result[:40], expected, rtol=1e-5)
    print(f"the density of {count} samples: agrees with SciPy")


if __name__ == "__main__":
    main()

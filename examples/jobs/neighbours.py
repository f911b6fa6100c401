"""The nearest of a million points to each query, with no matrix of distances."""

import numpy as np
from numba import cuda

import numba_tc as tc


# --8<-- [start:job]
def nearest(queries, points):
    """The index of each query's nearest point, and the squared distance to it."""
    # |q|² - 2 q·p + |p|² would cancel far from the origin. A float32 mean of all the points would drift.
    origin = points[:: len(points) // 1000 + 1].mean(0)
    queries, points = queries - origin, points - origin
    index = tc.gemm_reduce(queries, points.T, "argmin", alpha=-2, c=(points * points).sum(1))
    return index, ((queries - points[index]) ** 2).sum(1)
    # --8<-- [end:job]


def main():
    from sklearn.neighbors import NearestNeighbors

    count, query_count = (500, 40) if cuda.config.ENABLE_CUDASIM else (1_000_000, 4096)
    rng = np.random.default_rng(0)
    queries, points = (10_000 + rng.standard_normal((n, 64), np.float32) for n in (query_count, count))

    index, squared = nearest(queries, points)

    distances, indices = NearestNeighbors().fit(points.astype(float)).kneighbors(queries[:256].astype(float))
    np.testing.assert_array_equal(index[:256], indices[:, 0])
    np.testing.assert_allclose(np.sqrt(squared[:256]), distances[:, 0], rtol=1e-5)
    print(f"the nearest of {count} points: agrees with scikit-learn")


if __name__ == "__main__":
    main()

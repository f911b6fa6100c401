"""k-means on a million points, on one GPU or on the GPUs of a Dask cluster."""

import argparse
import contextlib
import operator

import numpy as np
from numba import cuda

import numba_tc as tc

POINTS_PER_BLOCK = 8


@tc.jit(cache=True)
def add_to_clusters(points, labels, sums):
    start, i = cuda.threadIdx.x, cuda.blockIdx.x * POINTS_PER_BLOCK + cuda.threadIdx.y
    if i < len(points):
        for j in range(start, points.shape[1], cuda.blockDim.x):
            cuda.atomic.add(sums, (labels[i], j), points[i, j])
        if start == 0:
            cuda.atomic.add(sums, (labels[i], points.shape[1]), 1)


def cluster_sums(points, centres):
    """For each centre, the sum of the points that are nearest to it, and then their number."""
    centres = centres.astype(np.float32)
    labels = tc.gemm_reduce(points, centres.T, "argmin", alpha=-2, c=(centres * centres).sum(1))
    sums = tc.to_device(np.zeros((len(centres), centres.shape[1] + 1)))
    add_to_clusters[-(-len(points) // POINTS_PER_BLOCK), (32, POINTS_PER_BLOCK)](points, labels, sums)
    return sums.copy_to_host()


def on_one_gpu(points):
    points = tc.to_device(points)
    return lambda centres: cluster_sums(points, centres)


def on_cluster(points, client):
    """Each worker keeps a share of the points on its GPU, and only centres and sums travel."""
    client.wait_for_workers(1)
    workers = list(client.nthreads())[: len(points)]
    holders = {
        name: client.submit(on_one_gpu, client.scatter(share, name, hash=False), workers=name)
        for name, share in zip(workers, np.array_split(points, len(workers)))
    }

    def sums_for(centres):
        tasks = [
            client.submit(operator.call, holders[name], centres, workers=name, pure=False) for name in workers
        ]
        return sum(client.gather(tasks))

    return sums_for


def kmeans(points, centres, steps, client=None):
    """Lloyd's steps from the given centres. A centre that is nearest to no point stays."""
    origin = points.mean(0, dtype=float)  # -2 p·c + |c|² would cancel far from the origin.
    points, centres = (points - origin).astype(np.float32), centres - origin
    sums_for = on_one_gpu(points) if client is None else on_cluster(points, client)
    for _ in range(steps):
        sums, counts = np.hsplit(sums_for(centres), [-1])
        np.divide(sums, counts, out=centres, where=counts > 0)
    return centres + origin


@contextlib.contextmanager
def local_client(workers):
    """A cluster that only this machine can reach, whose workers take the GPUs in turn."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        for index, worker in enumerate(client.nthreads()):
            client.submit(use_gpu, index, workers=worker, pure=False).result()
        yield client


def use_gpu(index):
    cuda.select_device(index % len(cuda.gpus))


def demonstrate(client=None):
    from sklearn.cluster import KMeans

    count, clusters, steps = (300, 6, 2) if cuda.config.ENABLE_CUDASIM else (1_000_000, 256, 5)
    rng = np.random.default_rng(0)
    blobs = 10_000 + rng.standard_normal((clusters, 64), np.float32)
    points = blobs[np.arange(count) % clusters] + rng.standard_normal((count, 64), np.float32)

    centres = kmeans(points, points[:clusters], steps, client)

    expected = KMeans(clusters, init=points[:clusters], max_iter=steps, tol=0).fit(points.astype(float))
    np.testing.assert_allclose(centres, expected.cluster_centers_, rtol=0, atol=0.01)
    print(f"{clusters} means of {count} points: agrees with scikit-learn")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--workers", type=int, help="start a Dask cluster of so many workers on this machine")
    choice.add_argument("--scheduler", metavar="ADDRESS", help="use the Dask cluster at this address")
    options = parser.parse_args()
    if options.workers is not None and options.workers < 1:
        parser.error("--workers must be at least 1")
    if options.scheduler:
        from distributed import Client

        cluster = Client(options.scheduler)
    else:
        cluster = local_client(options.workers) if options.workers else contextlib.nullcontext()
    with cluster as client:
        demonstrate(client)


if __name__ == "__main__":
    main()

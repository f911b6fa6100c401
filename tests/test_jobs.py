"""The jobs check their own results; here they run as their users run them, on a Dask cluster too."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from jobs import correlator, kmeans, neighbours

from numba_tc._runtime.gpu import simulating

ROOT = Path(__file__).parents[1]
JOBS = sorted(path.stem for path in (ROOT / "examples/jobs").glob("*.py"))


@pytest.fixture(params=["1", pytest.param("0", marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
def environment(request, monkeypatch):
    """Of the processes that a test starts."""
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", request.param)


def run(job, *options):
    command = [sys.executable, ROOT / f"examples/jobs/{job}.py", *options]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    assert "agrees with" in finished.stdout


@pytest.mark.parametrize("job", JOBS)
def test_a_job_is_right(job, environment):
    run(job)


def test_kmeans_starts_a_cluster(environment):
    run("kmeans", "--workers", "2")


def test_kmeans_uses_every_worker_of_a_given_cluster_which_listens_on_loopback(environment):
    with kmeans.local_client(2) as client:
        run("kmeans", "--scheduler", client.scheduler.address)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in processes for socket in process.net_connections("tcp")]
    assert len(executed) == 2
    assert min(executed.values()) >= 4  # It chose a GPU, took its share and made two steps or more.
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_centre_that_is_nearest_to_no_point_stays(environment):
    code = """
import numpy as np
from kmeans import kmeans
centres = kmeans(np.array([[0, 1], [2, 3]]), np.array([[0, 0], [9, 9]]), steps=1)
assert centres.tolist() == [[1, 2], [9, 9]], centres
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "examples/jobs", check=True)


def test_the_origin_stays_among_a_million_float32_points(rng, monkeypatch):
    monkeypatch.setattr(
        neighbours.tc, "gemm_reduce", lambda a, b, op, alpha, c: (alpha * a @ b + c).argmin(1)
    )
    points = 10_000 + rng.standard_normal((1_000_000, 8), np.float32)
    index, squared = neighbours.nearest(points[:16], points)
    assert index.tolist() == list(range(16))
    assert not squared.any()


def test_the_correlator_takes_samples_as_they_lie(rng):
    samples = rng.integers(-128, 128, (5, 2, 70, 2), np.int8).transpose(1, 2, 0, 3)
    with simulating():
        real, imaginary = correlator.correlate(samples)
    voltages = samples @ np.array([1, 1j])
    assert np.array_equal(real + 1j * imaginary, np.einsum("cta,ctb->cab", voltages, voltages.conj()))

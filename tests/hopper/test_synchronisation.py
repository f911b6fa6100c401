"""warp, mbarrier and cluster against NumPy."""

import ctypes

import numpy as np
import pytest
from numba import cuda

import numba_tc as tc
from numba_tc import cluster, mbarrier, pipeline, tma, warp
from numba_tc._isa.mbarrier import SPIN
from numba_tc._staging.instructions import execute
from numba_tc._staging.operation import operation


def test_places_in_a_block_of_three_dimensions(machine):
    @cuda.jit
    def kernel(out):
        warp.wait_for_previous_kernel()
        warp.release_next_kernel()
        thread = cuda.threadIdx.x + 16 * (cuda.threadIdx.y + 4 * cuda.threadIdx.z)
        out[0, thread] = warp.lane()
        out[1, thread] = warp.index()
        out[2, thread] = warp.group_index()
        out[3, thread] = warp.elect()

    out = machine.array(np.zeros((4, 256), np.int32))
    machine.launch(kernel, 1, (16, 4, 4), out)
    *places, elected = machine.numpy(out)
    thread = np.arange(256)
    np.testing.assert_array_equal(places, [thread % 32, thread // 32, thread // 128])
    np.testing.assert_array_equal(elected.reshape(8, 32).sum(axis=1), 1)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "u4", "f4", "i8", "f8", "c8"])
def test_shuffles_keep_every_bit(machine, rng, dtype):
    @cuda.jit
    def kernel(x, out):
        lane = warp.lane()
        out[0, lane] = warp.shuffle(x[lane], (5 * lane + 3) % 32)
        out[1, lane] = warp.shuffle_xor(x[lane], 9)

    x = rng.integers(0, 2 if dtype == "?" else 120, 32 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    out, lane = machine.array(np.zeros((2, 32), dtype)), np.arange(32)
    machine.launch(kernel, 1, 32, machine.array(x), out)
    np.testing.assert_array_equal(machine.numpy(out), [x[(5 * lane + 3) % 32], x[lane ^ 9]])


@cuda.jit(launch_bounds=(256, 2))
def hand_over(x, out):
    """One warpgroup gives the other its registers, and a row reversed within each warp."""
    shared, thread = cuda.shared.array((2, 128), np.int32), cuda.threadIdx.x % 128
    if warp.group_index() == 0:
        warp.decrease_registers(24)
        shared[0, thread] = x[thread]
        warp.sync()
        shared[1, thread] = shared[0, thread ^ 31]
        warp.barrier_arrive(3, 256)
    else:
        warp.increase_registers(136)
        warp.barrier_sync(3, 256)
        out[thread] = shared[1, 127 - thread]


def test_named_barriers_and_register_budgets(machine, rng):
    x, out = rng.integers(0, 1000, 128, np.int32), machine.array(np.zeros(128, np.int32))
    machine.launch(hand_over, 1, 256, machine.array(x), out)
    np.testing.assert_array_equal(machine.numpy(out), x[np.arange(128) ^ 31][::-1])


def test_ptxas_keeps_register_budgets():
    row = np.zeros(128, np.int32)
    compiled = tc.compile(hand_over, row, row, target="sm_90a")
    assert not compiled.warnings
    assert compiled.registers == 128


def test_phases_wait_for_arrivals_and_bytes(machine):
    @cuda.jit
    def kernel(x, out):
        states, shared = cuda.shared.array(3, np.uint64), cuda.shared.array(4, np.int32)
        barrier = (states, 2)
        mbarrier.init(barrier, 2)
        mbarrier.fence_init()
        out[0] = mbarrier.test(barrier, 1)
        mbarrier.arrive(barrier)
        out[1] = mbarrier.test(barrier, 0)
        mbarrier.arrive(barrier)
        out[2] = mbarrier.test(barrier, 0)
        mbarrier.expect_tx(barrier, 16)
        mbarrier.arrive(barrier)
        mbarrier.arrive(barrier)
        out[3] = mbarrier.test(barrier, 1, scope="cluster")
        tma.load_bytes(shared, x, 16, barrier)
        mbarrier.wait(barrier, 1)
        out[4] = shared[3]

    out = machine.array(np.full(5, -1, np.int32))
    machine.launch(kernel, 1, 1, machine.array(np.arange(4, 8, dtype=np.int32)), out)
    np.testing.assert_array_equal(machine.numpy(out), [1, 0, 1, 0, 7])


def ring(counted, debug=False):
    """A warp copies rows into a ring of two stages, and another sums them."""

    @cuda.jit(debug=debug, opt=not debug)
    def kernel(x, out):
        stages, lane = cuda.shared.array((2, 32), np.int32), warp.lane()
        full, empty = mbarrier.shared(2), mbarrier.shared(2)
        if cuda.threadIdx.x < len(full):
            mbarrier.init(full[lane], 32)
            mbarrier.init(empty[lane], 32)
        cuda.syncthreads()
        is_producer = warp.index() == 0
        for step in range(len(x)):
            stage, parity = step % 2, step // 2 % 2
            if is_producer:
                mbarrier.wait(empty[stage], parity ^ 1)
                pipeline.memcpy_async(stages, (stage, lane), x, (step, lane), 4)
                mbarrier.arrive_on_copies(full[stage], counted=counted)
                if not counted:
                    mbarrier.arrive(full[stage])
            else:
                mbarrier.wait(full[stage], parity)
                out[lane] += (step + 1) * stages[stage, 31 - lane]
                mbarrier.arrive(empty[stage])
        if is_producer:
            mbarrier.wait(full[(len(x) - 1) % 2], (len(x) - 1) // 2 % 2)

    return kernel


@pytest.mark.parametrize(("counted", "debug"), [(True, False), (False, False), (True, True)])
def test_arrival_when_copies_land(machine, rng, counted, debug):
    x, out = rng.integers(0, 1000, (7, 32), np.int32), machine.array(np.zeros(32, np.int32))
    machine.launch(ring(counted, debug), 1, 64, machine.array(x), out)
    np.testing.assert_array_equal(machine.numpy(out), (np.arange(1, 8) @ x)[::-1])


@pytest.mark.parametrize(("target", "poll"), [("sm_80", "test_wait"), ("sm_90a", "try_wait")])
def test_wait_polls_as_the_target_can(target, poll):
    compiled = tc.compile(ring(True), np.zeros((7, 32), np.int32), np.zeros(32, np.int32), target=target)
    assert f"mbarrier.{poll}.parity" in compiled.ptx


def test_the_wait_of_older_targets(machine):
    spin = operation(lambda barrier: execute(SPIN, addr=barrier.address, phaseParity=0))

    @cuda.jit
    def kernel(x, out):
        shared, full = cuda.shared.array(4, np.int32), mbarrier.shared(1)
        mbarrier.init(full, 1)
        pipeline.memcpy_async(shared, 0, x, 0, 16)
        mbarrier.arrive_on_copies(full)
        spin(full)
        out[0] = shared[3]

    out = machine.array(np.zeros(1, np.int32))
    machine.launch(kernel, 1, 1, machine.array(np.arange(4, 8, dtype=np.int32)), out)
    assert machine.numpy(out)[0] == 7


@cuda.jit(device=True, debug=True, opt=False)
def wait_for_more_than_comes(x, full):
    shared = cuda.shared.array(64, np.int32)
    mbarrier.init(full, 1)
    mbarrier.fence_init()
    mbarrier.arrive_expect_tx(full, 1024)
    tma.load_bytes(shared, x, 256, full)
    mbarrier.wait(full, 0)


@cuda.jit(debug=True, opt=False)
def expects_too_much(x):
    wait_for_more_than_comes(x, mbarrier.shared(1))


@cuda.jit(debug=True, opt=False)
def expects_too_much_in_an_array(x):
    wait_for_more_than_comes(x, (cuda.shared.array(1, np.uint64), 0))


@cuda.jit(debug=True, opt=False)
def expects_too_much_of_peers(x):
    cluster.dims(2)
    shared, full = cuda.shared.array((3, 64), np.int32), mbarrier.shared(2)[1]
    mbarrier.init(full, 1)
    mbarrier.fence_init()
    cluster.sync()
    if cluster.rank() == 0:
        mbarrier.arrive_expect_tx(full, 1024, 1)
        tma.load_bytes((shared, 0), x, 256, full, 0b10)
        tma.send_bytes((shared, 1), (shared, 2), 32, full, 1)
    else:
        mbarrier.expect_tx(full, 64)
        mbarrier.wait(full, 0)


SHORT_OF_BYTES = {
    expects_too_much: "has expected 1024 bytes, and copies have brought 256; 0 of its 1 arrivals are missing",
    expects_too_much_of_peers: "has expected 1088 bytes, and copies have brought 288",
    expects_too_much_in_an_array: "arrivals are missing, and the bytes expected and copied differ by 768",
}


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", SHORT_OF_BYTES, ids=lambda kernel: kernel.__name__)
def test_a_checked_wait_reports_missing_bytes(kernel, capfd):
    with pytest.raises(RuntimeError, match=r"parity .* of the mbarrier"):
        kernel[2, 1](cuda.to_device(np.zeros(64, np.int32)))
    cuda.synchronize()
    ctypes.CDLL(None).fflush(None)
    assert SHORT_OF_BYTES[kernel] in capfd.readouterr().out


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_checked_barrier_tallies_what_is_expected_and_what_is_copied(target):
    ptx = tc.compile(expects_too_much, np.zeros(64, np.int32), target=target).ptx
    assert ptx.count("red.relaxed.cluster.shared::cluster.add.u64") == 2 and "%globaltimer" in ptx


def test_the_simulator_reports_missing_bytes():
    with pytest.raises(Exception, match=r"(?s)mbarrier.*1024.*256"):
        tc.simulate(expects_too_much)[1, 1](np.zeros(64, np.int32))


@pytest.mark.parametrize("shape", [(2, 1, 1), (8, 1, 1), (2, 2, 2)], ids=str)
def test_places_in_a_cluster(machine, shape):
    x, y, z = shape

    @cuda.jit
    def kernel(out):
        cluster.dims(x, y, z)
        facts = (
            cluster.rank(),
            cluster.size(),
            cluster.index(),
            cluster.index("y"),
            cluster.index("z"),
            cluster.count(),
            cluster.count("y"),
            cluster.count("z"),
        )
        for i in range(8):
            out[cuda.blockIdx.x, cuda.blockIdx.y, cuda.blockIdx.z, i] = facts[i]

    grid = (3 * x, 2 * y, z)
    out = machine.array(np.zeros((*grid, 8), np.int32))
    machine.launch(kernel, grid, 1, out)
    i, j, k = np.indices(grid)
    expected = (i % x + x * (j % y + y * (k % z)), x * y * z, i // x, j // y, k // z, 3, 2, 1)
    np.testing.assert_array_equal(machine.numpy(out), np.stack(np.broadcast_arrays(*expected), axis=-1))


@pytest.mark.parametrize("blocks", [2, 8])
def test_blocks_read_and_write_their_peers(machine, rng, blocks):
    @cuda.jit
    def kernel(x, out):
        cluster.dims(blocks)
        shared, lane, block = cuda.shared.array((2, 32), np.int32), warp.lane(), cuda.blockIdx.x
        shared[0, lane] = x[block, lane]
        cluster.sync()
        following = cluster.peer(shared, (cluster.rank() + 1) % cluster.size())
        out[0, block, lane] = following[0, 31 - lane]
        following[1, lane] = x[block, lane]
        cluster.arrive()
        out[1, block, lane] = 10 * cluster.rank_of(following) + cluster.rank_of(shared)
        cluster.wait()
        out[2, block, lane] = shared[1, lane]
        cluster.arrive(relaxed=True)
        cluster.wait()

    x = rng.integers(0, 1000, (2, blocks, 32), np.int32)
    out = machine.array(np.zeros((3, 2 * blocks, 32), np.int32))
    machine.launch(kernel, 2 * blocks, 32, machine.array(x.reshape(-1, 32)), out)
    read, ranks, written = machine.numpy(out).reshape(3, *x.shape)
    rank = np.arange(blocks)[:, None]
    np.testing.assert_array_equal(read, np.roll(x, -1, axis=1)[..., ::-1])
    np.testing.assert_array_equal(ranks, np.broadcast_to(10 * ((rank + 1) % blocks) + rank, x.shape))
    np.testing.assert_array_equal(written, np.roll(x, 1, axis=1))


@pytest.mark.parametrize("blocks", [2, 8])
def test_arrivals_in_a_peer(machine, rng, blocks):
    @cuda.jit
    def kernel(x, out):
        cluster.dims(blocks)
        inbox, outbox = cuda.shared.array(8, np.int32), cuda.shared.array(4, np.int32)
        barriers, rank = mbarrier.shared(3), cluster.rank()
        following = (rank + 1) % blocks
        mbarrier.init(barriers[0], blocks)
        mbarrier.init(barriers[1], 1)
        mbarrier.init(barriers[2], 1)
        mbarrier.fence_init()
        for i in range(4):
            outbox[i] = x[rank, i]
        tma.fence()
        cluster.sync()
        for other in range(blocks):
            mbarrier.arrive(barriers[0], other)
        mbarrier.wait(barriers[0], 0)
        cluster.peer(inbox, following)[4] = x[rank, 4]
        mbarrier.arrive(barriers[1], following, scope="cluster")
        mbarrier.arrive_expect_tx(barriers[2], 16, following)
        tma.send_bytes(inbox, outbox, 16, barriers[2], following)
        mbarrier.wait(barriers[1], 0, scope="cluster")
        mbarrier.wait(barriers[2], 0)
        for i in range(5):
            out[rank, i] = inbox[i]
        cluster.sync()

    x = rng.integers(0, 1000, (blocks, 5), np.int32)
    out = machine.array(np.zeros_like(x))
    machine.launch(kernel, blocks, 1, machine.array(x), out)
    np.testing.assert_array_equal(machine.numpy(out), np.roll(x, 1, axis=0))

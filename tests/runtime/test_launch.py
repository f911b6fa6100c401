"""tc.jit and tc.to_device on Numba and NumPy arrays. With no GPU, test_fake_driver.py runs these."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.cuda.core.errors import TypingError
from numpy.testing import assert_array_equal
from runtime_kernels import (
    AS_USERS_HOLD_THEM,
    accumulate,
    first_box,
    numbers,
    planned,
    run,
    scale,
    scaled_transpose,
)

import numba_tc as tc
from numba_tc import cluster, tile, tma
from numba_tc._call import Call, gpu_for
from numba_tc._runtime.libraries import view_of
from numba_tc._runtime.program import Program

pytestmark = pytest.mark.gpu
Settings = namedtuple("Settings", "flag pair target")


def test_each_launch_sees_its_own_pointers_scalars_and_shapes():
    for rows, factor in [(3, 2.0), (3, -0.0), (3, 0.0), (40, 5.0), (0, 1.0)]:
        x, y = tc.to_device(numbers(rows, 4)), cuda.device_array((rows, 4), np.float32)
        scale[1, 32](x, factor, y)
        assert y.copy_to_host().tobytes() == (numbers(rows, 4) * factor).tobytes()


@pytest.mark.parametrize("hold", AS_USERS_HOLD_THEM.values(), ids=AS_USERS_HOLD_THEM)
def test_host_arrays_are_copied_in_and_back(hold):
    total = hold(numbers(5, 3))
    accumulate[1, 32](hold(numbers(5, 3)), total)
    assert_array_equal(total, 2 * numbers(5, 3))
    assert_array_equal(tc.to_device(hold(numbers(5, 3))).copy_to_host(), numbers(5, 3))
    out = hold(np.zeros((3, 5), np.float32))
    scaled_transpose(3, hold(numbers(5, 3)), out)
    assert_array_equal(out, 3 * numbers(5, 3).T)


@pytest.mark.parametrize("hold", AS_USERS_HOLD_THEM.values(), ids=AS_USERS_HOLD_THEM)
def test_hints_say_which_way_a_host_array_is_copied(hold):
    x, y = hold(numbers(5, 3)), hold(np.zeros((5, 3), np.float32))
    scale[1, 32](cuda.In(x), 2.0, cuda.Out(y))
    accumulate[1, 32](x, cuda.In(y))
    accumulate[1, 32](cuda.In(tc.to_device(x)), cuda.InOut(y))
    assert_array_equal(y, 3 * numbers(5, 3))
    scale[1, 32](cuda.In(y), 2.0, cuda.Out(y))
    assert_array_equal(y, 6 * numbers(5, 3))


@pytest.mark.parametrize(
    ("tasks", "threads", "launched"), [(0, 0, 0), (1, 0, 128), (129, 0, 256), (70, 32, 96)]
)
def test_forall(tasks, threads, launched):
    @tc.jit(launch_bounds=128)
    def count(total):
        cuda.atomic.add(total, 0, 1)

    total = np.zeros(1, np.int32)
    count.forall(tasks, threads)(total)
    assert total[0] == launched


def test_an_extension_passes_an_object_of_its_own():
    class Holder:
        _numba_type_ = cuda.types.float32[:, ::1]

    class Unwrap:
        def prepare_args(self, kind, value, stream, retr):
            if not isinstance(value, Holder):
                return kind, value
            on_device = tc.to_device(value.array)
            retr.append(lambda: setattr(value, "array", on_device.copy_to_host()))
            return kind, on_device

    holder, kernel = Holder(), tc.jit(extensions=[Unwrap()])(scale.py_func)
    holder.array = np.zeros((5, 3), np.float32)
    for factor in (2.0, 3.0):
        kernel[1, 32](numbers(5, 3), factor, holder)
        assert_array_equal(holder.array, factor * numbers(5, 3))


def test_broadcast_host_array():
    x = np.broadcast_to(numbers(1, 4), (3, 4))
    assert_array_equal(scaled_transpose(2, x), 2 * x.T)
    assert_array_equal(tc.to_device(x).copy_to_host(), x)


def test_an_unwritten_alias_does_not_undo_a_write():
    x = numbers(4, 4)
    accumulate[1, 32](x, x)
    assert_array_equal(x, 2 * numbers(4, 4))

    @tc.jit
    def set_first(written, untouched):
        written[0] = untouched.size

    y = np.zeros(8)
    set_first[1, 1](y[2:], y)
    assert_array_equal(y, [0, 0, 8, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_narrow_floats(dtype):
    @tc.jit
    def copy(source, destination):
        destination[cuda.threadIdx.x] = source[cuda.threadIdx.x]

    x, y = np.arange(8).astype(dtype), np.zeros(8, dtype)
    copy[1, 8](tc.to_device(x), y)
    assert_array_equal(y, x)


def test_large_copies_go_through_in_chunks(rng):
    @tc.jit
    def mark_ends(x):
        x[0] = x[-1] = 7

    x = rng.integers(0, 5, (9 << 20) + 13, np.uint8)
    expected = np.concatenate([[7], x[1:-1], [7]], dtype=np.uint8, casting="unsafe")
    mark_ends[1, 1](x)
    assert np.array_equal(x, expected)


def test_scalars_and_tuples():
    @tc.jit
    def gather(settings, nothing, half, z, small, large):
        out = settings.target
        out[0], out[1], out[2] = settings.flag, settings.pair[0], settings.pair[1]
        out[3], out[4], out[5] = np.float32(half), z.real, z.imag
        out[6], out[7] = small, large

    out = cuda.device_array(8)
    gather[1, 1](
        Settings(True, (-3, np.float32(0.5)), out),
        (),
        np.float16(1.5),
        np.complex64(2 - 1j),
        np.int8(-7),
        2**63,
    )
    assert_array_equal(out.copy_to_host(), [1, -3, 0.5, 1.5, 2, -1, -7, 2.0**63])


def test_a_signature_converts_scalars_and_refuses_other_arrays():
    @tc.jit("void(float64[:], float32)")
    def store(out, value):
        out[0] = value

    out = np.zeros(1)
    store[1, 1](out, 0.1)
    assert out[0] == float(np.float32(0.1))
    with pytest.raises(TypeError, match="needs arguments for void"):
        store[1, 1](np.zeros(1, np.int32), 0.1)


def test_dynamic_shared_memory_beside_static():
    @tc.jit
    def both(out):
        static, dynamic = cuda.shared.array(4, np.int32), cuda.shared.array(0, np.int32)
        static[out.size], dynamic[49152 // 4 - 1] = 3, 4
        cuda.syncthreads()
        out[0] = static[1] + dynamic[49152 // 4 - 1]

    out = np.zeros(1, np.int32)
    both[1, 1, 0, 49152](out)
    assert out[0] == 7
    with pytest.raises(ValueError, match="bytes of dynamic shared memory"):
        both[1, 1, 0, 1 << 20](out)


def test_plain_cuda_jit_says_that_its_shared_memory_is_limited():
    @cuda.jit
    def large(y):
        first, second = tile.shared((128, 128), np.float32), cuda.shared.array(1 << 18, np.uint8)
        second[y.size] = 1
        y[0] = first[0, 0] + second[0]

    with pytest.raises(TypingError, match=r"large needs 327680 bytes of static shared memory, .* tc\.jit"):
        large[1, 1](cuda.device_array(1, np.float32))


def test_clusters(hopper):
    @tc.jit(cluster=2)
    def ranks(out):
        out[cuda.blockIdx.x] = cluster.rank()

    out = np.zeros(4, np.int32)
    ranks[4, 32](out)
    assert_array_equal(out, [0, 1, 0, 1])
    gpu = gpu_for([])
    assert 0 < gpu.clusters(4) <= gpu.multiprocessors // 4


def test_tensor_maps_follow_their_arrays(hopper):
    hosts = [numbers(6, 8), -numbers(6, 8)]
    arrays = [tc.to_device(host) for host in hosts]
    program = Program(gpu_for([view_of(arrays[0])]))
    x = program.operand(view_of(arrays[0]))
    program.launch(first_box, 1, 1, program.tensor_map(x[1:], (4, 8)), program.result((4, 8), x.dtype))
    call = Call(program, arrays[:1])
    for host, array in zip(hosts * 2, arrays * 2):
        out = cuda.device_array((4, 8), np.float32)
        first_box[1, 1](tma.tensor_map(array, (4, 8)), out)
        assert_array_equal(out.copy_to_host(), host[:4])
        assert_array_equal(call([array], (view_of(array).pointer,))[0].copy_to_host(), host[1:5])


def test_a_call_replays_on_other_arrays_from_many_threads():
    call = planned([tc.to_device(numbers(5, 3))])

    def job(index):
        return run(call, [tc.to_device(numbers(5, 3) + index)], index).copy_to_host()

    with ThreadPoolExecutor(4) as threads:
        for index, result in enumerate(threads.map(job, range(12))):
            assert_array_equal(result, index * (numbers(5, 3) + index).T)


def test_a_chosen_stream():
    stream = cuda.stream()
    result = scaled_transpose(2, tc.to_device(numbers(5, 3), stream), stream=stream)
    host = result.copy_to_host()
    stream.synchronize()
    assert result.stream is stream
    assert_array_equal(host, 2 * numbers(5, 3).T)


def test_running_out_of_workspace_raises_and_the_next_call_works():
    x = tc.to_device(numbers(5, 3))
    program = Program(gpu_for([view_of(x)]))
    operand = program.operand(view_of(x))
    program.launch(accumulate, 1, 32, operand, program.temporary((1 << 20, 1 << 20), operand.dtype))
    with pytest.raises(MemoryError):
        Call(program, [x])([x], (view_of(x).pointer,))
    assert_array_equal(scaled_transpose(1, x).copy_to_host(), numbers(5, 3).T)


@pytest.mark.parametrize(
    ("args", "message"),
    [(([1.0], 1, None), "cannot pass a list"), ((np.zeros((1, 1)), 1), "takes 3 arguments, got 2")],
)
def test_wrong_arguments(args, message):
    with pytest.raises(TypeError, match=message):
        scale[1, 1](*args)

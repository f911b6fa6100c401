"""PyTorch, CuPy and JAX arrays, and what else only a real GPU can show."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from runtime_kernels import accumulate, first_box, numbers, planned, run, scale, scaled_transpose

import numba_tc as tc
from numba_tc.linalg import calls

pytestmark = pytest.mark.gpu


def test_torch_side_stream(torch):
    x, y = torch.zeros(5, 3, device="cuda"), torch.zeros(5, 3, device="cuda")
    call = planned([x])
    scale[1, 32](x, 1.0, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        x.fill_(2)
        scale[1, 32](x, 4.0, y)
        result = run(call, [x], 3)
        assert result.tolist() == [[6] * 5] * 3
        assert y.tolist() == [[8] * 3] * 5


def test_a_chosen_stream_waits_for_the_current_one(torch):
    x, side = torch.zeros(5, 3, device="cuda"), torch.cuda.Stream()
    call = planned([x])
    torch.cuda._sleep(20_000_000)
    x.fill_(2)
    result = run(call, [x], 3, side)
    side.synchronize()
    assert result.tolist() == [[6] * 5] * 3


def test_a_first_call_under_torch_graph_capture(torch):
    x, graph = torch.zeros(5, 3, dtype=torch.int16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = scaled_transpose(3, x)
    for value in (2, 5):
        x.fill_(value)
        graph.replay()
        assert result.tolist() == [[3 * value] * 5] * 3


@pytest.mark.parametrize(("owner", "step", "k"), [(calls, "lower", 29), (type(scale), "binary", 31)])
def test_a_capture_survives_numba_freeing_arrays_in_a_first_call(torch, monkeypatch, owner, step, k):
    """The collector may finalise arrays at any time. Numba frees them once enough are pending."""
    garbage = [cuda.device_array(8) for _ in range(cuda.config.CUDA_DEALLOCS_COUNT + 1)]
    original = getattr(owner, step)

    def freeing(*args):
        garbage.clear()
        return original(*args)

    monkeypatch.setattr(owner, step, freeing)
    a, graph = torch.zeros(k, k, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tc.gemm(a, a, epilogue=lambda x: x + k)  # a kernel that no other test has loaded
    a.fill_(2)
    graph.replay()
    assert not garbage
    assert (result == 5 * k).all()


def test_cupy_and_numba_graph_capture(cupy):
    x, stream = cupy.asarray(numbers(5, 3)), cupy.cuda.Stream(non_blocking=True)
    numba_x, numba_out = tc.to_device(numbers(5, 3)), cuda.device_array((3, 5), np.float32)
    with stream:
        stream.begin_capture()
        result = scaled_transpose(2, x)
        scaled_transpose(3, numba_x, numba_out, stream=stream)
        graph = stream.end_capture()
        bystanders = [cupy.full((5, 3), 7, np.float32) for _ in range(4)]
        graph.launch()
        graph.launch()
        stream.synchronize()
    assert all((array == 7).all() for array in bystanders)
    assert_array_equal(result.get(), 2 * numbers(5, 3).T)
    assert_array_equal(numba_out.copy_to_host(), 3 * numbers(5, 3).T)


def test_torch_rules(torch):
    x, out = torch.ones(2, 3, device="cuda", requires_grad=True), torch.empty(3, 2, device="cuda")
    with pytest.raises(RuntimeError, match="requires grad"):
        scaled_transpose(1, x)
    version = out._version
    with torch.no_grad():
        scaled_transpose(2, x, out)
    assert out._version > version
    with pytest.raises(TypeError, match="sparse"):
        accumulate[1, 1](out.to_sparse(), out)


@tc.jit
def corner(x, out):
    out[0] = x[x.shape[0] - 1, 0]


def test_a_launch_notices_each_change_in_its_tensors(torch):
    x, out = torch.arange(12.0, device="cuda").reshape(3, 4), torch.zeros(1, device="cuda")
    for other in (x + 1, x[:2], x.T, x[:, 1:], x.double(), x.cpu(), torch.complex(x, x).conj().imag):
        for tensor in (x, x, other):
            corner[1, 1](tensor, out)
            assert out.item() == tensor[-1, 0].item()
    corner[1, 1](x, out)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        corner[1, 1](x)
    with pytest.raises(RuntimeError, match="requires grad"):
        corner[1, 1](x.requires_grad_(), out)


def test_a_launch_notices_a_tensor_that_is_freed_or_misaligned(torch, cupy):
    x, out, whole = (torch.ones(shape, device="cuda") for shape in ((3, 4), 1, (6, 4)))
    freed = whole[3:]
    whole.untyped_storage().resize_(0)
    misaligned = torch.as_tensor(cupy.ndarray((3, 4), np.float32, cupy.zeros(13).data + 2), device="cuda")
    for tensor, error, message in ((freed, TypeError, "no memory"), (misaligned, ValueError, "aligned")):
        corner[1, 1](x, out)
        with pytest.raises(error, match=message):
            corner[1, 1](tensor, out)


def test_a_launch_notices_each_change_in_its_cupy_arrays(cupy):
    x, out = cupy.arange(12.0).reshape(3, 4), cupy.zeros(1)
    for other in (x + 1, x[:2], x.T, x[:, 1:], x.astype(np.float32), x.get()):
        for array in (x, x, other):
            corner[1, 1](array, out)
            assert out.item() == array[-1, 0].item()
    corner[1, 1](x, out)
    with pytest.raises(ValueError, match="aligned"):
        corner[1, 1](cupy.ndarray(x.shape, x.dtype, cupy.zeros(13).data + 4), out)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_threads_launch_one_kernel_on_arrays_of_their_own(request, library):
    module = request.getfixturevalue(library)
    with module.device("cuda") if library == "torch" else contextlib.nullcontext():
        pairs = [(module.full((2, 3), float(index)), module.zeros((2, 3))) for index in range(4)]

    def launch_often(pair):
        for _ in range(500):
            accumulate[1, 32](*pair)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(launch_often, pairs))
    assert [out.sum().item() for _, out in pairs] == [0, 3000, 6000, 9000]


def test_a_tensor_map_keeps_the_memory_that_it_was_made_from(hopper, torch):
    parameter = torch.nn.Parameter(torch.ones(4, 8, device="cuda"))
    with torch.no_grad():
        mapped = tc.tma.tensor_map(parameter, (4, 8))
    parameter.data = torch.empty(0, device="cuda")
    outs = [torch.zeros(4, 8, device="cuda") for _ in range(8)]  # One would take its place.
    first_box[1, 1](mapped, outs[-1])
    assert [out.sum().item() for out in outs] == [0] * 7 + [32]


def test_torch_lazy_views(torch):
    z, out = (
        torch.full((2, 3), 1 + 2j, device="cuda"),
        torch.zeros(3, 2, dtype=torch.complex64, device="cuda"),
    )
    assert scaled_transpose(1, z.conj()).tolist() == [[1 - 2j] * 2] * 3
    assert scaled_transpose(1, z.conj().imag).tolist() == [[-2] * 2] * 3
    scaled_transpose(1, z, out.conj())
    assert out.tolist() == [[1 - 2j] * 2] * 3


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats_of_torch_and_jax(torch, jax, name):
    @tc.jit
    def widen(source, destination):
        destination[cuda.threadIdx.x] = source[cuda.threadIdx.x]

    for x in torch.arange(8.0, device="cuda").to(getattr(torch, name)), jax.numpy.arange(8.0).astype(name):
        out = np.zeros(8, np.float32)
        widen[1, 8](x, out)
        assert_array_equal(out, range(8))


def test_the_first_device_array_decides_the_library(torch, cupy):
    out = torch.empty(3, 5, device="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        scaled_transpose(2, cupy.asarray(numbers(5, 3)) + 1, out)
    assert_array_equal(out.cpu(), 2 * (numbers(5, 3) + 1).T)
    assert isinstance(scaled_transpose(1, cupy.ones((2, 2))), cupy.ndarray)
    assert isinstance(scaled_transpose(1, torch.ones(2, 2)), np.ndarray)


def test_jax_results_wait_for_the_kernel(jax):
    x = jax.numpy.asarray(numbers(512, 256))  # One warp takes milliseconds over this.
    result = scaled_transpose(2, x + 1) + 1
    assert isinstance(result, jax.Array)
    assert_array_equal(result, 2 * (numbers(512, 256) + 1).T + 1)


def test_other_producers_get_a_numba_array(torch):
    class Producer:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    result = scaled_transpose(2, Producer(torch.tensor(numbers(5, 4), device="cuda")[:, 1:]))
    assert_array_equal(result.copy_to_host(), 2 * numbers(5, 4)[:, 1:].T)


def test_debug_raises_what_the_kernel_raised_from_the_disk_cache_too(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_TC_CACHE_DIR", str(tmp_path))

    def picky(limit):
        if cuda.threadIdx.x == limit:
            raise ValueError("too far")

    for _ in range(2):
        kernel = tc.jit(picky, debug=True, opt=False, cache=True)
        with pytest.raises(ValueError, match=r"thread \(5, 0, 0\).*too far"):
            kernel[1, 32](5)
        kernel[1, 32](99)


def test_a_grid_wide_barrier():
    @tc.jit
    def rotate(x):
        block = cuda.blockIdx.x
        value = x[(block + 1) % 4]
        cuda.cg.this_grid().sync()
        x[block] = value

    x = np.arange(4)
    rotate[4, 1](x)
    assert_array_equal(x, [1, 2, 3, 0])


def test_records():
    @tc.jit
    def total(points):
        points[0]["y"] = points[0]["x"] + 1

    points = np.array([(2, 0)], np.dtype([("x", np.int32), ("y", np.float64)], align=True))
    total[1, 1](points)
    assert points[0]["y"] == 3


def test_managed_arrays_and_their_slices():
    x = cuda.managed_array((4, 3), np.float32)
    x[:] = 1
    accumulate[1, 32](x, x)
    cuda.synchronize()
    accumulate[1, 32](x[2:], x[2:])
    assert x[:, 0].tolist() == [2, 2, 4, 4]

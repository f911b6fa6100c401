"""What only the fake driver can show: streams, devices and leaks. test_fake_driver.py runs these."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from fake_driver import GLOBAL_CAPTURE, RELAXED_CAPTURE, driver
from numba import cuda
from runtime_kernels import accumulate, numbers, planned, run, scaled_transpose

import numba_tc as tc
from numba_tc._call import Call, gpu_for
from numba_tc._isa.targets import Target
from numba_tc._runtime import streams
from numba_tc._runtime.libraries import view_of
from numba_tc._runtime.program import Program
from numba_tc.linalg import calls


@pytest.fixture(autouse=True)
def clean():
    driver.log.clear()
    driver.launches.clear()
    yield
    driver.capturing.clear()
    assert not driver.workspace


def waits():
    return [entry[1:] for entry in driver.log if entry[0] == "wait"]


class Foreign:
    def __init__(self, array, stream):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": stream}


def test_operands_choose_the_device_and_the_current_one_stays():
    with cuda.gpus[1]:
        x = tc.to_device(numbers(2, 3))
    here = tc.to_device(numbers(2, 3))
    result = scaled_transpose(1, x)
    accumulate[1, 32](x, x)
    assert view_of(result).device == 1
    assert [launch.device for launch in driver.launches] == [1, 1, 1]
    assert driver.device == 0
    with pytest.raises(ValueError, match="GPUs 0 and 1"):
        accumulate[1, 32](x, here)


def test_an_arrays_device_is_right_where_cuda_bindings_has_it_wrong(monkeypatch):
    monkeypatch.setattr("cuda.bindings.driver.cuPointerGetAttribute", lambda *_: (0, 0))
    with cuda.gpus[1]:
        x = tc.to_device(numbers(2, 3))
    assert [view_of(array).device for array in (x, Foreign(x, None))] == [1, 1]


def test_host_arrays_go_to_the_device_that_is_current_at_each_call():
    x = numbers(4, 4)
    for device in (0, 1, 0):
        with cuda.gpus[device]:
            assert np.array_equal(tc.gemm(x, x, config="cores"), x @ x)
            accumulate[1, 32](x, x.copy())
        assert [launch.device for launch in driver.launches[-2:]] == [device, device]


def test_a_launch_takes_the_stream_of_its_arrays():
    stream = cuda.stream()
    x = tc.to_device(numbers(2, 3))
    accumulate[1, 32](x, x)
    accumulate[1, 32](x.bind(stream), x.bind(stream))
    accumulate[1, 32, stream](x, x)
    assert [launch.stream for launch in driver.launches] == [0, int(stream), int(stream)]
    assert not waits()


def test_other_streams_are_waited_for_and_then_wait():
    first, second = cuda.stream(), cuda.stream()
    accumulate[1, 32](tc.to_device(numbers(2, 3), first), tc.to_device(numbers(2, 3), second))
    assert waits() == [(int(first), int(second)), (int(second), int(first))]


def test_a_chosen_stream_waits_for_the_producer_and_holds_its_memory(monkeypatch):
    held = []
    monkeypatch.setattr(streams, "keep_alive", lambda owners, *_: held.extend(owners))
    x = Foreign(tc.to_device(numbers(2, 3)), 0x500)
    result = scaled_transpose(2, x, stream=SimpleNamespace(cuda_stream=0x600))
    assert waits() == [(0x600, 0x500)]
    assert held == [x]
    assert np.array_equal(result.copy_to_host(), 2 * numbers(2, 3).T)


def test_nothing_keeps_the_arrays_after_a_call():
    x = Foreign(tc.to_device(numbers(2, 3)), None)
    call, gone = planned([x]), weakref.ref(x)
    run(call, [x], 1)
    accumulate[1, 32](x, x)
    del x
    streams.keep_alive.__self__._thread.submit(gc.collect).result()
    assert gone() is None


def test_a_capture_gets_no_outside_waits_and_no_host_arrays():
    driver.capturing.add(0x600)
    x = Foreign(tc.to_device(numbers(2, 3)), 0x500)
    accumulate[1, 32, 0x600](x, x)
    assert not waits()
    with pytest.raises(ValueError, match="CUDA graph"):
        accumulate[1, 32, 0x600](numbers(2, 3), x)


def test_garbage_may_be_freed_while_a_first_call_plans_and_compiles(monkeypatch):
    """Only in the relaxed mode does a capture survive cuMemFree."""
    modes = {}

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*args):
            modes[name] = driver.capture_mode
            return original(*args)

        monkeypatch.setattr(owner, name, watched)

    watch(calls, "lower")
    watch(type(accumulate), "binary")
    a, b = numbers(3, 7), numbers(7, 2)
    result = tc.gemm(tc.to_device(a), tc.to_device(b))
    assert (result.copy_to_host() == a @ b).all()
    assert modes == {"lower": RELAXED_CAPTURE, "binary": RELAXED_CAPTURE}
    assert driver.capture_mode == GLOBAL_CAPTURE


def test_a_repeated_call_asks_the_driver_for_the_context_and_the_launch_alone():
    x = tc.to_device(numbers(2, 3))
    accumulate[1, 32](x, x)
    driver.log.clear()
    accumulate[1, 32](x, x)
    assert [entry[0] for entry in driver.log] == ["cuCtxGetCurrent", "cuLaunchKernelEx"]


def test_a_repeated_product_notices_another_context_stream_or_array():
    with cuda.gpus[1]:
        x, y, out = (tc.to_device(numbers(4, 4) + shift) for shift in range(3))
        for _ in range(3):
            driver.log.clear()
            tc.gemm(x, x, out=out, config="cores")
    assert [entry[0] for entry in driver.log][:2] == ["cuCtxGetCurrent", "cuLaunchKernelEx"]
    for a, stream in ((x, None), (y, None), (x, 0x600), (x, None)):
        tc.gemm(a, x, out=out, stream=stream, config="cores")
        assert (driver.launches[-1].device, driver.launches[-1].stream) == (1, stream or 0)
        assert np.array_equal(out.copy_to_host(), (numbers(4, 4) + (a is y)) @ numbers(4, 4))


def test_a_slice_of_a_managed_array_takes_no_shortcut_of_the_whole():
    x = cuda.managed_array((4, 4), np.float32)
    x[:] = numbers(4, 4)
    for _ in range(3):
        tc.gemm(x, x, config="cores")
    assert np.array_equal(tc.gemm(x[:2], x[:], config="cores"), (numbers(4, 4) @ numbers(4, 4))[:2])


def test_a_managed_array_may_change_its_shape():
    x, y = cuda.managed_array((4, 4), np.float32), tc.to_device(numbers(4, 4))
    x[:] = numbers(4, 4)
    tc.gemm(x, y, config="cores")
    x.resize((2, 8))
    with pytest.raises(ValueError, match="inner sizes 8 and 4"):
        tc.gemm(x, y, config="cores")


def test_a_grid_that_can_change_is_read_at_each_launch():
    class Counter:
        def __index__(self):
            return blocks

    x, counter = tc.to_device(numbers(2, 3)), Counter()
    for blocks in (2, 5):
        for grid in (counter, (counter, 1), np.array(blocks), [blocks]):
            accumulate[grid, 32](x, x)
            assert driver.launches[-1].grid == (blocks, 1, 1)


def test_a_refused_stream_leaves_the_next_call_on_its_own():
    x, out = (tc.to_device(numbers(4, 4)) for _ in range(2))
    tc.gemm(x, x, out=out, stream=0x600, config="cores")
    with pytest.raises(TypeError, match="stream or its handle"):
        tc.gemm(x, x, out=out, stream=2**64, config="cores")
    tc.gemm(x, x, out=out, stream=0x600, config="cores")
    assert driver.launches[-1].stream == 0x600


def test_the_driver_gets_complex128_as_pairs():
    a, b = numbers(16, 8) * (1 + 2j), numbers(8, 16) * (3 - 1j)
    a, b = a.astype(np.complex128), b.astype(np.complex128)
    assert np.array_equal(tc.gemm(tc.to_device(a), tc.to_device(b), config="hopper").copy_to_host(), a @ b)


def test_a_launch_adds_the_shared_arrays_that_moved(monkeypatch):
    monkeypatch.setattr(Target, "static_shared_bytes", 48 << 10)

    @tc.jit
    def large(out):
        own, dynamic = cuda.shared.array(60_001, np.uint8), cuda.shared.array(0, np.uint8)
        own[0] = 1
        out[0] = own[0] + len(dynamic)

    out, moved_bytes = np.zeros(1, np.int32), 60_016  # the dynamic array is aligned
    room = 227 * 1024 - moved_bytes
    for asked in (0, 100, room):
        large[1, 1, 0, asked](out)
        assert (driver.launches[-1].shared_bytes, out[0]) == (moved_bytes + asked, 1 + asked)
    with pytest.raises(ValueError, match=f"can have {room} bytes .* beside the {moved_bytes} of its"):
        large[1, 1, 0, room + 1](out)


def test_overlap_is_a_launch_attribute():
    x = tc.to_device(numbers(2, 3))
    program = Program(gpu_for([view_of(x)]))
    operand = program.operand(view_of(x), written=True)
    for overlap in (False, True):
        program.launch(accumulate, 1, 32, operand, operand, overlap=overlap)
    Call(program, [x])([x], (view_of(x).pointer,))
    assert [launch.attributes for launch in driver.launches] == [{}, {6: 1}]

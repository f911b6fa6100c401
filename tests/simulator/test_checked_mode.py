"""`debug=True` enforces on the GPU the rules of alignment and bounds that the simulator does."""

import ctypes
import re

import numpy as np
import pytest
from numba import cuda

import numba_tc as tc
from numba_tc import vector_mem


def copy(x, y, start):
    vector_mem.store(y, 4 * cuda.threadIdx.x, vector_mem.load(x, start + 4 * cuda.threadIdx.x, 4))


LINE = copy.__code__.co_firstlineno + 1
X = np.arange(132, dtype=np.float32)


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
def test_checks_are_compiled_only_on_request(target):
    checked = tc.compile(cuda.jit(copy, debug=True, opt=False), X, X, 0, target=target)
    assert (
        len(re.findall(r"call\.uni[^;]*vprintf", checked.ptx)) == 4
    )  # two rules, for the load and the store
    bounds, alignment = sorted(args[0] for _, args, _ in checked.exceptions.values())
    assert f"copy, line {LINE}: 4 element(s)" in bounds and "aligned to 16 bytes" in alignment
    plain = tc.compile(cuda.jit(copy), X, X, 0, target=target).ptx
    assert not any(word in plain for word in ("vprintf", "trap", "setp"))


copy_on_device = cuda.jit(copy, device=True, debug=True, opt=False)


def delegate(x, y, start):
    if start > 99:
        raise ValueError("too far")
    copy_on_device(x, y, start)


def test_a_kernel_knows_the_rules_of_its_device_functions():
    own, inherited = (tc.compile(tc.jit(each, debug=True), X, X, 0).exceptions for each in (copy, delegate))
    assert own.items() < inherited.items() and inherited[1][0] is ValueError


@pytest.mark.gpu
@pytest.mark.parametrize("function", [copy, delegate])
@pytest.mark.parametrize("jit", [cuda.jit, tc.jit], ids=["cuda.jit", "tc.jit"])
def test_a_broken_rule_raises_and_leaves_the_gpu_usable(jit, function, capfd):
    kernel, x, y = jit(function, debug=True, opt=False), cuda.to_device(X), cuda.device_array(128, np.float32)
    for start, thread, rule in ((8, 31, "from index 132"), (-4, 0, "from index -4"), (1, 0, "4 past that")):
        with pytest.raises(RuntimeError, match=f"copy, line {LINE}: "):
            kernel[1, 32](x, y, start)
        cuda.synchronize()
        ctypes.CDLL(None).fflush(None)
        printed = capfd.readouterr().out
        assert printed.count("numba_tc: ") == 1, printed
        assert f"thread ({thread}, 0, 0)" in printed and rule in printed, printed
    kernel[1, 32](x, y, 4)
    np.testing.assert_array_equal(y.copy_to_host(), X[4:])

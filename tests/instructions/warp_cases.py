"""What the tests of the warp-level instructions share."""

import re
import subprocess
import tempfile

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda
from numba.cuda.core.errors import TypingError

import numba_tc as tc
from numba_tc._isa import dtypes, targets


def run(machine, kernel, *arrays, threads=32, blocks=1):
    """Launch on copies of NumPy arrays, and return what the last one holds afterwards."""
    arguments = [machine.array(array) if isinstance(array, np.ndarray) else array for array in arrays]
    machine.launch(kernel, blocks, threads, *arguments)
    return machine.numpy(arguments[-1])


def skip_unless_present(request, exists_on):
    is_on_gpu = request.node.get_closest_marker("gpu")
    target = targets.of(cuda.get_current_device().compute_capability if is_on_gpu else "sm_90a")
    if not target.has(exists_on):
        pytest.skip(f"{target} lacks it")


def small_integers(rng, shape, dtype):
    """Data with no symmetry, whose products and sums are exact in any order. Integers use all their bits."""
    if dtype.kind == "float":
        return rng.integers(-5, 6, shape).astype(dtype.numpy)
    if dtype is dtypes.int32:
        return rng.integers(-1000, 1000, shape, np.int32)
    lowest = -(2 ** (dtype.bits - 1)) if dtype.kind == "int" else 0
    return rng.integers(lowest, lowest + 2**dtype.bits, shape).astype(np.int8 if lowest else np.uint8)


def product_case(rng, record):
    """A, B and an accumulator. An integer one has elements at both ends of int32, to overflow."""
    m, n, k = record.shape
    a, b = small_integers(rng, (m, k), record.a), small_integers(rng, (k, n), record.b)
    c = small_integers(rng, (m, n), record.accumulator)
    if record.accumulator is dtypes.int32:
        # One term in these rows, so that it does not matter when the hardware clamps.
        a[:2, 1:] = 0
        c[0], c[1] = 2**31 - 2, -(2**31) + 1
    return a, b, c


def product_of(record, a, b, c):
    a, b = a.astype(np.float64), b.astype(np.float64)
    exact = c + ((a[:, :, None] != b).sum(axis=1) if record.combine == "xor" else a @ b)
    if record.accumulator is not dtypes.int32:
        return exact.astype(c.dtype)
    return (exact.clip(-(2**31), 2**31 - 1) if record.satfinite else exact).astype(np.int64).astype(np.int32)


def compile_error(kernel, *arguments, target="sm_80"):
    """The message with which a kernel is refused, which must be a short TypingError."""
    with pytest.raises(TypingError) as caught:
        tc.compile(cuda.jit(kernel), *arguments, target=target)
    message = str(caught.value)
    assert len(message.splitlines()) <= 16, message
    return message


def sass(cubin):
    """The instructions and labels of a cubin."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.check_output(
            [find_nvidia_binary_utility("nvdisasm"), "-c", file.name], text=True
        )
    return [
        label or text
        for label, text in re.findall(r"^(\.L_\w+:)|/\*[0-9a-f]{4,}\*/\s+(.*?) ?;", listing, re.M)
    ]

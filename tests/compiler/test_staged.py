"""The public toolkit for operations. Its manual page and the bundled kernels exercise the rest."""

import re
import tomllib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.cuda.core.errors import TypingError

import numba_tc as tc
from numba_tc import staged

ROOT = Path(__file__).parents[2]


def test_any_spelling_of_a_dtype_is_taken(machine):
    @staged.operation
    def swap_halves(x):
        address = x.address(0)
        halves = staged.unpack(staged.load(address, x.space, np.uint32), ml_dtypes.bfloat16)
        saturated = staged.round_all(staged.cast_all(halves, "float32"), np.int16)
        staged.store(address, x.space, [staged.bitcast(staged.join(saturated[::-1], np.int32), np.uint32)])

    @cuda.jit
    def kernel(x):
        swap_halves(x)

    x = machine.array(np.array([2.5, 1e9], ml_dtypes.bfloat16).view(np.uint32))
    machine.launch(kernel, 1, 1, x)
    assert list(machine.numpy(x).view(np.int16)) == [32767, 2]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda x: staged.bitcast(x, np.int64), "needs 64 bits for int64, got a run-time float32"),
        (lambda x: staged.split(x, np.int64), "cannot split a run-time float32"),
        (lambda x: staged.cast(x, "text"), "needs a numeric dtype"),
    ],
)
def test_a_wrong_dtype_is_named(body, words):
    call = staged.operation(body)

    @cuda.jit
    def kernel(x):
        call(x[0])

    with pytest.raises(TypingError, match=words):
        tc.compile(kernel, np.zeros(1, np.float32))


def test_the_manual_has_every_name():
    assert set(staged.__all__) <= set(re.findall(r"\w+", (ROOT / "docs/staged.md").read_text()))


def test_the_contract_of_the_kernels_lists_every_private_module():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (contract,) = (each for each in contracts if "public names" in each["name"])
    private = {f"numba_tc.{path.stem}" for path in (ROOT / "numba_tc").glob("_[a-z]*")}
    assert private <= set(contract["forbidden_modules"])

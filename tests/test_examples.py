"""Each example checks its own result; here they run in the simulator and on the GPU, and compile cleanly."""

import importlib
from pathlib import Path

import harness
import numpy as np
import pytest

import numba_tc as tc
from scripts import fragment_pictures

EXAMPLES = sorted(path.stem for path in Path(harness.__file__).parent.glob("[0-9]*.py"))
attention = importlib.import_module("09_attention")


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
def on_gpu(request, monkeypatch):
    monkeypatch.setattr(harness, "ON_GPU", request.param)
    return request.param


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_is_right(name, on_gpu, capsys):
    importlib.import_module(name).main()
    assert "right to" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["04_cp_async", "05_tiles", "06_tma_wgmma", "07_cluster"])
@pytest.mark.parametrize("steps", [1, 2])
def test_pipeline_of_any_length(name, steps, on_gpu):
    harness.need(harness.HOPPER)
    example = importlib.import_module(name)
    harness.check_matmul(example.matmul, 128, 128, steps * example.K)


@pytest.mark.parametrize(
    ("shape", "causal"),
    [
        ((1, 1, 1, 64), False),
        ((1, 3, 128, 64), False),
        ((1, 1, 129, 64), False),
        ((2, 1, 63, 128), True),
        ((1, 1, 385, 128), True),
    ],
)
def test_attention_of_any_length(shape, causal, on_gpu):
    harness.need(harness.HOPPER)
    attention.check(shape, causal)


def test_attention_on_heads_that_lie_within_tokens_and_large_scores(on_gpu):
    harness.need(harness.HOPPER)
    q, k, v = (8 * harness.normal(1, 140, 2, 64) for _ in range(3))
    views = [array.swapaxes(1, 2) for array in (q, k, v)]
    out = harness.to_device(np.zeros((1, 2, 140, 64), np.float16))
    attention.attention(*map(harness.to_device, views), out)
    harness.check("attention", out, attention.reference(*views, causal=False))


def test_a_wrong_result_is_noticed(monkeypatch):
    monkeypatch.setattr(harness, "ON_GPU", False)
    with pytest.raises(AssertionError, match="wrong by nan"):
        harness.check_matmul(lambda a, b, c: None, 8, 8, 8)


def test_the_pictures_of_the_tutorial_are_current():
    for path, picture in fragment_pictures.pictures().items():
        assert path.read_text(encoding="utf-8") == picture, "run python -m scripts.fragment_pictures"


class Compiled(Exception):
    """Ends an example at its first launch."""


OLDEST = {"01": "sm_75", "02": "sm_75", "03": "sm_80", "04": "sm_80", "08": "sm_75", "10": "sm_75"}


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "sm_90a") for name in EXAMPLES]
    + [(name, OLDEST[name[:2]]) for name in EXAMPLES if name[:2] in OLDEST],
)
def test_example_compiles_with_no_spill_warning_or_float64(name, target, monkeypatch):
    class Compiler:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, configuration):
            return self

        def __call__(self, *args):
            raise Compiled(tc.compile(self.kernel, *args, target=target))

    monkeypatch.setattr(harness, "ON_GPU", False)
    monkeypatch.setattr(harness, "runnable", Compiler)
    with pytest.raises(Compiled) as caught:
        importlib.import_module(name).main()
    (compiled,) = caught.value.args
    assert (compiled.local_bytes, compiled.warnings) == (0, ())
    assert ".f64" not in compiled.ptx

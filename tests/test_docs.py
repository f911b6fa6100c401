"""The manual's code runs, and so does the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def code_of(page):
    """The Python blocks, each on its own lines of the page. Excerpts are tested where they come from."""
    text, code = page.read_text(), ""
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if "--8<--" not in block[1]:
            code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if code_of(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.parametrize(
    "on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulator", "gpu"]
)
def test_a_page_runs(page, on_gpu, tmp_path):
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(code_of(page))
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(not on_gpu))}
    finished = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_the_demo_checks_a_product_on_any_machine():
    printed = subprocess.check_output([sys.executable, "-m", "numba_tc"], cwd=ROOT, text=True)
    assert "agrees with NumPy" in printed

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import cuda

HERE = Path(__file__).parent


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler for the fake driver's entry point")
@pytest.mark.skipif(cuda.is_available(), reason="the real driver is here")
def test_launches_against_a_fake_driver():
    files = [HERE / "test_launch.py", HERE / "driver_checks.py"]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "fake_driver", "-p", "no:cacheprovider", *files],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [HERE, HERE.parents[1]]))},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "skipped" not in finished.stdout

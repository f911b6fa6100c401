"""Tensor cores for Numba CUDA kernels: typed instructions, tiles, and a gemm that fuses Python functions."""

import importlib
from typing import Any

from numba.cuda import config as _config

from numba_tc._compile import compile
from numba_tc._isa.dtypes import tfloat32
from numba_tc._isa.errors import HazardError
from numba_tc._jit import jit
from numba_tc._simulate import simulate
from numba_tc._staging.unroll import unroll
from numba_tc._support import supported
from numba_tc._to_device import to_device

if not _config.ENABLE_CUDASIM:  # under which numba-cuda's compiler cannot be imported
    from numba_tc import _numba  # noqa: F401

__version__ = "0.1.0"

_LIBRARY_CALLS = ("COLUMN", "ROW", "gemm", "gemm_reduce")
__all__ = [
    "COLUMN",
    "ROW",
    "HazardError",
    "compile",
    "gemm",
    "gemm_reduce",
    "jit",
    "linalg",
    "simulate",
    "supported",
    "tfloat32",
    "to_device",
    "unroll",
]


def __getattr__(name: str) -> Any:
    """`linalg` loads on first use, which keeps the import cheap."""
    if name not in (*_LIBRARY_CALLS, "linalg"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    linalg = importlib.import_module("numba_tc.linalg")
    globals().update({call: getattr(linalg, call) for call in _LIBRARY_CALLS})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

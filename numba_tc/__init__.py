"""Tensor cores for Numba CUDA kernels: typed instructions, tiles, and a gemm that fuses Python functions."""

from numba.cuda import config as _config

from numba_tc._compile import compile
from numba_tc._isa.dtypes import tfloat32
from numba_tc._jit import jit
from numba_tc._staging.unroll import unroll
from numba_tc._support import supported
from numba_tc._to_device import to_device

if not _config.ENABLE_CUDASIM:  # under which numba-cuda's compiler cannot be imported
    from numba_tc import _numba  # noqa: F401

__all__ = ["compile", "jit", "supported", "tfloat32", "to_device", "unroll"]

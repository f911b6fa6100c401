"""Tensor cores for Numba CUDA kernels: typed instructions, tiles, and a gemm that fuses Python functions."""

from numba_tc._isa.dtypes import tfloat32

__all__ = ["tfloat32"]

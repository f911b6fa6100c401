"""Matrix products as library calls, with Python functions and reductions fused in."""

from numba_tc._runtime.gpu import Gpu
from numba_tc.linalg.calls import gemm, gemm_reduce, plan
from numba_tc.linalg.epilogue import Index
from numba_tc.linalg.lowering import Plan

ROW, COLUMN = Index.ROW, Index.COLUMN

__all__ = ["COLUMN", "ROW", "Gpu", "Plan", "gemm", "gemm_reduce", "plan"]

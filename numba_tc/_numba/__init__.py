"""The translator between staged operations and numba-cuda. Importing it registers our types."""

from numba_tc._numba import calls, numpy_support, operators, rewrites

__all__ = ["calls", "numpy_support", "operators", "rewrites"]

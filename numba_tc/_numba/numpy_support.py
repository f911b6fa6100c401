"""What numba-cuda lacks of today's NumPy and of ml_dtypes."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core.imputils import lower_cast
from numba.cuda.np import numpy_support

from numba_tc._isa import dtypes
from numba_tc._numba.llvm_backend import LlvmBackend
from numba_tc._numba.numba_types import Float8, dtype_of, scalar_type
from numba_tc._staging.values import Value, cast

for _dtype in (dtypes.bfloat16, dtypes.float8_e4m3fn, dtypes.float8_e5m2):
    numpy_support.FROM_DTYPE.setdefault(_dtype.numpy, scalar_type(_dtype))


@lower_cast(Float8, Float8)
@lower_cast(Float8, types.Number)
@lower_cast(types.Number, Float8)
def _cast_float8(context: Any, builder: Any, source: Any, wanted: Any, value: Any) -> Any:
    with LlvmBackend(context, builder).activated():
        return cast(Value(dtype_of(types.unliteral(source)), value), dtype_of(wanted)).raw


_missing_from_numpy = vars(np)["__getattr__"]


def _supply_row_stack(name: str) -> Any:
    """numba-cuda reads `np.row_stack`, which NumPy 2.5 removed, as it first compiles. Nobody else gets it."""
    if name == "row_stack" and sys._getframe(1).f_globals.get("__name__") == "numba.cuda.np.arrayobj":
        return np.vstack
    return _missing_from_numpy(name)


vars(np)["__getattr__"] = _supply_row_stack

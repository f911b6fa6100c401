"""`tc.compile`: build a kernel for any target, with no GPU."""

from __future__ import annotations

from typing import Any

from numba.cuda import config

from numba_tc._isa import targets
from numba_tc._isa.compiled import Compiled


def compile(kernel: Any, *args: Any, target: str = "sm_90a") -> Compiled:
    """Build a `@cuda.jit` or `@tc.jit` kernel for `target`. `args` are example values or Numba types.

    The result has `.ptx`, `.cubin`, `.registers`, `.shared_bytes`, `.local_bytes` and `.warnings`.
    """
    if config.ENABLE_CUDASIM:
        raise RuntimeError("tc.compile needs Numba's compiler, which NUMBA_ENABLE_CUDASIM=1 switches off")
    from numba.cuda import types
    from numba.cuda.typing.typeof import typeof

    from numba_tc._numba.compiler import compile_kernel

    options = dict(getattr(kernel, "options", None) or getattr(kernel, "targetoptions", {}))
    options.setdefault("cluster", getattr(kernel, "cluster", None))
    options["moves_shared"] = getattr(kernel, "moves_shared", False)
    argument_types = [argument if isinstance(argument, types.Type) else typeof(argument) for argument in args]
    return compile_kernel(getattr(kernel, "py_func", kernel), argument_types, targets.of(target), **options)

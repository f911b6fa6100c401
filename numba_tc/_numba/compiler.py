"""Compiling a kernel for a named target, with or without a GPU."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.core import Linker, LinkerOptions
from numba.cuda import compiler, dispatcher, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.errors import TypingError
from numba.cuda.cudadrv import driver, nvvm

from numba_tc._isa.compiled import Compiled
from numba_tc._isa.targets import Target
from numba_tc._numba import checks, declarations
from numba_tc._numba.retargeting import compiling_for
from numba_tc._numba.shared_memory import (
    DynamicLayout,
    StaticLimitError,
    explaining_the_limit,
    may_use_dynamic_memory,
)

_MOST_REGISTERS = 255


def _link(library: Any, capability: tuple[Any, ...], options: LinkerOptions) -> tuple[bytes, str]:
    """The cubin, and the linker's log."""
    with global_compiler_lock:
        inputs = driver._Linker(cc=capability, lto=bool(options.link_time_optimization))
        library._link_all(inputs, capability)
    linker = Linker(*inputs._object_codes, options=options)
    with explaining_the_limit(library.label):
        return bytes(linker.link("cubin").code), linker.get_info_log() + linker.get_error_log()


def _link_moving_shared(
    library: Any, capability: tuple[Any, ...], options: LinkerOptions, target: Target
) -> tuple[bytes, str, int]:
    """As `_link`, and then the bytes that moved to dynamic shared memory. None do if all can be static."""
    layout = DynamicLayout(library.modules)
    # Past the target's total the linker is asked too, since it drops the arrays that nothing uses.
    if not target.static_shared_bytes < layout.nbytes <= target.shared_bytes:
        with contextlib.suppress(StaticLimitError):
            return *_link(library, capability, options), 0
    if layout.nbytes > target.shared_bytes:
        raise TypingError(
            f"{library.label} needs {layout.nbytes} bytes of shared memory, and {target} has "
            f"{target.shared_bytes}; take smaller tiles or fewer stages"
        )
    if any(map(may_use_dynamic_memory, library._linking_files)):
        raise TypingError(
            f"{library.label} needs {layout.nbytes} bytes of shared memory, which must be dynamic, but links "
            "code that may use that too; link source that takes a pointer and has no extern __shared__ array"
        )
    library.replace_ir(layout.rewritten(library.llvm_strs))
    return *_link(library, capability, options), layout.nbytes


def compile_kernel(
    function: Any, argument_types: Sequence[Any], target: Target, avoid_spills: bool = False, **options: Any
) -> Compiled:
    """Build a cubin as `cuda.jit` would with the same options.

    `fresh` compiles device functions anew. `moves_shared` is for a launcher that adds `moved_bytes`.
    """
    compiled = _build(function, argument_types, target, **options)
    if avoid_spills and compiled.spilled_bytes and compiled.registers < _MOST_REGISTERS:
        options["launch_bounds"] = options["launch_bounds"], 1
        return _build(function, argument_types, target, **options)
    return compiled


def _build(
    function: Any,
    argument_types: Sequence[Any],
    target: Target,
    *,
    cluster: tuple[int, ...] | int | None = None,
    launch_bounds: Any = None,
    max_registers: int | None = None,
    debug: bool | None = False,
    lineinfo: bool = False,
    fastmath: bool = False,
    opt: bool | None = None,
    lto: bool | None = None,
    link: Sequence[Any] | None = None,
    fresh: bool = False,
    moves_shared: bool = False,
    **launch_options: Any,
) -> Compiled:
    # Without LTO the linker takes PTX as relocatable code, and ptxas then drops setmaxnreg.
    lto = not debug if lto is None else lto
    optimise = not debug if opt is None else opt
    nvvm_options = {"fastmath": fastmath, "opt": 3 if optimise else 0} | ({"g": None} if debug else {})
    with compiling_for(target, fresh=fresh):
        result = compiler.compile_cuda(
            function,
            types.void,
            tuple(argument_types),
            debug=bool(debug),
            lineinfo=lineinfo,
            fastmath=fastmath,
            nvvm_options=nvvm_options,
            cc=target.capability,
            lto=lto,
        )
        library, name = result.library, result.fndesc.llvm_func_name
        library.__class__, library._entry_name = declarations.KernelLibrary, name
        compiler.kernel_fixup(library.get_function(name), debug)
        nvvm.set_launch_bounds(library.get_function(name), launch_bounds)
        if cluster is not None:
            sizes = (cluster,) if isinstance(cluster, int) else tuple(cluster)
            declarations.declare(library, "cluster", (*sizes, 1, 1)[:3])
        library._linking_files.update(link or ())
        if any(helper in text for helper in dispatcher.reshape_funcs for text in library.llvm_strs):
            library._linking_files.add(str(Path(dispatcher.__file__).with_name("reshape_funcs.cu")))
        library.needs_cudadevrt = library.use_cooperative

    capability = (*target.capability, "a" if target.name.endswith("a") else "")
    options = LinkerOptions(
        arch=target.name,
        link_time_optimization=lto or None,
        max_register_count=max_registers,
        lineinfo=lineinfo or None,
        verbose=True,
        ptxas_options=["-v"],
        no_cache=True,
    )
    if moves_shared:
        cubin, log, moved_bytes = _link_moving_shared(library, capability, options, target)
    else:
        (cubin, log), moved_bytes = _link(library, capability, options), 0

    def reported(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)), default=0)

    threads = declarations.declared(library, "threads")
    return Compiled(
        name=name,
        cubin=cubin,
        registers=reported(r"[Uu]sed (\d+) registers"),
        shared_bytes=reported(r"(\d+) bytes smem") + moved_bytes,
        moved_bytes=moved_bytes,
        local_bytes=max(reported(r"(\d+) bytes stack frame"), reported(r"(\d+) stack,")),
        spilled_bytes=reported(r"(\d+) bytes spill stores"),
        warnings=tuple(
            line.strip()
            for line in log.replace(name, function.__name__).splitlines()
            if re.search(r"warning|\(C75\d\d\)", line)
        ),
        threads=threads[0] if threads else None,
        cluster=declarations.declared(library, "cluster"),
        cooperative=bool(library.use_cooperative),
        exceptions=result.call_helper.exceptions | (checks.failures_in(library) if debug else {}),
        make_ptx=lambda: library.get_asm_str(cc=capability),
    )

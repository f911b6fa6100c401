"""Compiling a kernel for a named target, with or without a GPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.bindings.nvjitlink import nvJitLinkError
from cuda.core import Linker, LinkerOptions
from numba.cuda import compiler, dispatcher, types
from numba.cuda.core.errors import TypingError
from numba.cuda.cudadrv import driver, nvvm

from numba_tc._isa.compiled import Compiled
from numba_tc._isa.targets import Target
from numba_tc._numba import declarations
from numba_tc._numba.retargeting import compiling_for


def _linked(linker: Any, name: str) -> bytes:
    try:
        return bytes(linker.link("cubin").code)
    except nvJitLinkError as error:
        sizes = re.search(r"too much shared data \((\w+) bytes, (\w+) max", str(error))
        if sizes is None:
            raise
    raise TypingError(
        f"{name} needs {int(sizes[1], 16)} bytes of static shared memory, and may have {int(sizes[2], 16)}. "
        "More than 48 KB takes sm_90a or later and CUDA 13; otherwise use dynamic shared memory under tc.jit"
    )


def compile_kernel(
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
    **launch_options: Any,
) -> Compiled:
    """Build a cubin as `cuda.jit` would with the same options. `fresh` compiles device functions anew."""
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
        inputs = driver._Linker(cc=capability, lto=lto)
        library._link_all(inputs, capability)

    options = LinkerOptions(
        arch=target.name,
        link_time_optimization=lto or None,
        max_register_count=max_registers,
        lineinfo=lineinfo or None,
        verbose=True,
        ptxas_options=["-v"],
        no_cache=True,
    )
    linker = Linker(*inputs._object_codes, options=options)
    cubin, log = _linked(linker, function.__name__), linker.get_info_log() + linker.get_error_log()

    def reported(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)), default=0)

    threads = declarations.declared(library, "threads")
    return Compiled(
        name=name,
        cubin=cubin,
        registers=reported(r"[Uu]sed (\d+) registers"),
        shared_bytes=reported(r"(\d+) bytes smem"),
        local_bytes=max(reported(r"(\d+) bytes stack frame"), reported(r"(\d+) stack,")),
        warnings=tuple(
            line.strip()
            for line in log.replace(name, function.__name__).splitlines()
            if re.search(r"warning|\(C75\d\d\)", line)
        ),
        threads=threads[0] if threads else None,
        cluster=declarations.declared(library, "cluster"),
        cooperative=bool(library.use_cooperative),
        exceptions=dict(result.call_helper.exceptions),
        make_ptx=lambda: library.get_asm_str(cc=capability),
    )

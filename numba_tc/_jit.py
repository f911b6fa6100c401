"""`tc.jit`: `cuda.jit` with a launcher and a disk cache of its own."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
import numbers
import threading
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from numba import cuda

from numba_tc._integers import ceil_div
from numba_tc._isa.compiled import Compiled
from numba_tc._isa.grids import dimensions
from numba_tc._isa.signature import ArgumentType
from numba_tc._isa.targets import Target
from numba_tc._runtime import cache, parameters
from numba_tc._runtime.binding import Binding, readers
from numba_tc._runtime.bounded import Bounded
from numba_tc._runtime.devices import Device
from numba_tc._runtime.fingerprint import Fingerprint
from numba_tc._runtime.geometry import Geometry
from numba_tc._runtime.gpu import simulated
from numba_tc._runtime.launcher import Binary, Function
from numba_tc._simulate import simulate

_OPTIONS = frozenset(
    "avoid_spills cache debug extensions fastmath forceinline inline launch_bounds lineinfo link lto "  # noqa: SIM905
    "max_registers opt shared_memory_carveout".split()
)
_CARVEOUTS = {"default": -1, "maxl1": 0, "maxshared": 100}
_LARGEST_CLUSTER = 16
_MOST_REMEMBERED = 1024
_FORALL_THREADS = 256
"""The largest block that fits whatever registers a kernel takes."""


def jit(function: Any = None, /, *, device: bool = False, cluster: Any = None, **options: Any) -> Any:
    """Make a kernel, as `cuda.jit` does. Launch it with `kernel[grid, block, stream, shared_bytes](*args)`.

    A launch takes arrays of any library and dtype, runs on their device and their library's current stream,
    and may have as much shared memory as the GPU allows. `shared_bytes` is the size of
    `cuda.shared.array(0, ...)` alone: room for tiles and other shared arrays is added to it.

    Args:
        function: The kernel's Python function, or a signature or a list of them.
        device: Make a device function instead, exactly as `cuda.jit` would.
        cluster: The blocks in a cluster, as one to three sizes. Needs sm_90 or later.
        **options: Those of `cuda.jit`. With `cache=True`, code is kept on disk, keyed by the function and
            by the values of the globals and closure cells that it reads. `avoid_spills=True` goes with
            `launch_bounds=threads`: if ptxas spills registers to fit more blocks on a multiprocessor, the
            kernel is built again for as few as one.
    """
    if device:
        if cluster is not None:
            raise TypeError("cluster= belongs on the kernel, not on a device function")
        return cuda.jit(function, device=True, **options)
    if unknown := sorted(set(options) - _OPTIONS):
        raise TypeError(
            f"tc.jit has no option {unknown[0]}; it has cluster, device, {', '.join(sorted(_OPTIONS))}"
        )
    if inspect.isfunction(function) or hasattr(function, "py_func"):
        return Kernel(getattr(function, "py_func", function), cluster, options)
    signatures = function if function is None or isinstance(function, list) else [function]
    return functools.partial(Kernel, cluster=cluster, options=options, signatures=signatures)


class Kernel:
    """What `tc.jit` returns. It compiles at its first launch with each kind of arguments."""

    moves_shared = True
    """Tells `tc.compile` and the simulator that shared arrays may pass the static limit."""

    def __init__(
        self, function: Any, cluster: Any, options: dict[str, Any], signatures: list[Any] | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.py_func, self._signatures = function, signatures
        self.options = {"debug": True, **options} if cuda.config.CUDA_DEBUGINFO_DEFAULT else options
        self.cluster = None if cluster is None else dimensions(cluster, "cluster", (_LARGEST_CLUSTER,) * 3)
        if self.cluster and math.prod(self.cluster) > _LARGEST_CLUSTER:
            raise ValueError(f"needs a cluster of at most {_LARGEST_CLUSTER} blocks, got {cluster}")
        if options.get("avoid_spills") and not isinstance(options.get("launch_bounds"), int):
            raise TypeError("avoid_spills=True needs launch_bounds= the most threads in a block")
        self._carveout = _carveout(options.get("shared_memory_carveout"))
        self._lock = threading.Lock()
        self._functions: dict[tuple[Any, ...], Function] = {}
        self._bindings: Bounded[tuple[Any, ...], Binding] = Bounded(_MOST_REMEMBERED)
        self._last: Binding | None = None
        self._launchers: Bounded[Any, Callable[..., None]] = Bounded(_MOST_REMEMBERED)

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        try:
            return self._launchers[configuration]
        except (KeyError, TypeError):
            pass
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ValueError(
                "needs kernel[grid, block], with a stream and shared_bytes after them if you wish"
            )
        grid, block, stream, shared_bytes = (*configuration, 0, 0)[:4]
        launcher = self._launcher(Geometry.of(grid, block, shared_bytes, self.cluster), stream)
        sizes = parameters.leaves((grid, block, shared_bytes))  # A list or a 0-d tensor may change.
        if all(isinstance(size, numbers.Integral) for size in sizes) and type(stream).__hash__:
            self._launchers.put(configuration, launcher)
        return launcher

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Callable[..., None]:
        """Launch at least `ntasks` threads along x, in blocks of `tpb`, as Numba's `forall` does."""
        if ntasks < 0:
            raise ValueError(f"needs 0 or more tasks, got {ntasks}")
        if ntasks == 0:
            return lambda *args: None
        bounds = self.options.get("launch_bounds") or _FORALL_THREADS
        threads = tpb or min(_FORALL_THREADS, bounds[0] if isinstance(bounds, tuple) else bounds)
        together = self.cluster[0] if self.cluster else 1
        return self[ceil_div(int(ntasks), threads * together) * together, threads, stream, sharedmem]

    def _launcher(self, geometry: Geometry, stream: Any) -> Callable[..., None]:
        # A stream of 0 has to be written to reach `shared_bytes`, so it means no choice.
        chosen = None if isinstance(stream, int) and stream == 0 else stream
        bindings = self._bindings

        def launch(*args: Any, retyped: tuple[Any, ...] = ()) -> None:
            if gpu := simulated():
                kernel = simulate(self, target=gpu.target)
                kernel[geometry.grid, geometry.block, 0, geometry.shared_bytes](*args)
                return
            binding = self._last
            if binding and (locate := binding.locate) and len(args) == binding.count and not retyped:  # noqa: SIM102
                if pointers := locate(*args):
                    return binding.launch(geometry, chosen, args, pointers)
            values, signatures = [], [retyped]
            for arg in args:
                value, signature = readers[type(arg)](arg)
                values.append(value)
                signatures.append(signature)
            binding = bindings.get(key := tuple(signatures))
            if binding is None:
                binding = Binding(args, self._declared, functools.partial(self.load, retyped=retyped))
                if binding.is_reusable:
                    bindings.put(key, binding)
            self._last = binding
            binding.launch(geometry, chosen, args, values)

        def launch_extended(*args: Any) -> None:
            if simulated():  # where a kernel is Python, and takes the objects themselves
                return launch(*args)
            from numba_tc._numba.arguments import prepared

            afterwards: list[Callable[[], object]] = []
            pairs = [prepared(arg, self.options["extensions"], stream, afterwards) for arg in args]
            launch(*[value for _, value in pairs], retyped=tuple(numba_type for numba_type, _ in pairs))
            for finish in afterwards:
                finish()

        return launch_extended if self.options.get("extensions") else launch

    def _declared(self, types: tuple[ArgumentType, ...]) -> tuple[ArgumentType, ...]:
        if len(types) != (expected := self.py_func.__code__.co_argcount):
            raise TypeError(f"{self.py_func.__name__} takes {expected} arguments, got {len(types)}")
        if self._signatures is None:
            return types
        from numba_tc._numba.arguments import as_declared

        return as_declared(types, self._signatures)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError(f"needs a grid and a block: launch it as {self.py_func.__name__}[grid, block](...)")

    def compile_for(
        self, types: tuple[ArgumentType, ...], target: Target, *, fresh: bool = False
    ) -> Compiled:
        from numba_tc._numba.arguments import numba_type
        from numba_tc._numba.compiler import compile_kernel

        numba_types = [numba_type(argument) for argument in types]
        return compile_kernel(
            self.py_func,
            numba_types,
            target,
            cluster=self.cluster,
            fresh=fresh,
            moves_shared=True,
            **self.options,
        )

    def binary(self, types: tuple[ArgumentType, ...], target: Target) -> Binary:
        """The code for a target, through the disk cache if the kernel asks for that. Needs no GPU."""
        key = self._cache_key(types, target)
        if key is not None and (found := cache.load(key)):
            facts, cubin = found
            return Binary(cubin, **facts | {"exceptions": _exceptions_from_json(facts["exceptions"])})
        # A device function that Numba compiled earlier may hold other values than those in the key.
        compiled = self.compile_for(types, target, fresh=key is not None)
        exceptions = dict(compiled.exceptions) if self.options.get("debug") else None
        facts = {name: getattr(compiled, name) for name in ("name", "threads", "cooperative", "moved_bytes")}
        if key is not None and all(map(_fits_json, (exceptions or {}).values())):
            cache.store(key, facts | {"exceptions": _exceptions_to_json(exceptions)}, compiled.cubin)
        return Binary(compiled.cubin, exceptions=exceptions, **facts)

    def _cache_key(self, types: tuple[ArgumentType, ...], target: Target) -> str | None:
        if not self.options.get("cache") or self.options.get("link") or self.options.get("extensions"):
            return None
        locations = bool(self.options.get("debug") or self.options.get("lineinfo"))
        return Fingerprint(
            (self, self.py_func.__qualname__, self.cluster, types, target), locations=locations
        ).digest

    def load(
        self, types: tuple[ArgumentType, ...], device: Device, retyped: tuple[Any, ...] = ()
    ) -> Function:
        """`retyped` has, for each argument, None or the Numba type of what an extension replaced."""
        types = tuple(
            passed if original is None else original for passed, original in zip_longest(types, retyped)
        )
        with self._lock:
            if (types, device) not in self._functions:
                with device.setting_up():
                    binary = self.binary(types, device.target)
                self._functions[types, device] = Function(
                    binary, device, self.py_func.__name__, self._carveout
                )
            return self._functions[types, device]

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.py_func, self.cluster, self.options, self._signatures
        return _unpickle, (Fingerprint((self.py_func.__qualname__, *parts), locations=True).digest, *parts)

    def __repr__(self) -> str:
        return f"<tc.jit kernel {self.py_func.__qualname__}>"


_unpickled: Bounded[str, Kernel] = Bounded(_MOST_REMEMBERED)


def _unpickle(digest: str | None, *parts: Any) -> Kernel:
    """A worker gets the same kernel anew with each task, and must not compile it each time."""
    if digest is None:
        return Kernel(*parts)
    if (kernel := _unpickled.get(digest)) is None:
        kernel = _unpickled.put(digest, Kernel(*parts))
    return kernel


def _carveout(spelling: Any) -> int | None:
    percent: Any = _CARVEOUTS.get(spelling.lower(), spelling) if isinstance(spelling, str) else spelling
    if percent is not None and percent not in range(-1, 101):
        raise ValueError(
            f'needs a shared_memory_carveout of -1 to 100, "MaxL1" or "MaxShared", got {spelling!r}'
        )
    return percent


def _fits_json(failure: Any) -> bool:
    kind, args, _ = failure
    return kind is getattr(builtins, getattr(kind, "__name__", ""), False) and all(
        type(arg) in (str, int, float) for arg in args or ()
    )


def _exceptions_to_json(exceptions: dict[int, Any] | None) -> list[Any] | None:
    if exceptions is None:
        return None
    return [(code, kind.__name__, args, place) for code, (kind, args, place) in exceptions.items()]


def _exceptions_from_json(listed: list[Any] | None) -> dict[int, Any] | None:
    if listed is None:
        return None
    return {code: (getattr(builtins, kind), args, place) for code, kind, args, place in listed}

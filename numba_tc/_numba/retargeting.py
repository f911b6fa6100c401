"""Device functions for a named target. Numba compiles them for the current device, once for all kernels."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.core import typeinfer
from numba.cuda.core.compiler_lock import global_compiler_lock

from numba_tc._isa.targets import Target

_overloads_by_target: weakref.WeakKeyDictionary[Any, dict[Target, Any]] = weakref.WeakKeyDictionary()


@contextmanager
def compiling_for(target: Target, *, fresh: bool = False) -> Iterator[None]:
    """Make device functions compile for `target`, and keep what they compile apart from other targets'.

    With `fresh`, those that were compiled before are compiled again, with the values that they read now.
    """
    with global_compiler_lock, ExitStack() as undo:
        if fresh:
            _overloads_by_target.clear()
        thread, retargeted = threading.current_thread(), set()
        current_device = dispatcher.get_current_device
        call_template = dispatcher.CUDADispatcher.get_call_template

        def replace(owner: Any, name: str, value: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        def device_of_target() -> Any:
            is_ours = threading.current_thread() is thread
            return SimpleNamespace(compute_capability=target.capability) if is_ours else current_device()

        def call_template_for_target(function: Any, args: Any, keywords: Any) -> Any:
            if function not in retargeted and not function.is_compiling:
                retargeted.add(function)
                declared = [] if function._can_compile else function.nopython_signatures
                overloads = _overloads_by_target.setdefault(function, {}).setdefault(target, {})
                replace(function, "overloads", overloads)
                for signature in declared:
                    with typeinfer.register_dispatcher(function):
                        function.compile_device(signature.args, signature.return_type)
            return call_template(function, args, keywords)

        replace(dispatcher, "get_current_device", device_of_target)
        replace(dispatcher.CUDADispatcher, "get_call_template", call_template_for_target)
        yield

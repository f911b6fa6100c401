"""Moving a kernel's static shared arrays into dynamic shared memory, whose limit is higher.

    | the static arrays, most aligned first | what `cuda.shared.array(0, ...)` gives |
    0                                       nbytes

The text of the IR is rewritten, because other kernels link the same device functions' modules.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cuda.bindings.nvjitlink import nvJitLinkError
from llvmlite import binding, ir
from numba.cuda.core.errors import TypingError
from numba.cuda.cudadrv import nvvm

from numba_tc._integers import round_up

_BASE, _BASE_TYPE = "@_numba_tc_dynamic", "[0 x i8]"
_READ_SIZE = "mov.u32 $0, %dynamic_smem_size;"
"""How Numba, and `markers.shared_array`, find the length of a dynamic array."""


class StaticLimitError(TypingError):
    """The linker found more static shared memory than it allows."""


@contextlib.contextmanager
def explaining_the_limit(name: str) -> Iterator[None]:
    """Around a link. Only the linker knows the limit, which depends on its release as well as the target."""
    try:
        yield
    except nvJitLinkError as error:
        sizes = re.search(r"too much shared data \((\w+) bytes, (\w+) max", str(error))
        if sizes is None:
            raise
        raise StaticLimitError(
            f"{name} needs {int(sizes[1], 16)} bytes of static shared memory, and may have "
            f"{int(sizes[2], 16)}. Under tc.jit a kernel can have all the shared memory of the GPU"
        ) from None


def _shared_arrays(module: Any) -> list[Any]:
    variables = (item for item in module.global_values if isinstance(item, ir.GlobalVariable))
    return [variable for variable in variables if variable.addrspace == nvvm.ADDRSPACE_SHARED]


def _is_dynamic(array: Any) -> bool:
    return array.initializer is None


def _alignment(array: Any) -> int:
    """Kernels view a dynamic array of bytes as wider types, and count on its start being aligned for them."""
    return max(array.align or 1, 16 if _is_dynamic(array) else 1)


class DynamicLayout:
    """Where the shared arrays of a kernel's modules go."""

    def __init__(self, modules: Sequence[Any]) -> None:
        self._modules = modules
        arrays = [array for module in modules for array in _shared_arrays(module)]
        self._alignment = max(map(_alignment, arrays), default=1)
        self._offsets: dict[Any, int] = {}
        self.nbytes = 0
        """What a launch has to add to the dynamic shared memory that its caller asks for."""
        data = binding.create_target_data(nvvm.NVVM().data_layout)
        # The dynamic arrays are empty and come last, the most aligned first, so they all start together.
        for array in sorted(arrays, key=lambda array: (_is_dynamic(array), -_alignment(array))):
            self._offsets[array] = round_up(self.nbytes, _alignment(array))
            self.nbytes = self._offsets[array] + array.value_type.get_abi_size(data)

    def rewritten(self, texts: Sequence[str]) -> list[str]:
        """The IR of each module, with its arrays in their places."""
        return [self._rewritten(module, text) for module, text in zip(self._modules, texts)]

    def _rewritten(self, module: Any, text: str) -> str:
        space = f"addrspace({nvvm.ADDRSPACE_SHARED})"
        for array in (arrays := _shared_arrays(module)):
            offset = self._offsets[array]
            byte = f"getelementptr ({_BASE_TYPE}, {_BASE_TYPE} {space}* {_BASE}, i32 0, i32 {offset})"
            text = text.replace(str(array), "")
            text = text.replace(array.get_reference(), f"bitcast (i8 {space}* {byte} to {array.type})")
        if arrays:
            text += f"\n{_BASE} = external {space} global {_BASE_TYPE}, align {self._alignment}\n"
        return text.replace(_READ_SIZE, f"{_READ_SIZE} sub.u32 $0, $0, {self.nbytes};")

"""Facts about the launch, carried from wherever they are stated to the kernel's annotations."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.cuda import cgutils
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.errors import TypingError

from numba_tc._numba import tensor_map
from numba_tc._numba.shared_memory import explaining_the_limit

_ANNOTATIONS = {"cluster": ("cluster_dim_x", "cluster_dim_y", "cluster_dim_z"), "threads": ("reqntidx",)}


def declare(library: Any, name: str, value: tuple[int, ...]) -> None:
    # A library inherits the referenced objects of every device function that it links.
    library.referenced_objects[name, value] = None


def declared(library: Any, name: str) -> tuple[int, ...] | None:
    values = sorted(key[1] for key in library.referenced_objects if isinstance(key, tuple) and key[0] == name)
    if len(values) > 1:
        listed = " and ".join("×".join(map(str, value)) for value in values)
        raise TypingError(f"One kernel cannot have its {name} be both {listed}")
    return values[0] if values else None


class KernelLibrary(CUDACodeLibrary):
    """Annotates its kernel at the last moment, when device functions and launch bounds are all in."""

    @property
    def label(self) -> str:
        """The name of the kernel's Python function."""
        return self.name.rpartition(".")[2]

    @property
    def modules(self) -> list[Any]:
        """Numba lists a device function once for each caller, which defines its shared arrays twice."""
        return list(dict.fromkeys(super().modules))

    @property
    def llvm_strs(self) -> Any:
        if self._llvm_strs is None and self._entry_name is not None:
            self._annotate()
        return super().llvm_strs

    def replace_ir(self, texts: list[str]) -> None:
        self._llvm_strs = texts
        self._ptx_cache.clear()
        self._ltoir_cache.clear()

    def get_cubin(self, cc: Any = None) -> Any:
        """Where a plain `@cuda.jit` kernel is linked."""
        with explaining_the_limit(self.label):
            return super().get_cubin(cc)

    def _annotate(self) -> None:
        module, kernel = self._module, self.get_function(self._entry_name)
        annotations = cgutils.get_or_insert_named_metadata(module, "nvvm.annotations")
        if declared(self, "threads"):  # ptxas refuses an exact count beside a largest one
            annotations.operands = [
                node for node in annotations.operands if node.operands[1].string != "maxntidx"
            ]
        tensor_map.pass_by_value(kernel, annotations)
        for name, keys in _ANNOTATIONS.items():
            for key, number in zip(keys, declared(self, name) or ()):
                annotations.add(
                    module.add_metadata((kernel, ir.MetaDataString(module, key), cgutils.int32_t(number)))
                )

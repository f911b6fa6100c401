"""A tensor map as a kernel parameter: 128 bytes in constant memory, and a pointer to them everywhere else."""

from __future__ import annotations

import functools
from typing import Any

from cuda.bindings.nvvm import nvvmError
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.cudadrv import nvvm
from numba.cuda.datamodel import models
from numba.cuda.models import register_model
from numba.cuda.typing.typeof import typeof_impl

from numba_tc._isa import dtypes
from numba_tc._isa.tensor_map import BoxLayout
from numba_tc._numba.boxing import unbox
from numba_tc._numba.dry_run import compile_settings
from numba_tc._numba.numba_types import StagedType
from numba_tc._staging.backend import active
from numba_tc._staging.structs import flatten, unflatten
from numba_tc._staging.tensor_map import HasBoxLayout, StagedTensorMap
from numba_tc._staging.values import Value

_BYTES = ir.ArrayType(ir.IntType(64), 16)


class TensorMapType(types.EnumMember, StagedType):
    """An enum member only to Numba's launcher, which then passes the argument's `value` on untouched."""

    dtype = types.CPointer(types.uint64)
    key = StagedType.key

    def __init__(self, layout: BoxLayout, readonly: bool = False) -> None:
        StagedType.__init__(self, flatten(StagedTensorMap(Value(dtypes.uint64, None), layout, readonly))[0])


_type_of = functools.cache(TensorMapType)
typeof_impl.register(HasBoxLayout)(lambda item, purpose: _type_of(item.layout, item.readonly))


@unbox.register(TensorMapType)
def _(numba_type: TensorMapType, value: Any) -> Any:
    address = None if value is None else active().builder.ptrtoint(value, ir.IntType(64))  # type: ignore[attr-defined]
    return unflatten(numba_type.form, iter([Value(dtypes.uint64, address)]))


class _ByValue(ir.values.ArgumentAttributes):
    """llvmlite has no way to spell the attribute as each of NVVM's two dialects wants it."""

    def __init__(self, is_typed: bool) -> None:
        super().__init__()
        self._spelling = f"byval({_BYTES})" if is_typed else "byval"

    def _to_list(self, numba_type: Any) -> list[str]:
        return [self._spelling, "align 64"]


@functools.cache
def _has_typed_byval(target_number: int, options: frozenset[tuple[str, Any]]) -> bool:
    """NVVM picks its dialect by target, by release and by debug options, so it is asked."""
    module = ir.Module()
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(module)
    probe = ir.Function(module, ir.FunctionType(ir.VoidType(), [_BYTES.as_pointer()]), "probe")
    probe.args[0].attributes = _ByValue(is_typed=True)
    ir.IRBuilder(probe.append_basic_block()).ret_void()
    unit = nvvm.CompilationUnit(dict(options, arch=f"compute_{target_number}"))
    unit.add_module(str(module).encode())
    try:
        unit.verify()
    except nvvmError:
        return False
    return True


@register_model(TensorMapType)
class _TensorMapModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: TensorMapType) -> None:
        super().__init__(manager, numba_type, _BYTES.as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        options = frozenset(
            item for item in ConfigStack().top().nvvm_options.items() if item[0] in ("g", "opt")
        )
        # Only noted here: a device function that took the map by value would copy it to local memory.
        value.kernel_attributes = _ByValue(_has_typed_byval(compile_settings()[0].number, options))
        return value


def pass_by_value(kernel: Any, annotations: Any) -> None:
    """Make the kernel's tensor maps `__grid_constant__` parameters. One annotation has to list them all."""
    module, numbers = kernel.module, []
    for number, parameter in enumerate(kernel.args, 1):
        if hasattr(parameter, "kernel_attributes"):
            parameter.attributes = parameter.kernel_attributes
            numbers.append(cgutils.int32_t(number))
    if numbers:
        key = ir.MetaDataString(module, "grid_constant")
        annotations.add(module.add_metadata((kernel, key, module.add_metadata(numbers))))

"""The Numba types that stand for staged objects."""

from __future__ import annotations

import inspect
import itertools
import operator
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.datamodel import models
from numba.cuda.descriptor import cuda_target
from numba.cuda.models import register_model
from numba.cuda.typeconv import Conversion
from numba.cuda.typing import signature

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Space
from numba_tc._staging.structs import Constant, Form, Static, Struct, flatten, leaf_dtypes, placeholder


class Float8(types.Number):
    """An element of an fp8 array. Arithmetic on it is float32's."""

    bitwidth = 8

    def can_convert_to(self, typingctx: Any, other: Any) -> Any:
        if isinstance(other, types.Number):
            return Conversion.safe if other in types.real_domain else Conversion.unsafe
        return None

    def can_convert_from(self, typingctx: Any, other: Any) -> Any:
        return Conversion.unsafe if isinstance(other, types.Number) else None

    def unify(self, typingctx: Any, other: Any) -> Any:
        return typingctx.unify_pairs(types.float32, other)


@register_model(Float8)
class _Float8Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.IntType(8))


_SCALAR_TYPES = {
    dtypes.boolean: types.boolean,
    dtypes.bit: types.uint8,
    dtypes.int4: types.int8,
    dtypes.uint4: types.uint8,
    dtypes.float8_e4m3fn: Float8("float8_e4m3fn"),
    dtypes.float8_e5m2: Float8("float8_e5m2"),
    dtypes.tfloat32: types.float32,
    dtypes.pointer: types.voidptr,
}


def scalar_type(dtype: DType) -> Any:
    """The Numba type that holds a value of `dtype`."""
    return _SCALAR_TYPES.get(dtype) or getattr(types, dtype.name)


def dtype_of(numba_type: Any) -> DType:
    return dtypes.pointer if numba_type == types.voidptr else dtypes.of(numba_type)


def has_type(value: Any) -> bool:
    """Whether Numba can take a Python object for a global."""
    try:
        cuda_target.typing_context.resolve_value_type(value)
    except (ValueError, NotImplementedError):
        return False
    return not isinstance(value, list | set)  # which it can type but not lower


class PlacedArray(types.Array):
    """An array whose address space is known and, for a whole shared array, its shape."""

    def __init__(self, array: Any, space: Space, shape: tuple[int, ...] | None = None) -> None:
        self.space = space
        self.static_shape = shape
        super().__init__(array.dtype, array.ndim, array.layout, not array.mutable, aligned=array.aligned)

    @property
    def key(self) -> Any:
        return super().key, self.space, self.static_shape

    @property
    def mangling_args(self) -> Any:
        name, arguments = super().mangling_args
        return name, [*arguments, self.space, *(self.static_shape or ())]

    def copy(self, *args: Any, **kwargs: Any) -> PlacedArray:
        return PlacedArray(super().copy(*args, **kwargs), self.space)

    def unify(self, typingctx: Any, other: Any) -> Any:
        unified = super().unify(typingctx, other)
        same_space = unified is not None and getattr(other, "space", None) == self.space
        return PlacedArray(unified, self.space) if same_space else unified


register_model(PlacedArray)(models.ArrayModel)


class StagedType(types.Callable):
    """A struct, an operation, or another object that is known at compile time."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self._hash = hash(form)
        # Equal neighbours share one LLVM array, which keeps the text of a 128-register value short.
        self.runs = [(dtype, len(list(run))) for dtype, run in itertools.groupby(leaf_dtypes(form))]
        super().__init__(str(placeholder(form)))

    @property
    def key(self) -> Form:
        return self.form

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or super().__eq__(other)

    @property
    def mangling_args(self) -> Any:
        return "Staged", (self._code,)

    def unify(self, typingctx: Any, other: Any) -> Any:
        if isinstance(other, StagedType):
            mine, theirs = placeholder(self.form), placeholder(other.form)
            if isinstance(mine, Struct) and isinstance(theirs, Struct):
                unified = mine.unified(theirs)
                return None if unified is None else staged_type(unified)
        return None

    def can_convert_to(self, typingctx: Any, other: Any) -> Any:
        unified = self.unify(typingctx, other) or (
            isinstance(other, StagedType) and other.unify(typingctx, self)
        )
        return Conversion.safe if unified == other else None

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        from numba_tc._numba.calls import result_type  # which needs this type

        arguments, keywords = (*args, *kws.values()), tuple(kws)
        names = [f"_{position}" for position in range(len(args))] + list(keywords)
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        result = result_type(operator.call, (self, *arguments), keywords)
        typed = signature(result, *arguments, recvr=Callee(self, keywords))
        return typed.replace(pysig=inspect.Signature(parameters))

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return StagedType


class Callee(types.Type):
    """Takes the names of a call's keyword arguments to its lowering, which gets no Python signature."""

    def __init__(self, called: StagedType, keywords: tuple[str, ...]) -> None:
        self.called, self.keywords = called, keywords
        super().__init__(called.name)

    @property
    def key(self) -> Any:
        return self.called, self.keywords


class ElementType(StagedType, types.DTypeSpec):
    """A static object, such as a fragment type, that `cuda.local.array` takes as its dtype."""

    @property
    def dtype(self) -> StagedType:
        return staged_type(placeholder(self.form).prototype())


@register_model(StagedType)
@register_model(ElementType)
class _StagedModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: StagedType) -> None:
        runs = numba_type.runs or [(dtypes.uint8, 1)]  # debug information cannot describe an empty struct
        members = [
            (f"run{i}", types.UniTuple(scalar_type(dtype), count)) for i, (dtype, count) in enumerate(runs)
        ]
        super().__init__(manager, numba_type, members)


def staged_type(item: Any) -> StagedType:
    form = flatten(item)[0]
    is_element_type = isinstance(form, Constant) and isinstance(item, Static) and item.prototype() is not None
    return ElementType(form) if is_element_type else StagedType(form)

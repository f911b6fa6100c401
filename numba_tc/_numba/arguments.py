"""Between Numba's types and the plain description of an argument that the launcher keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core.errors import NumbaError
from numba.cuda import types
from numba.cuda.core import sigutils
from numba.cuda.np import numpy_support
from numba.cuda.typing.typeof import typeof

from numba_tc._isa.dtypes import DType
from numba_tc._isa.signature import ArgumentType, ArrayType, TensorMapType, TupleType
from numba_tc._numba import tensor_map
from numba_tc._numba.numba_types import dtype_of, scalar_type


def numba_type(argument: ArgumentType) -> Any:
    if isinstance(argument, types.Type):  # an extension's
        return argument
    if isinstance(argument, ArrayType):
        return types.Array(numba_type(argument.dtype), argument.ndim, argument.layout, argument.readonly)
    if isinstance(argument, TensorMapType):
        return tensor_map.TensorMapType(argument.layout, argument.readonly)
    if isinstance(argument, TupleType):
        return types.BaseTuple.from_types([numba_type(item) for item in argument.items], argument.kind)
    return numpy_support.from_dtype(argument.numpy) if argument.kind == "opaque" else scalar_type(argument)


def prepared(argument: Any, extensions: Sequence[Any], stream: Any, afterwards: list[Any]) -> tuple[Any, Any]:
    """The type that the kernel sees if extensions replace an argument, or else None, and what to pass."""
    replaced = False

    def prepare(kind: Any, value: Any) -> Any:
        nonlocal replaced
        for extension in reversed(extensions):
            before = kind, value
            kind, value = extension.prepare_args(kind, value, stream=stream, retr=afterwards)
            replaced |= kind != before[0] or value is not before[1]
        if isinstance(kind, types.BaseTuple):
            return tuple(map(prepare, kind, value))
        if isinstance(kind, types.CPointer):
            return np.uint64(getattr(value, "value", value))
        return dtype_of(kind).numpy.type(value) if isinstance(kind, types.Number | types.Boolean) else value

    try:
        original = typeof(argument)
    except (ValueError, NotImplementedError, NumbaError):  # such as an fp8 tensor, which only we take
        return None, argument
    passed = prepare(original, argument)
    return (original, passed) if replaced else (None, argument)


def as_declared(arguments: tuple[ArgumentType, ...], signatures: list[Any]) -> tuple[ArgumentType, ...]:
    """The types of the signature that takes these arguments with the fewest conversions."""
    fitting = []
    for signature in signatures:
        declared = sigutils.normalize_signature(signature)[0]
        converted = [_converted(argument, wanted) for argument, wanted in zip(arguments, declared)]
        if len(declared) == len(arguments) and None not in converted:
            fitting.append(tuple(filter(None, converted)))
    if not fitting:
        got = ", ".join(str(numba_type(argument)) for argument in arguments)
        raise TypeError(f"needs arguments for {' or '.join(map(str, signatures))}, got ({got})")
    return min(fitting, key=lambda converted: sum(new != old for new, old in zip(converted, arguments)))


def _converted(argument: ArgumentType, wanted: Any) -> ArgumentType | None:
    if numba_type(argument) == wanted:
        return argument
    if isinstance(argument, ArrayType) and isinstance(wanted, types.Array):
        converted = ArrayType(argument.dtype, argument.ndim, wanted.layout, not wanted.mutable)
        fits = wanted.layout in ("A", argument.layout) and numba_type(converted) == wanted
        return converted if fits and converted.readonly >= argument.readonly else None
    if isinstance(argument, DType) and isinstance(wanted, types.Number | types.Boolean):
        rank = {"bool": 0, "int": 1, "uint": 1, "float": 2, "complex": 3}
        return dtype_of(wanted) if rank.get(argument.kind, 4) <= rank[dtype_of(wanted).kind] else None
    if isinstance(argument, TupleType) and isinstance(wanted, types.BaseTuple):
        items = tuple(filter(None, map(_converted, argument.items, wanted)))
        return TupleType(argument.kind, items) if len(items) == len(wanted) == len(argument.items) else None
    return None

"""Between kernel code, which runs once for each lane, and operations, whose bodies run once for all."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.errors import UsageError
from numba_tc._python import tuple_like
from numba_tc._sim import scalars
from numba_tc._sim.arrays import DeviceArray, LocalArray
from numba_tc._sim.places import WARP, Lanes, lanes_of
from numba_tc._staging.backend import caller
from numba_tc._staging.elementwise import Elementwise
from numba_tc._staging.memory import Array
from numba_tc._staging.operation import Operation
from numba_tc._staging.structs import Struct
from numba_tc._staging.values import Value, cast

if TYPE_CHECKING:
    from numba_tc._sim.batch import Batch


@cache
def _member(name: str, is_method: bool) -> Operation:
    """An operation that reads a property of a struct, or calls one of its plain methods."""

    def body(struct: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(struct, name)(*args, **kwargs) if is_method else getattr(struct, name)

    body.__qualname__ = name
    return Operation(body)


@cache
def _operator(name: str) -> Operation:
    def body(*operands: Any) -> Any:
        return getattr(operator, name)(*operands)

    body.__qualname__ = f"operator {name.rstrip('_')}"
    return Operation(body)


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: _operator(name)(*operands)


def _reflect(name: str) -> Callable[..., Any]:
    return lambda right, left: _operator(name)(left, right)


class Shared:
    """A struct as kernel code holds it. The lanes that made it together all hold the same object."""

    __array_ufunc__ = None

    def __init__(self, struct: Struct, lanes: Lanes) -> None:
        self._struct, self._lanes = struct, lanes
        self._by_lane: dict[str, Sequence[Any]] = {}

    def __getattr__(self, name: str) -> Any:
        struct = self._struct
        if name not in self._by_lane:
            member = getattr(type(struct), name, None)
            if isinstance(member, Operation | FunctionType):
                method = member if isinstance(member, Operation) else _member(name, True)
                self.__dict__[name] = MethodType(method, self)
                return self.__dict__[name]
            if hasattr(member, "__get__"):
                return _member(name, False)(self)
            self._by_lane[name] = scatter(getattr(struct, name), self._lanes)
        return self._by_lane[name][caller.get().lane]  # type: ignore[attr-defined]

    def __len__(self) -> int:
        is_constant = isinstance(self._struct, Elementwise)
        return len(self._struct) if is_constant else _member("__len__", True)(self)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _member("__call__", True)(self, *args, **kwargs)

    def __repr__(self) -> str:
        return str(self._struct)

    __getitem__, __setitem__ = _forward("getitem"), _forward("setitem")


for _name in ("neg", "pos", "abs", "invert", "lt", "le", "gt", "ge"):
    setattr(Shared, f"__{_name}__", _forward(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and_", "or_", "xor"):
    setattr(Shared, f"__{_name.rstrip('_')}__", _forward(_name))
    setattr(Shared, f"__r{_name.rstrip('_')}__", _reflect(_name))


def scatter(item: Any, lanes: Lanes) -> Sequence[Any]:
    """What each of the 32 lanes sees of something that a body made."""
    if isinstance(item, Value):
        return scalars.scalars_of(item.raw, item.dtype)
    if isinstance(item, tuple) and item:
        rows = zip(*[scatter(part, lanes) for part in item])
        return list(map(item._make, rows) if hasattr(item, "_make") else rows)
    if isinstance(item, Array):
        return _scatter_array(item, lanes)
    if isinstance(item, Struct):
        item = Shared(item, lanes)
    return [item] * WARP


def _scatter_array(array: Array, lanes: Lanes) -> list[DeviceArray]:
    is_whole = all(isinstance(size, int) for size in array.shape)
    facts = array.dtype, array.layout, array.space, array.readonly, is_whole
    places: list[tuple[int, Any, Any]] = list(
        zip(array.data.raw.tolist(), scatter(array.shape, lanes), scatter(array.strides, lanes))
    )
    distinct = {place: DeviceArray(*(place + facts)) for place in dict.fromkeys(places)}
    return [distinct[place] for place in places]


@dataclass(frozen=True, eq=False)
class LaneFunctions:
    """A function that kernel code defines, of which each lane has its own, with its own closure."""

    by_lane: dict[int, Callable[..., Any]]

    def __call__(self, *args: Any) -> Any:
        return self.by_lane[caller.get().lane](*args)  # type: ignore[attr-defined]

    @property
    def __code__(self) -> Any:
        return next(iter(self.by_lane.values())).__code__


class Gatherer:
    """Makes one object for a body out of a column: what each thread of a batch passed."""

    def __init__(self, batch: Batch, lanes: Sequence[int] | None = None) -> None:
        self._batch = batch
        self._lanes = [thread.lane for thread in batch.threads] if lanes is None else lanes

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        threads = self._batch.threads
        args = [self.gather(column) for column in zip(*[thread.args for thread in threads])]
        kwargs = {name: self.gather([t.kwargs[name] for t in threads]) for name in threads[0].kwargs}
        return args, kwargs

    def gather(self, column: Sequence[Any]) -> Any:
        first = column[0]
        if scalars.dtype_of(first):
            return self._numbers(column)
        if all(map(operator.is_, column, repeat(first))):
            return self._uniform(first)
        if isinstance(first, tuple):
            return tuple_like(first, [self.gather(part) for part in zip(*column)])
        if isinstance(first, DeviceArray | LocalArray):
            return self._arrays([self._placed(array) for array in column])
        if isinstance(first, FunctionType):
            return LaneFunctions(dict(zip(self._lanes, column)))
        holders: dict[int, int] = {}
        for item, lane in zip(column, self._lanes):
            holders[id(item)] = holders.get(id(item), 0) | 1 << lane
        merged = self._uniform(first)
        for item in list({id(item): item for item in column}.values())[1:]:
            merged = _merge(lanes_of(holders[id(item)]), self._uniform(item), merged)
        return merged

    def _uniform(self, item: Any) -> Any:
        if type(item) is Shared:
            return item._struct
        if isinstance(item, DeviceArray | LocalArray):
            array = self._placed(item)
            array.staged = array.staged or Gatherer(self._batch, [0])._arrays([array])
            return array.staged
        if isinstance(item, tuple):
            return tuple_like(item, [self._uniform(part) for part in item])
        if (dtype := scalars.dtype_of(item)) and not _passes_for_literal(item):
            return self.value([item], dtype)
        return self._batch.launch.namespace.original(item)

    def _numbers(self, column: Sequence[Any]) -> Any:
        kinds, first = frozenset(map(type, column)), column[0]
        if len(kinds) == 1 and _passes_for_literal(first) and column.count(first) == len(column):
            return first
        return self.value(column, scalars.unified(kinds))

    def value(self, column: Sequence[Any], dtype: DType) -> Value:
        vector = scalars.vector_of(column, dtype)
        # Idle lanes repeat an active one, so that arithmetic on them stays harmless.
        full = np.full(WARP, vector[0], vector.dtype)
        if len(column) > 1:
            full[self._lanes] = vector
        return Value(dtype, full)

    def _placed(self, array: DeviceArray | LocalArray) -> DeviceArray:
        return array.placed(self._batch.launch.memory) if isinstance(array, LocalArray) else array

    def _arrays(self, column: Sequence[DeviceArray]) -> Array:
        first = column[0]
        shape: Any = first.shape
        strides: Any = first.strides
        if not first.is_whole:
            shape = [self.value(sizes, dtypes.int64) for sizes in zip(*[array.shape for array in column])]
            strides = [self.value(steps, dtypes.int64) for steps in zip(*[array.strides for array in column])]
            if strides and first.layout != "A":
                strides[-1 if first.layout == "C" else 0] = first.element.nbytes
        data = self.value([array.address for array in column], dtypes.pointer)
        space = first.space if all(array.space == first.space for array in column) else "generic"
        return Array(data, tuple(shape), tuple(strides), first.element, first.layout, space, first.readonly)


def _passes_for_literal(number: Any) -> bool:
    """A large integer may be an int64 that the kernel computed, which must not wrap beside an int32."""
    return scalars.is_weak(type(number)) and not (type(number) is int and abs(number) >= 2**30)


def _merge(lanes: Lanes, inside: Any, outside: Any) -> Any:
    """Objects that different lanes made apart, as one."""
    if inside is outside:
        return inside
    if isinstance(inside, Value) or isinstance(outside, Value):
        dtype = (inside if isinstance(inside, Value) else outside).dtype
        return Value(dtype, np.where(lanes.mask, cast(inside, dtype).raw, cast(outside, dtype).raw))
    if isinstance(inside, tuple) and isinstance(outside, tuple) and len(inside) == len(outside):
        return tuple_like(inside, [_merge(lanes, *pair) for pair in zip(inside, outside)])
    if isinstance(inside, Struct) and type(inside) is type(outside):
        names = inside.__dataclass_fields__  # type: ignore[attr-defined]
        return inside.replaced(**{n: _merge(lanes, getattr(inside, n), getattr(outside, n)) for n in names})
    if inside == outside:
        return inside
    if type(inside) is type(outside) is int:  # constants only because the lanes that made each agreed
        return _merge(lanes, cast(inside, dtypes.int64), outside)
    raise UsageError(f"needs an argument of one type in all threads, got {inside} and {outside}")

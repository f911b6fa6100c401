"""The arguments of a `tc.jit` launch: telling their kind quickly, and handing them to the driver."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._isa.signature import ArgumentType, ArrayType, TensorMapType, TupleType
from numba_tc._runtime import devices, parameters, tensor_map
from numba_tc._runtime.devices import Device
from numba_tc._runtime.geometry import Geometry
from numba_tc._runtime.launcher import ContextProbe, Function, Launch
from numba_tc._runtime.libraries import identifiers, leading, library_of, token, view_of
from numba_tc._runtime.parameters import Cells, Parameters
from numba_tc._runtime.tensor_map import TensorMap
from numba_tc._runtime.view import View
from numba_tc._runtime.visit import Visit
from numba_tc._strides import Sizes, compacted, layout

Types = tuple[ArgumentType, ...]
Reader = Callable[[Any], tuple[Any, Any]]

_HINTS = (cuda.In, cuda.Out, cuda.InOut)


def _read_tuple(items: tuple[Any, ...]) -> tuple[Any, Hashable]:
    read = [readers[type(item)](item) for item in items]
    return tuple([value for value, _ in read]), (type(items), *[signature for _, signature in read])


def _read_map(mapped: TensorMap) -> tuple[Any, Hashable]:
    if mapped.identity is None:
        mapped.require_on_device()
        view = mapped.view
        signature = token((mapped.layout, view.readonly, view.device, view.stream, library_of(view.owner)))
        mapped.identity = ctypes.string_at(mapped.storage, tensor_map.NBYTES), signature
    return mapped.identity


def _read_number(number: Any) -> tuple[Any, type]:
    return number, type(number)


def _read_integer(number: int) -> tuple[Any, Hashable]:
    return number, int if -(2**63) <= number < 2**63 else parameters.scalar_type(number)


def _read_hinted(hinted: Any) -> tuple[Any, Any]:
    value, signature = readers[type(hinted.value)](hinted.value)
    return value, (type(hinted), signature)


def _read_other(item: Any) -> tuple[Any, Hashable]:
    if isinstance(item, np.generic) or library_of(item) is None:
        return item, parameters.scalar_type(item)
    reader = identifiers[type(item)]
    if type(item) in identifiers:
        readers[type(item)] = reader
    return reader(item)


class _Readers(dict[type, Reader]):
    def __missing__(self, kind: type) -> Reader:
        if issubclass(kind, tuple):
            return self.setdefault(kind, _read_tuple)
        if issubclass(kind, np.inexact | np.bool_) or (
            issubclass(kind, np.integer) and kind is not np.timedelta64
        ):
            return self.setdefault(kind, _read_number)
        return _read_other


readers = _Readers(
    {int: _read_integer, float: _read_number, bool: _read_number, complex: _read_number, TensorMap: _read_map}
    | dict.fromkeys(_HINTS, _read_hinted)
)
"""`readers[type(arg)](arg)` gives what changes from launch to launch, and a signature of all the rest."""


def _is_array(item: Any) -> bool:
    return not isinstance(item, np.generic) and library_of(item) is not None


def _array_behind(item: Any) -> Any:
    """An array, the one in a hint such as `cuda.In`, that of a tensor map if it is at hand, or None."""
    item = item.value if type(item) in _HINTS else item
    item = item.owner if isinstance(item, TensorMap) else item
    return item if _is_array(item) else None


def _views(leaves: Sequence[Any]) -> dict[int, View]:
    """By position, for arrays and tensor maps."""
    views = {index: leaf.view for index, leaf in enumerate(leaves) if isinstance(leaf, TensorMap)}
    for index, array in enumerate(map(_array_behind, leaves)):
        if array is not None:
            views[index] = view_of(array, opaque=True)
    return dict(sorted(views.items()))


def _device_strides(view: View) -> Sizes:
    return compacted(view.shape, view.strides, view.dtype.nbytes) if view.device is None else view.strides


def _leaf_types(types: Sequence[ArgumentType]) -> list[ArgumentType]:
    return [
        leaf
        for each in types
        for leaf in (_leaf_types(each.items) if isinstance(each, TupleType) else [each])
    ]


@dataclass(slots=True)
class _Prepared:
    """One thread uses it at a time."""

    launch: Launch
    fill: Callable[..., None]
    probe: ContextProbe
    values: list[Any] | None = None
    """What it was last filled with."""


class Binding:
    """A kernel made ready for arguments of one signature. It keeps none of them, and threads may share it."""

    def __init__(
        self,
        args: tuple[Any, ...],
        declared: Callable[[Types], Types],
        load: Callable[[Types, Device], Function],
    ) -> None:
        leaves = parameters.leaves(args)
        views = _views(leaves)
        positions = iter(range(len(leaves)))

        def leaf_type(leaf: Any) -> ArgumentType:
            view = views.get(next(positions))
            if isinstance(leaf, TensorMap):
                return TensorMapType(leaf.layout, leaf.readonly)
            if view is None:
                return parameters.scalar_type(leaf)
            order = layout(view.shape, _device_strides(view), view.dtype.nbytes)
            return ArrayType(view.dtype, view.ndim, order, view.readonly)

        types = declared(tuple(parameters.type_of(arg, leaf_type) for arg in args))
        self._device = device = devices.device_of(views.values())
        self._function = load(types, device)
        self._context, self._ordinal = device.context, device.ordinal
        self._leaf_types = _leaf_types(types)
        self._geometries = {index: (view.shape, _device_strides(view)) for index, view in views.items()}
        self._is_nested = any(isinstance(arg, tuple) for arg in args)
        self._reports = self._function.binary.exceptions is not None
        self.is_reusable = any(view.device is not None for view in views.values()) or devices.count() == 1
        """Whether the signature tells the device. Otherwise that is the current one, which may change."""

        arrays = [_array_behind(leaves[index]) for index in views]
        self._first = None
        is_plain = not self._reports and not any(type(leaf) in _HINTS for leaf in leaves)
        if arrays and all(array is not None for array in arrays) and is_plain:
            first, self._library, direct = leading(arrays, list(views.values()))
            self._first = list(views)[first] if direct else None
        self._first_is_map = self._first is not None and isinstance(leaves[self._first], TensorMap)
        are_all_arrays = self._first is not None and all(map(_is_array, args))
        self.locate = self._library.locator(args) if are_all_arrays else None
        """Given `count` other arguments, their values if it is quick to tell that they suit."""
        self.count = len(args)
        self._idle = [self._new_launch()]

    def _new_launch(self) -> _Prepared:
        kinds = {ArrayType: dtypes.pointer, TensorMapType: parameters.TENSOR_MAP}
        cells = Cells(each if isinstance(each, DType) else kinds[type(each)] for each in self._leaf_types)
        listed = Parameters()
        for index, each in enumerate(self._leaf_types):
            if isinstance(each, ArrayType):
                listed.add_array(cells.addresses[index], *self._geometries[index], each.dtype)
            else:
                listed.addresses += cells.parameters(index)
        return _Prepared(Launch(self._function, listed), cells.fill, ContextProbe())

    def launch(
        self,
        geometry: Geometry,
        stream: Any,
        args: Sequence[Any],
        values: list[Any],
        handle: int | None = None,
    ) -> None:
        """`values` are what `readers` gave for `args`, and `stream` is the user's or None.

        `_visit` comes back with the leaves' values, and the `handle` of the stream on which they are ready.
        """
        if handle is None:
            if self._is_nested:
                args, values = parameters.leaves(tuple(args)), parameters.leaves(tuple(values))
            if self._first is not None:
                array = args[self._first]
                handle = self._library.stream(array.owner if self._first_is_map else array, self._ordinal)
                if stream is not None:
                    handle = self._library.chosen_stream(stream, handle)
            if handle is None:
                return self._visit(geometry, stream, args, values)
        try:
            prepared = self._idle.pop()
        except IndexError:
            prepared = self._new_launch()
        launch, probe = prepared.launch, prepared.probe
        try:
            if values is not prepared.values:
                prepared.values = None
                prepared.fill(*values)
                prepared.values = values
            if geometry is not launch.geometry or handle != launch.stream:
                launch.configure(geometry, handle)
            probe.read()
            if probe.current.value == self._context:
                status = launch.start()
            else:
                with self._device.activated():
                    status = launch.start()
        except struct.error as error:
            raise OverflowError(f"an argument does not fit its declared type: {error}") from None
        finally:
            self._idle.append(prepared)
        if status:
            launch.fail(status)

    def _visit(self, geometry: Geometry, stream: Any, leaves: Sequence[Any], values: list[Any]) -> None:
        views = _views(leaves)
        self._function.require_fit(geometry)
        on_host = [view for view in views.values() if view.device is None]
        with self._device.activated(), Visit(self._device, list(views.values()), stream) as visit:
            placed: dict[Hashable, int] = {}  # An array that is passed twice is copied once.
            for index, view in views.items():
                if isinstance(leaves[index], TensorMap):
                    continue
                read = type(leaves[index]) is not cuda.Out
                written = type(leaves[index]) is not cuda.In and not view.readonly
                same = view.pointer, view.shape, view.strides, view.dtype, read, written
                if same not in placed:
                    aliased = any(other is not view and view.overlaps(other) for other in on_host)
                    placed[same] = visit.pointer(view, read=read or aliased, written=written, aliased=aliased)
                values[index] = placed[same]
            if not self._reports:
                return self.launch(geometry, stream, leaves, values, visit.stream)
            with self._function.reporting:
                self._function.clear_exception(visit.stream)
                self.launch(geometry, stream, leaves, values, visit.stream)
                self._function.raise_exception(visit.stream)

"""What differs between array libraries. None is imported here: a user who has its arrays has done that."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from numba_tc._isa import dtypes
from numba_tc._isa.dtypes import DType
from numba_tc._runtime import devices, dlpack, streams
from numba_tc._runtime.bounded import Bounded
from numba_tc._runtime.view import View, element_type
from numba_tc._strides import Sizes, row_major

Identity = tuple[int, Hashable]
"""An array's pointer, and a signature of everything else that a plan may depend on."""
Guard = Callable[..., object]
Locator = Callable[..., list[int] | None]

_MOST_SEEN = 4096


class Library:
    """The base serves producers that have no allocator for us to use: their results are Numba arrays."""

    direct = False
    """Whether `identify` and `stream` tell all that a launch needs, so that no view has to be made."""
    has_current_stream = False
    """Whether it has a current stream, and an allocator that follows it."""
    pointer: Callable[[Any], int]
    """Of an array. Only direct libraries have it."""
    mark_written: Callable[[Any], object] | None = None

    def view(self, array: Any) -> View:
        raise NotImplementedError

    def identify(self, array: Any) -> Identity:
        view = self.view(array)
        facts = view.shape, view.strides, view.dtype, view.device, view.readonly, view.swapped
        return view.pointer, (self, view.pointer & 15, *facts)

    def guard(self, arrays: Sequence[Any]) -> Guard | None:
        """Whether as many other objects differ from these in their pointers alone, if that is quick to tell.

        It keeps none of the arrays.
        """
        return None

    def locator(self, arrays: Sequence[Any]) -> Locator | None:
        """A guard that answers with the objects' pointers, in the same list while they stay the same."""
        return None

    def stream(self, array: Any, device: int) -> int:
        """The stream that the library would work on now. Only direct libraries are asked."""
        raise NotImplementedError

    def chosen_stream(self, stream: Any, current: int) -> int | None:
        """The handle of a stream that the user chose, or None if it first has to wait for `current`."""
        handle = streams.handle_of(stream)
        return handle if handle == current or not (current or self.has_current_stream) else None

    def allocate(self, shape: Sizes, dtype: DType, like: Any, device: int | None, stream: Any) -> Any:
        """An uninitialised row-major array, for a call on `like` with the user's `stream` argument."""
        if stream is None and hasattr(like, "__cuda_ndarray__"):
            stream = like.stream
        return cuda.device_array(shape, dtype.numpy, stream=streams.for_numba(stream))

    def workspace(self, nbytes: int, device: int, stream: int) -> tuple[int, Any] | None:
        """A pointer to memory for `stream`, which is current, and its owner; None if it has none to offer."""
        return None

    def publish(self, result: Any, stream: int) -> Any:
        """The array to hand out, once `stream` has been given all the work that fills `result`."""
        return result


class NumPy(Library):
    def view(self, array: Any) -> View:
        dtype, readonly, swapped = (
            element_type(array.dtype),
            not array.flags.writeable,
            not array.dtype.isnative,
        )
        return View(
            array.ctypes.data, array.shape, array.strides, dtype, None, readonly, array, None, swapped
        )

    def allocate(self, shape: Sizes, dtype: DType, like: Any, device: int | None, stream: Any) -> Any:
        return np.empty(shape, dtype.numpy)


class NumbaSimulator(NumPy):
    def allocate(self, shape: Sizes, dtype: DType, like: Any, device: int | None, stream: Any) -> Any:
        return cuda.device_array(shape, dtype.numpy)

    def view(self, array: Any) -> View:
        return super().view(array._ary)


class DLPack(Library):
    def view(self, array: Any) -> View:
        return dlpack.read(array)


class CudaArrayInterface(Library):
    def view(self, array: Any) -> View:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError("cannot take a masked array: fill in its masked elements first")
        (pointer, readonly), shape = interface["data"], tuple(interface["shape"])
        spelled = np.dtype(interface["typestr"])
        if spelled.kind == "V" and isinstance(getattr(array, "dtype", None), np.dtype):
            spelled = array.dtype  # The interface has no name for bfloat16 or fp8.
        strides = tuple(interface.get("strides") or row_major(shape, spelled.itemsize))
        stream = interface.get("stream")
        ready_on = None if stream is None else streams.handle_of(stream)
        dtype, device = element_type(spelled), devices.ordinal_of(pointer)
        return View(
            pointer or 0, shape, strides, dtype, device, readonly, array, ready_on, not spelled.isnative
        )


class Numba(Library):
    direct = True

    def view(self, array: Any) -> View:
        pointer = self.pointer(array)
        dtype, device, swapped = (
            element_type(array.dtype),
            devices.ordinal_of(pointer),
            not array.dtype.isnative,
        )
        stream = self.stream(array, device)
        return View(pointer, array.shape, array.strides, dtype, device, False, array, stream, swapped, "idle")

    def identify(self, array: Any) -> Identity:
        try:
            identity = array._numba_tc_identity
        except AttributeError:
            pointer, signature = super().identify(array)
            identity = pointer, token(signature)
            if not isinstance(array, np.ndarray):  # Only managed and mapped arrays can change their shape.
                array._numba_tc_identity = identity
        return (identity[0], (identity[1], self.stream(array, 0))) if array.stream else identity

    @staticmethod
    def pointer(array: Any) -> int:
        return array.device_ctypes_pointer.value or 0

    def stream(self, array: Any, device: int) -> int:
        return streams.handle_of(array.stream) if array.stream else 0


@functools.lru_cache(maxsize=4096)
def token(signature: Hashable) -> object:
    """A stand-in for a signature that hashes and compares at once."""
    return object()


class CuPy(Library):
    direct = has_current_stream = True

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        self.pointer = operator.attrgetter("data.ptr")
        self._current_stream = self._cupy.cuda.get_current_stream
        self._seen: Bounded[int, tuple[Callable[[], Any], Sizes, Identity]] = Bounded(_MOST_SEEN)

    def view(self, array: Any) -> View:
        dtype, device, swapped = element_type(array.dtype), array.data.device_id, not array.dtype.isnative
        stream = self.stream(array, device)
        return View(
            array.data.ptr, array.shape, array.strides, dtype, device, False, array, stream, swapped, "stream"
        )

    def identify(self, array: Any) -> Identity:
        """All that can change about an array follows from its shape."""
        shape, seen = array.shape, self._seen.get(id(array))
        if seen and seen[0]() is array and seen[1] == shape:
            return seen[2]
        identity = array.data.ptr, token(self._signature(array))
        self._seen.put(id(array), (weakref.ref(array), shape, identity))
        return identity

    @staticmethod
    def _signature(array: Any) -> Hashable:
        data = array.data
        return array.shape, array.strides, array.dtype, data.device_id, data.ptr & 15

    def locator(self, arrays: Sequence[Any]) -> Locator:
        """An array that it has just seen need only have kept its shape."""
        kind, signature = self._cupy.ndarray, self._signature
        signatures = [*map(signature, arrays)]
        seen: list[Any] = [(index, weakref.ref(array), array.shape) for index, array in enumerate(arrays)]
        latest = seen, [*map(self.pointer, arrays)]

        def locate(*items: Any) -> list[int] | None:
            nonlocal latest
            seen, pointers = latest
            for index, array, shape in seen:
                item = items[index]
                if item is None or array() is not item or item.shape != shape:
                    if not isinstance(item, kind) or signature(item) != signatures[index]:
                        return None
                    seen, pointers = seen.copy(), pointers.copy()  # other threads may be reading them
                    seen[index], pointers[index] = (index, weakref.ref(item), shape), item.data.ptr
                    latest = seen, pointers
            return pointers

        return locate

    guard = locator

    def stream(self, array: Any, device: int) -> int:
        return self._current_stream(device).ptr

    # CuPy allocates on the device of the current context, which the caller has set.
    def allocate(self, shape: Sizes, dtype: DType, like: Any, device: int | None, stream: Any) -> Any:
        return self._cupy.ndarray(shape, dtype.numpy)

    def workspace(self, nbytes: int, device: int, stream: int) -> tuple[int, Any] | None:
        if streams.is_capturing(
            stream
        ):  # CuPy would hand the memory out again while the graph still uses it.
            return None
        memory = self._cupy.cuda.alloc(nbytes)
        return memory.ptr, memory


class PyTorch(Library):
    direct = has_current_stream = True

    def __init__(self) -> None:
        self._torch = torch = sys.modules["torch"]
        self.pointer = torch.Tensor.data_ptr
        self.mark_written = torch.autograd.graph.increment_version
        self._guards: Bounded[Hashable, tuple[Guard, object]] = Bounded(_MOST_SEEN)
        self._seen: Bounded[int, tuple[Guard, Identity]] = Bounded(_MOST_SEEN)

    def view(self, array: Any) -> View:
        torch = self._torch
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError("cannot take a sparse or nested tensor: convert it with .to_dense() first")
        if not (array.is_cuda or array.is_cpu):
            raise TypeError(f"needs a tensor on the host or an NVIDIA GPU, got one on {array.device}")
        if array.numel() and self._lacks_memory(array, array.data_ptr()):
            raise TypeError(
                f"got a {type(array).__name__} with no memory of its own, as masked, distributed and freed "
                "tensors are: pass a plain tensor with its elements"
            )
        if array.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                "got a tensor that requires grad, but records no gradient: "
                "pass tensor.detach(), or call under torch.no_grad()"
            )
        # Detached, it holds on to this memory even if the user's tensor is given other memory.
        dtype, plain = dtypes.of(array.dtype), array.detach().resolve_conj().resolve_neg()
        strides = tuple([step * dtype.nbytes for step in plain.stride()])
        view = View(plain.data_ptr(), tuple(plain.shape), strides, dtype, None, False, plain, reuse="stream")
        if array.is_cuda:
            view.device = array.get_device()
            view.stream = self.stream(array, view.device)
        if array.is_conj() or array.is_neg():
            view.write_back = functools.partial(array.copy_, plain)
        return view

    @staticmethod
    def _lacks_memory(array: Any, pointer: int) -> bool:
        """Whether its storage starts at address 0. Asking the storage itself takes longer, and may raise."""
        return pointer == array.storage_offset() * array.element_size()

    def identify(self, array: Any) -> Identity:
        """Asking a tensor for each fact takes three times as long as one of torch.compile's guards."""
        try:
            pointer = array.data_ptr()
            if (seen := self._seen.get(pointer)) and seen[0](array):
                return seen[1]
            oddities = pointer & 15, array.is_neg() or array.is_conj(), self._lacks_memory(array, pointer)
            signature = array.shape, array.stride(), array.dtype, array.get_device(), oddities
        except RuntimeError:  # It has no plain storage, and making a view says what to do about that.
            return super().identify(array)
        if array.requires_grad:
            return pointer, (signature, self._torch.is_grad_enabled())
        known = self._guards.get(signature)
        guard, stand_in = known or self._guards.put(signature, (self.guard([array]), token(signature)))
        return self._seen.put(pointer, (guard, (pointer, stand_in)))[1]

    def guard(self, arrays: Sequence[Any]) -> Guard:
        """One for several tensors takes little longer than one for a single tensor."""
        if len({*map(id, arrays)}) < len(arrays):  # PyTorch's refuses a tensor that comes twice
            singles = [self.guard([array]) for array in arrays]
            return lambda *items: all(map(operator.call, singles, items))
        guards, is_recording = self._torch._C._dynamo.guards.TensorGuards, self._torch.is_grad_enabled
        are_alike = guards(*arrays, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        if any(array.requires_grad for array in arrays):
            return lambda *items: not is_recording() and are_alike(*items)
        return are_alike

    def locator(self, arrays: Sequence[Any]) -> Locator:
        """The guards do not see that a pointer is misaligned, or near 0, where a freed tensor's is."""
        are_alike, pointer = self.guard(arrays), self.pointer
        latest = [*map(pointer, arrays)]
        least, misalignment = max(latest) // 2, max(array.element_size() for array in arrays) - 1

        def locate(*items: Any) -> list[int] | None:
            nonlocal latest
            if not are_alike(*items):
                return None
            known, pointers = latest, [*map(pointer, items)]
            if pointers == known:
                return known
            if functools.reduce(operator.or_, pointers) & misalignment or min(pointers) < least:
                return None
            latest = pointers
            return pointers

        return locate

    def stream(self, array: Any, device: int) -> int:
        return self._torch._C._cuda_getCurrentRawStream(device)  # The public spelling takes 4 µs.

    def allocate(self, shape: Sizes, dtype: DType, like: Any, device: int | None, stream: Any) -> Any:
        # Sizes take a microsecond less one by one than as a tuple.
        return self._torch.empty(*shape or [()], dtype=getattr(self._torch, dtype.name), device=device)

    def workspace(self, nbytes: int, device: int, stream: int) -> tuple[int, Any] | None:
        memory = self._torch.empty(nbytes, dtype=self._torch.uint8, device=device)
        return memory.data_ptr(), memory


class Jax(Library):
    def __init__(self) -> None:
        self._jax = sys.modules["jax"]

    def view(self, array: Any) -> View:
        if isinstance(array, self._jax.core.Tracer):
            raise TypeError("cannot take a traced JAX value: call it outside jax.jit, jax.grad and jax.vmap")
        view = dlpack.read(array)
        view.readonly = True
        return view

    def allocate(self, shape: Sizes, dtype: DType, like: Any, device: int | None, stream: Any) -> Any:
        with self._jax.enable_x64(True):  # Or a 64-bit result would get half of the memory that it needs.
            return self._jax.numpy.empty(shape, dtype.numpy, device=next(iter(like.devices())))

    def publish(self, result: Any, stream: int) -> Any:
        """JAX takes `result` for finished, so import its memory again as an array that waits for `stream`."""
        ours = stream

        def export(*, stream: int | None = None, **options: Any) -> Any:
            streams.order(ours, streams.handle_of(stream or 0))
            return result.__dlpack__(stream=stream, **options)

        if result.size == 0:
            return result
        producer = SimpleNamespace(__dlpack__=export, __dlpack_device__=result.__dlpack_device__)
        with self._jax.enable_x64(True):
            return self._jax.dlpack.from_dlpack(producer)


def _is_instance(array: Any, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def _recognise(array: Any) -> Any:
    """The class of the array's `Library`, or None."""
    if hasattr(type(array), "__cuda_ndarray__"):
        # What NumPy derives from a managed or mapped array keeps its class, but is a host array to Numba.
        return NumbaSimulator if hasattr(array, "_ary") else Numba if hasattr(array, "gpu_data") else NumPy
    if _is_instance(array, "numpy.ma", "MaskedArray"):
        raise TypeError("cannot take a masked array: fill in its masked elements with .filled(0) first")
    if isinstance(array, np.ndarray):
        return NumPy
    if _is_instance(array, "torch", "Tensor"):
        return PyTorch
    if _is_instance(array, "cupy", "ndarray"):
        return CuPy
    if _is_instance(array, "jax", "Array"):
        return Jax
    if hasattr(array, "toarray") or hasattr(array, "todense"):
        raise TypeError(f"cannot take a sparse {type(array).__name__}: convert it to a dense array first")
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return DLPack
    return CudaArrayInterface if hasattr(array, "__cuda_array_interface__") else None


@functools.cache
def _instance(kind: Any) -> Library:
    return kind()


_BY_TYPE: dict[type, Library] = {}


HOST = _instance(NumPy)


def library_of(array: Any) -> Library | None:
    """None if the object is no array."""
    library = _BY_TYPE.get(type(array))
    if library is None and (kind := _recognise(array)):
        library = _instance(kind)
        is_managed = isinstance(array, np.ndarray) and hasattr(array, "__cuda_ndarray__")
        if kind not in (DLPack, CudaArrayInterface) and not is_managed:  # For these, the class does not tell.
            _BY_TYPE[type(array)] = library
    return library


def required_library_of(array: Any) -> Library:
    library = library_of(array)
    if library is None:
        raise TypeError(
            f"needs a NumPy, Numba, CuPy, PyTorch, JAX or DLPack array, got {type(array).__name__}: "
            "convert it with np.asarray"
        )
    return library


def view_of(array: Any, *, opaque: bool = False) -> View:
    """Describe an array of numbers or, with `opaque`, of records or dates too."""
    view = required_library_of(array).view(array)
    if view.dtype.kind == "opaque" and not opaque:
        raise TypeError(f"cannot take an array of {view.dtype}: convert it with .astype(np.float32)")
    if view.device is not None and not view.is_native:
        raise ValueError(
            "needs the elements of a device array aligned and in native byte order: copy it first"
        )
    return view


def leading(arrays: Sequence[Any], views: Sequence[View]) -> tuple[int, Library, bool]:
    """The index and the library of the first array on a device, and whether all can be launched directly."""
    libraries = [required_library_of(array) for array in arrays]
    for index, (library, first) in enumerate(zip(libraries, views)):
        if first.device is not None or isinstance(library, NumbaSimulator):
            alike = all(other is library for other in libraries) and all(
                view.device is not None and view.stream == first.stream and not view.write_back
                for view in views
            )
            return index, library, library.direct and alike
    return 0, HOST, False


class _Identifiers(dict[type, Callable[[Any], Identity]]):
    def __missing__(self, kind: type) -> Callable[[Any], Identity]:
        if kind in _BY_TYPE:
            return self.setdefault(kind, _BY_TYPE[kind].identify)
        return lambda array: required_library_of(array).identify(array)


identifiers = _Identifiers()
"""`identifiers[type(array)](array)` is the array's `Identity`, at the least cost."""

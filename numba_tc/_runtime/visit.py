"""The general way to a launch: arrays of several libraries, on several streams or on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numba_tc._runtime import streams, transfer
from numba_tc._runtime.devices import Device
from numba_tc._runtime.transfer import Packed
from numba_tc._runtime.view import View


class Visit:
    """Brings arrays to one stream for the length of a `with` block. The device must be current.

    The stream first waits for those of the arrays. Unless the user chose it, they then wait for it, so that
    each library can go on as if the work had been its own.
    """

    def __init__(self, device: Device, views: Sequence[View], stream: Any) -> None:
        self._device, self._chosen = device, stream is not None
        self._views = [view for view in views if view.device is not None]
        self._write_backs: list[Callable[[], object]] = []
        self._allocations: list[int] = []
        self._downloads: list[tuple[Packed, int]] = []
        if self._chosen:
            self.stream = streams.handle_of(stream)
        else:
            self.stream = (self._views[0].stream or 0) if self._views else 0
        # Whoever captures a graph has done the ordering: a wait for outside work would end the capture.
        self._capturing = streams.is_capturing(self.stream)
        if self._capturing and len(self._views) < len(views):
            raise ValueError(
                "cannot copy a host array while a CUDA graph is captured: use tc.to_device first"
            )
        # As in Numba, the default stream of its arrays does not hold up a stream that the user chose.
        ordered = [
            view for view in self._views if not (self._chosen and view.reuse == "idle" and not view.stream)
        ]
        self._others = {view.stream for view in ordered if view.stream is not None} - {self.stream}

    def __enter__(self) -> Visit:
        if not self._capturing:
            for other in self._others:
                streams.order(other, self.stream)
        return self

    def allocate(self, nbytes: int) -> int:
        self._allocations.append(self._device.allocate(max(nbytes, 1), self.stream))
        return self._allocations[-1]

    def pointer(self, view: View, *, read: bool, written: bool, aliased: bool = False) -> int:
        """Where the kernels find an array. A host array is laid out there as `Packed` has it.

        Of one that is `aliased` by another written array, only the elements that changed come back.
        """
        if written and view.write_back:
            self._write_backs.append(view.write_back)
        if view.device is not None:
            return view.pointer
        packed = Packed(view, read=read)
        pointer = self.allocate(packed.array.nbytes)
        if aliased:
            packed.remember()
        if read:
            transfer.upload(packed.array, pointer, self._device, self.stream)
        if written:
            self._downloads.append((packed, pointer))
        return pointer

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if kind is None:
                for packed, pointer in self._downloads:
                    transfer.download(packed.array, pointer, self._device, self.stream)
                    packed.unpack()
        finally:
            for pointer in self._allocations:
                self._device.free(pointer, self.stream)
            if not self._capturing:
                self._hand_back()
        if kind is None:
            for write_back in self._write_backs:
                write_back()

    def _hand_back(self) -> None:
        joined = not self._chosen or bool(self._write_backs)
        if joined:
            for other in self._others:
                streams.order(self.stream, other)
        exposed = [
            view
            for view in self._views
            if view.reuse == "any time"
            or (view.reuse == "stream" and view.stream != self.stream and not joined)
        ]
        if exposed:
            nbytes = sum(stop - start for start, stop in (view.extent for view in exposed))
            streams.keep_alive([view.owner for view in exposed], nbytes, self._device, self.stream)

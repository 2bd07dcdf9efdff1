"""The handle behind each package's stream object."""

from __future__ import annotations

import ctypes
from typing import Protocol, SupportsInt, Union

NO_STREAM = -1  # FERRY_NO_STREAM


class Standard(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class OfTorch(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class OfCuPy(Protocol):
    @property
    def ptr(self) -> int: ...


class OfNumbaOrPyCuda(Protocol):
    @property
    def handle(self) -> object: ...


class OfHipPython(Protocol):
    def as_c_void_p(self) -> ctypes.c_void_p: ...


Stream = Union[int, Standard, OfTorch, OfCuPy, OfNumbaOrPyCuda, OfHipPython]


def handle_of(stream: Stream | None) -> int:
    if stream is None:
        return NO_STREAM
    handle = stream if isinstance(stream, int) else unwrap(stream)
    if isinstance(handle, ctypes.c_void_p):
        return handle.value or 0
    if isinstance(handle, (bool, float)) or not isinstance(handle, SupportsInt):
        raise TypeError(f"expected a CUDA stream, its handle or None, not {type(stream).__name__}")
    if not 0 <= int(handle) < 1 << 63:
        raise ValueError(f"{int(handle)} is not the handle of a CUDA stream")
    return int(handle)


def unwrap(stream: object) -> object:
    described = getattr(stream, "__cuda_stream__", None)
    if described is not None:
        # Some packages have it as an attribute, and not as a method.
        version, handle = described() if callable(described) else described
        if version != 0:
            raise ValueError(f"version {version} of __cuda_stream__ is not supported")
        return handle
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            return getattr(stream, name)
    return stream.as_c_void_p() if hasattr(stream, "as_c_void_p") else None

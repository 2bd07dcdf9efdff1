"""Makes mpi4py take GPU arrays, on any MPI. Import it first:

import ferry
from mpi4py import MPI
"""

from __future__ import annotations

import contextlib
import ctypes
import typing

from . import _current_streams, _datatypes, _heat, _importing, _jax, _loading, _message, _streams

if typing.TYPE_CHECKING:
    from collections.abc import Iterator

    from mpi4py import MPI

__all__ = ["bfloat16", "counter", "enqueue_on", "float16", "follow_stream", "gpu_buffers_work", "message"]
__version__ = (_loading.TREE / "share/ferry/VERSION").read_text().strip()

_library = _loading.load()
_library.ferry_counter.argtypes = [ctypes.c_char_p]
_library.ferry_counter.restype = ctypes.c_longlong
_library.ferry_follow_stream.argtypes = [ctypes.c_void_p]
_library.ferry_follow_stream.restype = ctypes.c_void_p
_library.ferry_enqueue_on.argtypes = [ctypes.c_void_p]
_library.ferry_enqueue_on.restype = ctypes.c_void_p
_current_streams.follow(_library)
_importing.after_import("jax", _jax.wait_on_export)
_heat.silence_doubt()
_importing.after_import("heat", _heat.declare_gpu_support)


def gpu_buffers_work() -> bool:
    """Whether MPI calls take GPU buffers in this process. It may be asked before MPI starts."""
    return bool(_library.MPIX_Query_cuda_support() or _library.MPIX_Query_rocm_support())


def counter(name: str) -> int:
    """One of this process's counters, such as "sent.ipc". ferry.h lists them; others raise KeyError."""
    value = -1 if "\0" in name else int(_library.ferry_counter(name.encode()))
    if value < 0:
        raise KeyError(name)
    return value


def float16() -> MPI.Datatype:
    """The datatype for IEEE binary16. MPI must be running. Do not free it."""
    return _datatypes.from_function(_library, "ferry_float16")


def bfloat16() -> MPI.Datatype:
    """The datatype for bfloat16. MPI must be running. Do not free it."""
    return _datatypes.from_function(_library, "ferry_bfloat16")


def message(array: object) -> list[typing.Any]:
    """mpi4py's `[buffer, datatype]` for an array, or a strided view such as `a[1:-1, 0]`, without a copy.

    It takes NumPy, CuPy, PyTorch and Numba arrays, and knows float16 and bfloat16. The elements go in C
    order. MPI must be running. The result keeps the array alive, and may be used again.
    """
    return _message.describe(array)


@contextlib.contextmanager
def follow_stream(stream: _streams.Stream | None) -> Iterator[None]:
    """In the block, this thread's MPI calls see GPU buffers after the work that `stream` holds at each call.

    It is a stream of CuPy, PyTorch, Numba or PyCUDA, an object with `__cuda_stream__`, or a handle, of
    which 0 is the default stream. With None, calls wait for nothing. It takes the place of CuPy's and
    PyTorch's current streams, which calls follow otherwise.
    """
    before = _library.ferry_follow_stream(_streams.handle_of(stream))
    try:
        yield
    finally:
        _library.ferry_follow_stream(before)


@contextlib.contextmanager
def enqueue_on(stream: _streams.Stream | None) -> Iterator[None]:
    """In the block, this thread's MPI calls move their GPU data on `stream`, and do not wait for the GPU.

    It is any stream that `follow_stream` takes, and may be capturing a graph. It must exist until the calls'
    requests are complete. With None, calls are ordinary ones.
    """
    before = _library.ferry_enqueue_on(_streams.handle_of(stream))
    try:
        yield
    finally:
        _library.ferry_enqueue_on(before)

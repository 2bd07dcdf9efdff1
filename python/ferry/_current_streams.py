"""Tells the library CuPy's and PyTorch's current streams. See src/mpi/current_streams.hpp.

The library asks as a call that may have a GPU buffer begins, and only once the program has initialised CUDA.
A package counts once its CUDA part is in `sys.modules`, so that none is imported here, not even a lazy one.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
from typing import Any

from ._streams import NO_STREAM

Finder = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_ssize_t))


def of_cupy() -> int:
    cuda = sys.modules.get("cupy.cuda")
    if cuda is None:
        return NO_STREAM
    try:
        return int(cuda.get_current_stream().ptr)
    except (AttributeError, RuntimeError):  # it is still being imported, or its CUDA runtime does not work
        return NO_STREAM


def of_torch() -> int:
    cuda: Any = sys.modules.get("torch.cuda")
    if not hasattr(cuda, "is_initialized") or not cuda.is_initialized():
        return NO_STREAM
    # It makes no Stream object, which takes microseconds.
    quickly = getattr(sys.modules.get("torch._C"), "_cuda_getCurrentRawStream", None)
    return int(quickly(cuda.current_device()) if quickly else cuda.current_stream().cuda_stream)


def find(streams: Any) -> None:
    """ctypes prints any exception, and the library fails the call if a stream is left unwritten."""
    streams[0], streams[1] = of_cupy(), of_torch()


finder = Finder(find)


def follow(library: ctypes.CDLL) -> None:
    """From now until the interpreter begins to exit."""
    if not hasattr(ctypes, "pythonapi"):  # both packages need CPython
        return
    set_finder = library.ferry_private_set_stream_finder
    set_finder.restype = None
    set_finder(finder, ctypes.pythonapi.PyGILState_GetThisThreadState)
    atexit.register(set_finder, None, None)

"""Wraps a C datatype handle for mpi4py."""

from __future__ import annotations

import ctypes
import typing

if typing.TYPE_CHECKING:
    from mpi4py import MPI


def from_function(library: ctypes.CDLL, name: str) -> MPI.Datatype:
    """The datatype that a C function without arguments returns. The result does not own the handle."""
    from mpi4py import MPI  # importing it starts MPI, which is the program's to decide

    # mpi4py 3 has no Datatype.fromhandle, and this way works in every version.
    handle = ctypes.c_uint32 if MPI._sizeof(MPI.Datatype) == 4 else ctypes.c_uint64
    datatype = MPI.Datatype()
    handle.from_address(MPI._addressof(datatype)).value = ctypes.CFUNCTYPE(handle)((name, library))()
    if datatype == MPI.DATATYPE_NULL:
        raise RuntimeError("Ferry's datatypes exist only while MPI is running")
    return datatype

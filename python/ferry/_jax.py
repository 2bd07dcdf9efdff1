"""Makes a JAX array ready before mpi4py takes it.

mpi4py exports arrays with `__dlpack__(stream=-1)`, which means "do not synchronise". JAX computes on a
stream of its own that no caller can name, and some versions take the -1 for a handle and fail. Without a
stream, JAX waits for the array, which serves whoever asked for less.

JAX also answers a request for a versioned capsule with an unversioned one, which mpi4py rejects. A
TypeError makes mpi4py ask again, for the kind that JAX has.
"""

from __future__ import annotations

import functools
import sys
from typing import Any


def wait_on_export() -> None:
    array: Any = getattr(sys.modules.get("jax._src.array"), "ArrayImpl", None)
    export = getattr(array, "__dlpack__", None)
    if export is None:
        return

    @functools.wraps(export)
    def export_when_ready(self: object, *, stream: object = None, **options: object) -> object:
        if stream != -1:
            return export(self, stream=stream, **options)
        capsule = export(self, stream=None, **options)
        if options.get("max_version") and "dltensor_versioned" not in repr(capsule):
            raise TypeError("this JAX exports only unversioned DLPack capsules")
        return capsule

    array.__dlpack__ = export_when_ready

"""Makes a JAX array ready before mpi4py takes it.

mpi4py exports arrays with `__dlpack__(stream=-1)`, which means "do not synchronise". JAX computes on a
stream of its own that no caller can name, and some versions take the -1 for a handle and fail. Without a
stream, JAX waits for the array, which serves whoever asked for less.

JAX also answers a request for a versioned capsule with an unversioned one, which mpi4py rejects. A
TypeError makes mpi4py ask again, for the kind that JAX has.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def adapt() -> None:
    """Now if JAX has been imported, and else when it is."""
    if "jax" in sys.modules:
        wait_on_export()
    else:
        sys.meta_path.insert(0, Watcher())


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


class Watcher:
    """Leaves finding and loading JAX to the other finders, and adds a step at the end."""

    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "jax" or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        loader: Any = spec.loader if spec else None
        if hasattr(loader, "exec_module"):
            loader.exec_module = functools.partial(execute_and_adapt, loader.exec_module)
        return spec


def execute_and_adapt(execute: Any, module: ModuleType) -> None:
    execute(module)
    if module.__name__ == "jax":  # a loader may serve other modules too
        wait_on_export()

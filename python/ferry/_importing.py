"""Runs a step once a package has been imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, step: Callable[[], None]) -> None:
    """Now if that has happened."""
    if name in sys.modules:
        step()
    else:
        sys.meta_path.insert(0, Watcher(name, step))


class Watcher:
    """Leaves finding and loading to the other finders, and adds the step at the end."""

    def __init__(self, name: str, step: Callable[[], None]) -> None:
        self.name, self.step, self.searching = name, step, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        loader: Any = spec.loader if spec else None
        if hasattr(loader, "exec_module"):
            execute = loader.exec_module

            def execute_and_step(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    self.step()

            loader.exec_module = execute_and_step
        return spec

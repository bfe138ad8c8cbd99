"""Registering with another library once both are imported, in either order."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls `register(module)` once that module has been imported."""

    def __init__(self, name: str, register: Callable[[Any], None]) -> None:
        self._name, self._register = name, register

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        others = [
            f for f in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(f, "find_spec")
        ]
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec is not None and (loader := spec.loader) is not None:
            execute = loader.exec_module

            def execute_and_register(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    self._register(module)

            loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def after_import(name: str, register: Callable[[Any], None]) -> None:
    """Call `register` with a module: now if it has been imported, or else when it is."""
    if sys.modules.get(name) is None:
        sys.meta_path.insert(0, _AfterImport(name, register))
    else:
        register(importlib.import_module(name))  # which waits if another thread is importing it

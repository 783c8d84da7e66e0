"""The type of the `ladder` module, through which Python reports each submodule that it imports."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from common._moved import MOVED
from ladder import catalog


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, ModuleType):
            catalog.adopt(value)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> ModuleType:
        if f"ladder.{name}" not in MOVED:
            raise AttributeError(f"module 'ladder' has no attribute {name!r}")
        return importlib.import_module(f"ladder.{name}")


sys.modules["ladder"].__class__ = _Package

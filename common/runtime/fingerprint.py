"""The cache key of a build. It is the same in every checkout and under every Python."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from common.device.dsl import HOST_ONLY
from common.paths import ROOT
from common.runtime.launch import Kernel
from common.runtime.targets import Target
from common.runtime.toolchain import PINNED

_COMPILER = "common.runtime.compiler"


class _NotInPackageError(Exception):
    """The package's source does not say what this part of a kernel does."""


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes().replace(b"\r\n", b"\n")
    except FileNotFoundError:
        return b""


_FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in ("common", "ladder")
    for file in (ROOT / package).rglob("*.py")
    if not file.name.startswith("test_") and ".ipynb_checkpoints" not in file.parts
}
_SOURCES = {module: _read(file) for module, file in _FILES.items()}
"""Each module's text when this process started."""


def _digest(modules: Iterable[str]) -> str:
    parts = (module.encode() + _SOURCES[module] for module in sorted(modules))
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


SOURCE_DIGEST = _digest(_SOURCES)


def fingerprint(kernel: Kernel, target: Target) -> str | None:
    """The key, or None for a kernel that must skip the disk cache.

    That is one with a role from outside the package, such as a notebook cell, and one whose
    source has been edited under a running process, which may hold either version.
    """
    modules: set[str] = set()
    try:
        _add_with_imports(_COMPILER, modules)
        description = _describe((kernel, target, PINNED), modules)
    except (_NotInPackageError, SyntaxError):
        return None
    if any(_read(_FILES[module]) != _SOURCES[module] for module in modules):
        return None
    return hashlib.sha256((_digest(modules) + description).encode()).hexdigest()[:32]


def _describe(value: Any, modules: set[str]) -> str:
    """Text that tells `value` from any other, given the source of `modules`, which it adds to."""
    if value is None or isinstance(value, bool | int | float | str | enum.Enum):
        return repr(value)
    if isinstance(value, Mapping):
        return _describe(tuple(value.items()), modules)
    if isinstance(value, tuple | list):
        return "(" + ", ".join(_describe(item, modules) for item in value) + ")"
    if inspect.isfunction(value) or inspect.isclass(value):
        file = getattr(sys.modules.get(value.__module__), "__file__", None) or ""
        in_package = Path(file).resolve() == _FILES.get(value.__module__)
        if in_package and "<" not in value.__qualname__:  # A closure or lambda has no one name.
            _add_with_imports(value.__module__, modules)
            return f"{value.__module__}.{value.__qualname__}"
    elif dataclasses.is_dataclass(value):
        compiled = (field for field in dataclasses.fields(value) if field.metadata != HOST_ONLY)
        fields = {field.name: getattr(value, field.name) for field in compiled}
        return _describe(type(value), modules) + _describe(fields, modules)
    raise _NotInPackageError


def _add_with_imports(module: str, modules: set[str]) -> None:
    if module not in modules:
        modules.add(module)
        for imported in _imports(module):
            _add_with_imports(imported, modules)


@functools.cache
def _imports(module: str) -> set[str]:
    """The modules of this package that `module` names in an import."""
    package = module if _FILES[module].stem == "__init__" else module.rpartition(".")[0]
    names = set()
    for node in ast.walk(ast.parse(_SOURCES[module])):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{base}.{alias.name}" for alias in node.names)
            names |= {member if member in _FILES else base for member in members}
    return names & _FILES.keys()

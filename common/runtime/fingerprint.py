"""The cache key of a build. It is the same in every checkout and under every Python."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common.paths import ROOT
from common.runtime.launch import Kernel
from common.runtime.targets import Target
from common.runtime.toolchain import PINNED


class _NotInPackageError(Exception):
    """The package's source does not say what this part of a kernel does."""


def _source_files() -> list[Path]:
    files = (file for package in ("common", "ladder") for file in (ROOT / package).rglob("*.py"))
    return sorted(
        file
        for file in files
        if not file.name.startswith("test_") and ".ipynb_checkpoints" not in file.parts
    )


def _source_digest() -> str:
    digest = hashlib.sha256()
    for file in _source_files():
        digest.update(file.relative_to(ROOT).as_posix().encode())
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


SOURCE_DIGEST = _source_digest()


def fingerprint(kernel: Kernel, target: Target) -> str | None:
    """The key, or None for a kernel that must skip the disk cache.

    That is one with a role from outside the package, such as a notebook cell, and any kernel
    once the source has been edited under a running process, which may hold either version.
    """
    if _source_digest() != SOURCE_DIGEST:
        return None
    try:
        description = _describe((kernel, target, PINNED), set(_source_files()))
    except _NotInPackageError:
        return None
    return hashlib.sha256((SOURCE_DIGEST + description).encode()).hexdigest()[:32]


def _describe(value: Any, files: set[Path]) -> str:
    if value is None or isinstance(value, bool | int | float | str | enum.Enum):
        return repr(value)
    if isinstance(value, Mapping):
        return _describe(tuple(value.items()), files)
    if isinstance(value, tuple | list):
        return "(" + ", ".join(_describe(item, files) for item in value) + ")"
    if inspect.isfunction(value) or inspect.isclass(value):
        module = sys.modules.get(value.__module__)
        in_package = Path(getattr(module, "__file__", None) or "").resolve() in files
        if in_package and "<" not in value.__qualname__:  # A closure or lambda has no one name.
            return f"{value.__module__}.{value.__qualname__}"
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _describe(type(value), files) + _describe(fields, files)
    raise _NotInPackageError

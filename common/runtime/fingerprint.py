"""The cache key of a build. It is the same in every checkout and under every Python."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common.device.dsl import HOST_ONLY
from common.runtime import reach
from common.runtime.launch import Kernel
from common.runtime.reach import FILES, SOURCES, Reach
from common.runtime.targets import Target
from common.runtime.toolchain import PINNED


@functools.cache
def source_digest(package: str = "") -> str:
    """A hash of the source of one package or module, or by default of all."""
    modules = sorted(module for module in SOURCES if module.startswith(package))
    return hashlib.sha256(b"\0".join(name.encode() + SOURCES[name] for name in modules)).hexdigest()


SOURCE_DIGEST = source_digest()


class _NotInPackageError(Exception):
    """The package's source does not say what this part of a kernel does."""


def fingerprint(kernel: Kernel, target: Target, lines: bool = True) -> str | None:
    """The key, or None for a kernel that must skip the disk cache.

    That is one with a role from outside the package, such as a notebook cell, and one whose
    source has been edited under a running process, which may hold either version.

    The key covers the code that the kernel can reach. With `lines` it also covers where that code
    stands, since the PTX cites lines of source.
    """
    code = Reach()
    try:
        code.add("common.runtime.compiler", "compile_to_ptx")
        description = _describe((_compiled_fields(kernel), target.name, PINNED), code)
    except (_NotInPackageError, SyntaxError):
        return None
    if any(reach.read(FILES[module]) != SOURCES[module] for module in code.statements):
        return None
    return hashlib.sha256((code.text(lines) + description).encode()).hexdigest()[:40]


def _compiled_fields(value: Any) -> dict[str, Any]:
    compiled = (field for field in dataclasses.fields(value) if field.metadata != HOST_ONLY)
    return {field.name: getattr(value, field.name) for field in compiled}


def _describe(value: Any, code: Reach) -> str:
    """Text that tells `value` from any other, given the `code`, which it adds to."""
    if value is None or isinstance(value, bool | int | float | str | enum.Enum):
        return repr(value)
    if isinstance(value, Mapping):
        return _describe(tuple(value.items()), code)
    if isinstance(value, tuple | list):
        return "(" + ", ".join(_describe(item, code) for item in value) + ")"
    if inspect.isfunction(value) or inspect.isclass(value):
        file = getattr(sys.modules.get(value.__module__), "__file__", None) or ""
        in_package = Path(file).resolve() == FILES.get(value.__module__)
        if in_package and "<" not in value.__qualname__:  # A closure or lambda has no one name.
            code.add(value.__module__, *value.__qualname__.split("."))
            return f"{value.__module__}.{value.__qualname__}"
    elif dataclasses.is_dataclass(value):
        return _describe(type(value), code) + _describe(_compiled_fields(value), code)
    raise _NotInPackageError

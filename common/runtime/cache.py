"""Builds on disk. Processes may share the folder, and losing it only costs time."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import weakref
import zipfile
from pathlib import Path

from common import files
from common.runtime import bindings
from common.runtime.fingerprint import fingerprint
from common.runtime.launch import Kernel
from common.runtime.refusals import explained
from common.runtime.targets import Target
from common.runtime.toolchain import Build, assemble, require

_built: weakref.WeakKeyDictionary[Kernel, dict[Target, tuple[bindings.Bindings, Build]]]
_built = weakref.WeakKeyDictionary()


def cache_folder() -> Path:
    if chosen := os.environ.get("LADDER_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nvfp4-ladder"


def entry_of(kernel: Kernel, target: Target) -> Path | None:
    """The file that holds the build, or will. None for a kernel that must skip the disk."""
    key = None if kernel.ptx else fingerprint(kernel, target)
    return cache_folder() / f"{kernel.name}-{target.name}-{key}.zip" if key else None


def build(kernel: Kernel, target: Target) -> Build:
    """The kernel's PTX, cubin and SASS for a target.

    It is loaded or compiled once, and again if the reader redefines something that it uses.
    """
    builds, code = _built.setdefault(kernel, {}), (kernel.body, kernel.constants)
    if target not in builds or (builds[target][0] and builds[target][0] != bindings.of(code)):
        fresh = load(kernel, target)
        builds[target] = bindings.of(code), fresh
    if builds[target][0]:
        bindings.warn_of_redefined(code)
    return builds[target][1]


def ptx_of(kernel: Kernel, target: Target) -> str:
    """The kernel's PTX. Text that was given is not assembled, so the emulator needs no tools."""
    return kernel.ptx if isinstance(kernel.ptx, str) else build(kernel, target).ptx


def load(kernel: Kernel, target: Target) -> Build:
    """The build on disk, or else a fresh one. Only compiling imports the DSL."""
    if not (entry := entry_of(kernel, target)):
        return _compile(kernel, target)
    if cached := _read(entry):
        return cached
    fresh = _compile(kernel, target)
    _write(entry, fresh)
    return fresh


def _compile(kernel: Kernel, target: Target) -> Build:
    if kernel.ptx is not None:
        return assemble(kernel.ptx if isinstance(kernel.ptx, str) else kernel.ptx(target), target)
    require("nvidia-cutlass-dsl")
    from common.runtime.compiler import compile_to_ptx

    try:
        ptx = compile_to_ptx(kernel, target)
    except Exception as error:
        raise explained(error, kernel) from None
    return assemble(ptx, target)


def _read(entry: Path) -> Build | None:
    try:
        with zipfile.ZipFile(entry) as archive:
            if archive.comment != entry.name.encode():
                return None
            ptx, cubin, sass, report = map(archive.read, ("ptx", "cubin", "sass", "report"))
        return Build(ptx.decode(), cubin, sass.decode(), report.decode())
    except Exception:  # Zip's checksums catch damage, but it surfaces as a dozen types of error.
        return None


def _write(entry: Path, fresh: Build) -> None:
    with (
        contextlib.suppress(OSError),
        files.replacing(entry) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.comment = entry.name.encode()
        for name, content in dataclasses.asdict(fresh).items():
            archive.writestr(name, content)

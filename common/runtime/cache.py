"""Builds on disk. Processes may share the folder, and losing it only costs time."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import uuid
import zipfile
from pathlib import Path

from common.runtime.fingerprint import fingerprint
from common.runtime.launch import Kernel
from common.runtime.targets import Target
from common.runtime.toolchain import Build, assemble, require


def cache_folder() -> Path:
    if chosen := os.environ.get("LADDER_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nvfp4-ladder"


def build(kernel: Kernel, target: Target) -> Build:
    """The kernel from the cache, or else compiled. Only compiling imports the DSL."""
    key = fingerprint(kernel, target)
    if key is None:
        return _compile(kernel, target)
    entry = cache_folder() / f"{kernel.name}-{target.name}-{key}.zip"
    if cached := _read(entry):
        return cached
    fresh = _compile(kernel, target)
    _write(entry, fresh)
    return fresh


def _compile(kernel: Kernel, target: Target) -> Build:
    require("nvidia-cutlass-dsl")
    from common.runtime.compiler import compile_to_ptx

    return assemble(compile_to_ptx(kernel, target), target)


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
    # A rename is atomic, so another process sees the whole entry or none of it.
    draft = entry.with_suffix(f".{uuid.uuid4().hex}.tmp")
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.comment = entry.name.encode()
                for name, content in dataclasses.asdict(fresh).items():
                    archive.writestr(name, content)
            draft.replace(entry)
        finally:
            draft.unlink(missing_ok=True)

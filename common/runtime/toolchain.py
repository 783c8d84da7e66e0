"""NVIDIA's tools, as PyPI ships them: their pinned versions, the assembler and the disassembler."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from common.messages import Listing
from common.runtime.targets import Target

# A cache key must not need the tools, so it names these versions and a build checks them.
PINNED = {"nvidia-cutlass-dsl": "4.9.0", "nvidia-cuda-nvcc": "13.5.37"}


class BuildError(RuntimeError):
    """A kernel could not be compiled or assembled."""


@dataclass(frozen=True, eq=False)
class Build:
    """One kernel's PTX, and what ptxas made of exactly that text."""

    ptx: str
    cubin: bytes
    sass: str
    report: str
    """What `ptxas -v` printed."""

    def __post_init__(self) -> None:
        for text in ("ptx", "sass", "report"):
            object.__setattr__(self, text, Listing(getattr(self, text)))

    @cached_property
    def entry(self) -> str:
        return self._reported(r"Compiling entry function '(\w+)'")

    @property
    def registers(self) -> int:
        return int(self._reported(r"Used (\d+) registers"))

    @property
    def spill_bytes(self) -> int:
        return int(self._reported(r"(\d+) bytes spill stores"))

    def _reported(self, pattern: str) -> str:
        match = re.search(pattern, self.report)
        if not match:
            raise BuildError(f"the PTX holds no kernel. ptxas said: {self.report}")
        return match[1]


def require(package: str) -> importlib.metadata.Distribution:
    """The installed package, at its pinned version if it has one."""
    pinned = PINNED.get(package)
    advice = f"Run `pip install {package}{f'=={pinned}' if pinned else ''}`"
    if platform.system() == "Darwin":
        advice = "NVIDIA has no build of it for macOS, so use Linux or Colab"
    try:
        installed = importlib.metadata.distribution(package)
    except importlib.metadata.PackageNotFoundError:
        raise BuildError(
            f"this kernel is not in the build cache, and building it needs {package}. {advice}, or "
            "set LADDER_CACHE to a cache that `ladder build --notebooks` made from the same source"
        ) from None
    if pinned and installed.version != pinned:
        raise BuildError(f"{package} is at {installed.version}, and not at {pinned}. {advice}")
    return installed


def assemble(ptx: str, target: Target) -> Build:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        arguments = ["-v", "-lineinfo", f"-arch={target.name}", source.name, "-o", cubin.name]
        report = _run("nvidia-cuda-nvcc", "ptxas", arguments, folder).stderr
        sass = _run("nvidia-cuda-nvdisasm", "nvdisasm", ["-c", cubin.name], folder).stdout
        return Build(ptx, cubin.read_bytes(), sass, report)


def _tool_path(package: str, tool: str) -> str:
    names = (tool, f"{tool}.exe")
    return next(str(file.locate()) for file in require(package).files or () if file.name in names)


def _run(
    package: str, tool: str, arguments: list[str], folder: str
) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [_tool_path(package, tool), *arguments], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise BuildError(f"{tool} refused the kernel:\n{done.stderr.strip()}")
    return done

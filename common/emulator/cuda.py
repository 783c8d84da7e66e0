"""Run anyone's CUDA C++ kernel in the emulator."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from common.emulator.counters import Counters
from common.emulator.launch import Shape, emulate, with_typed_numbers
from common.emulator.program import load
from common.runtime import targets
from common.runtime.toolchain import BuildError, require

_SOURCE_NUMBERS = itertools.count(1)


def emulate_cuda(
    source: str | os.PathLike[str],
    *,
    grid: Shape,
    block: Shape,
    args: Sequence[Any] = (),
    kernel: str | None = None,
    target: str = "sm_90a",
    flags: Sequence[str] = (),
    **options: Any,
) -> Counters:
    """Compile CUDA C++ with nvcc, and run one of its kernels on the CPU. Host code is not run.

    Args:
        source: the path of a `.cu` file, or the code itself.
        args: as for `emulate`. A Python number takes the type of its parameter.
        kernel: if there are several, its name as C++ spells it: "sgemm", or "sgemm<64, 8>".
        target: the architecture to compile for.
        flags: more options for nvcc, such as "-DTILE=64" or "-Iinclude".
        options: those of `emulate`, such as `shared_bytes`, `cluster`, `strict` and `waive`.

    Raises:
        BuildError: with nvcc's own message.
    """
    ptx = compile_cuda(source, targets.architecture(target), flags)
    entry = _entry_named(ptx, kernel)
    args = with_typed_numbers(load(ptx, entry), args)
    return emulate(ptx, kernel=entry, grid=grid, block=block, args=args, **options)


def is_code(source: str | os.PathLike[str]) -> bool:
    """Whether it is C++ itself, and not the path of a file."""
    return isinstance(source, str) and bool(re.search(r"[{;\n]", source))


def compile_cuda(source: str | os.PathLike[str], target: str, flags: Sequence[str] = ()) -> str:
    """PTX in which every instruction knows its line of C++."""
    if isinstance(flags, str):
        raise TypeError(f"flags must be a list, such as {flags.split()}")
    if isinstance(source, str) and is_code(source):
        # A header of the user's may have changed since the last call.
        compile_text = _compile_text.__wrapped__ if '#include "' in source else _compile_text
        return compile_text(source, target, (*flags,))
    path = Path(source).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}. Pass a .cu file's path, or its code")
    linecache.checkcache()  # It may have been edited since a fault last quoted it.
    return _nvcc(path, target, flags)


@functools.lru_cache(maxsize=16)
def _compile_text(text: str, target: str, flags: tuple[str, ...]) -> str:
    name = f"source{next(_SOURCE_NUMBERS)}.cu"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_text(text, encoding="utf-8")
        try:
            ptx = _nvcc(path, target, ["-I.", *flags])
        except BuildError as error:
            raise BuildError(str(error).replace(str(path), name)) from None
    return re.sub(rf'"[^"\n]*{re.escape(name)}"', f'"{name}"', ptx)


def _nvcc(path: Path, target: str, flags: Sequence[str]) -> str:
    files = require("nvidia-cuda-nvcc").files or ()
    nvcc = next(str(file.locate()) for file in files if file.name in ("nvcc", "nvcc.exe"))
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "kernel.ptx")
        options = ["-x", "cu", "-ptx", "-lineinfo", f"-arch={target}", *flags, "-o", str(out)]
        done = subprocess.run([nvcc, *options, path], capture_output=True, errors="replace")
        if done.returncode:
            raise BuildError(f"nvcc refused the source:\n{(done.stderr + done.stdout).strip()}")
        return out.read_text(encoding="utf-8")


def _entry_named(ptx: str, kernel: str | None) -> str:
    entries = re.findall(r"\.entry\s+([\w$]+)", ptx)
    if not entries:
        raise ValueError("the source has no kernel. A template needs a launch or an instantiation")
    if kernel is None and len(entries) == 1:
        return str(entries[0])
    if kernel in entries:
        return str(kernel)
    # nvcc needs a host compiler, which brings c++filt.
    names = subprocess.check_output(["c++filt", "--no-params", *entries], text=True).splitlines()
    pattern = rf"(.*::)?{re.escape((kernel or '').replace(' ', ''))}(<.*>)?"
    found = [
        entry
        for entry, name in zip(entries, names, strict=True)
        if re.fullmatch(pattern, name.replace(" ", ""))
    ]
    if len(found) != 1:
        choices = names if len({*names}) == len(names) else entries
        raise ValueError(f"choose one kernel with kernel=, from {choices}")
    return str(found[0])

"""Write a step to a file, if that file is the step and replaces nothing of the reader's."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from common import files
from common.runtime import cache
from common.runtime.toolchain import require
from ladder.exporting.exportable import Exportable
from ladder.exporting.program import ExportError

_SEAL = "# An export may replace this file until it is edited, which this checksum shows: {}\n"


class Export(NamedTuple):
    text: str
    module: Any


def export(step: Exportable, path: str | Path, force: bool = False) -> Path:
    """With `force` it replaces any file, and otherwise only an export that nobody has changed."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as {path / 'kernel.py'}")
    _refuse_to_replace(path, force)
    with exported(step, path.name) as (text, _):
        _refuse_to_replace(path, force)  # Compiling takes long enough for someone to save an edit.
        files.write_text(path.resolve(), text + _seal(text))
    return path


@contextlib.contextmanager
def exported(step: Exportable, file_name: str = "kernel.py") -> Iterator[Export]:
    """The file's code and its module, once it has been compiled and compared with the step."""
    require("nvidia-cutlass-dsl")
    from ladder.exporting import equivalence, writing  # They import the DSL.

    for kernel in step.kernels.values():
        cache.ptx_of(kernel, step.targets[0])  # A step's own errors come with its own lines.
    # The DSL treats a variable by where it is assigned, so inlining can change a rare kernel.
    for inlines in (True, False):
        writer = writing.Writer(step)
        with contextlib.ExitStack() as stack:
            try:
                text = writer.text(file_name, inlines)
                module = stack.enter_context(equivalence.imported(text))
                equivalence.check(step, module, writer.kernels)
            except Exception as error:
                failure = error
            else:
                yield Export(text, module)
                return
    if isinstance(failure, ExportError):
        raise failure
    raise ExportError(
        f"{step.name} gives no file that runs, so none was written. "
        f"{type(failure).__name__}: {failure}"
    ) from failure


def _seal(text: str) -> str:
    return _SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def _refuse_to_replace(path: Path, force: bool) -> None:
    if force or not path.exists():
        return
    text = path.read_text(encoding="utf-8", errors="replace")
    code = re.sub(r"[^\n]*\n\Z", "", text)
    if (
        text != code + _seal(code)
        or not path.stat().st_mode & 0o200
        or not os.access(path, os.W_OK)
    ):
        raise FileExistsError(
            f"{path} is read-only or may hold your edits. Choose another name, or replace it with "
            "force=True or --force"
        )

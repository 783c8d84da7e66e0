"""Lines of source for messages, and which of them are the reader's own."""

from __future__ import annotations

import dataclasses
import inspect
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from common.paths import ROOT

_MADE_BY_THE_DSL = re.compile(r"\w+_(region|block|body)_\d+")
"""The DSL turns each run-time loop and branch into functions, with names like `loop_body_0`."""


class Place(NamedTuple):
    """A line of a file or of a notebook's cell. A relative path starts at the package's root."""

    file: str
    line: int

    @staticmethod
    def of(function: FunctionType) -> Place:
        """The line of the `def`, past any decorators."""
        code = function.__code__
        lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
        start = next((i for i, text in enumerate(lines) if re.search(r"\b(def|lambda)\b", text)), 0)
        return Place(code.co_filename, code.co_firstlineno + start)

    @property
    def lines_of_file(self) -> list[str]:
        return linecache.getlines(str(ROOT / self.file)) or linecache.getlines(self.file)

    @property
    def source(self) -> str:
        return "".join(self.lines_of_file[self.line - 1 : self.line]).strip()

    @property
    def name_of_file(self) -> str:
        if (shell := running_shell()) and (cell := shell.compile.format_code_name(self.file)):
            return " ".join(cell)
        path = ROOT / self.file
        in_checkout = path.is_relative_to(ROOT) and path.is_file()
        return path.relative_to(ROOT).as_posix() if in_checkout else self.file

    @property
    def name(self) -> str:
        """Such as `ladder/step00/kernel.py:67`, or `Cell In[5], line 3`."""
        file = self.name_of_file
        return f"{file}, line {self.line}" if file.startswith("Cell ") else f"{file}:{self.line}"

    @property
    def is_ours(self) -> bool:
        return any((ROOT / self.file).is_relative_to(ROOT / part) for part in ("common", "ladder"))

    @property
    def is_readers(self) -> bool:
        """Whether it is neither this package's, nor Python's, nor another library's."""
        path = Path(self.file)
        installed = {"site-packages", "dist-packages"} & {*path.parts}
        library = installed or path.is_relative_to(sysconfig.get_path("stdlib"))
        return not library and not self.is_ours and bool(self.lines_of_file)

    def __str__(self) -> str:
        return f"    {self.name}: {self.source}"


def running_shell() -> Any:
    """IPython's shell, in a notebook or at its prompt, and otherwise None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def passed_through(error: BaseException) -> list[Place]:
    """The reader's lines and ours on the way to `error`, the outermost first."""
    places: list[Place] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        place = Place(frame.f_code.co_filename, line or frame.f_code.co_firstlineno)
        if place.is_ours or place.is_readers:
            if places and _MADE_BY_THE_DSL.fullmatch(frame.f_code.co_name):
                places.pop()  # It was only the head of the loop or branch.
            places.append(place)
    return places


def readers_functions(value: Any) -> Iterator[FunctionType]:
    """Those that the reader wrote in a role, or in a dataclass or tuple of roles."""
    if inspect.isfunction(value):
        if Place.of(function := inspect.unwrap(value)).is_readers:
            yield function
        return
    parts = [*value] if isinstance(value, tuple) else []
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts += [getattr(value, field.name) for field in dataclasses.fields(value)]
    for part in (*parts, *filter(inspect.isfunction, vars(type(value)).values())):
        yield from readers_functions(part)


def calls_leading_to(place: Place, caller: FunctionType) -> list[Place]:
    """The lines of `caller` that call the function in which `place` stands."""
    above = re.findall(r"^\s*def (\w+)", "".join(place.lines_of_file[: place.line]), re.MULTILINE)
    lines, first = inspect.getsourcelines(caller)
    return [
        Place(caller.__code__.co_filename, number)
        for number, text in enumerate(lines, first)
        if above and re.search(rf"(?<!def )\b{above[-1]}\(", text)
    ]

"""From PTX's `.file` and `.loc` directives to lines of the source that its author wrote."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from pathlib import Path

from common.paths import ROOT

Line = tuple[str | None, int]

_FILE = re.compile(r'\.file\s+(\d+)\s+"((?:[^"\\]|\\.)*)"')
_LOC = re.compile(r"\.loc\s+(\d+)\s+(\d+)(?:\s+(\d+))?(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_LIBRARY = re.compile(r"-packages/|^/usr/|/triton/language/|/targets/.*/include/")


class Locations:
    def __init__(self, directives: Iterable[str]) -> None:
        matches = filter(None, map(_FILE.match, directives))
        self._files = {match[1]: _readable(match[2]) for match in matches}
        self._callers: dict[tuple[str, ...], tuple[Line, ...]] = {}
        self.line: Line = (None, 0)
        self.caller: Line | None = None
        """The kernel's own line, if `line` is in a function that has been inlined there."""

    def note(self, directive: str) -> None:
        if not (match := _LOC.match(directive)):
            return
        here, caller = match.groups()[:3], match.groups()[3:]
        lines: tuple[Line, ...] = (self._line(here),)
        if caller[0]:
            lines += self._callers.get(caller) or (self._line(caller),)
        self._callers[here] = lines
        if known := [(file, line) for file, line in lines if line]:
            # An intrinsic's line is in a library's header, which would tell a reader nothing.
            own = [(file, line) for file, line in known if not _LIBRARY.search(file or "")] or known
            self.line, self.caller = own[0], own[-1] if own[-1] != own[0] else None

    def _line(self, place: tuple[str, ...]) -> Line:
        return self._files.get(place[0]), int(place[1])


def _readable(escaped: str) -> str:
    """Compilers write each byte outside ASCII as an octal escape."""
    path = Path(codecs.escape_decode(escaped.encode())[0].decode(errors="replace"))
    if _LIBRARY.search(path.as_posix()) and not path.is_relative_to(ROOT / "ladder"):
        return path.as_posix()
    base = next((base for base in (ROOT, Path.cwd()) if path.is_relative_to(base)), None)
    return (path.relative_to(base) if base else path).as_posix()

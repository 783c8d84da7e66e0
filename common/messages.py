"""Messages in a notebook: wrapped at words, and with the reader's lines in place of our stack."""

from __future__ import annotations

import difflib
import html
import textwrap
import traceback
from typing import Any

from common.places import passed_through

_WIDTH = 96
_MOST_PLACES = 3


class Listing(str):
    """Text, such as PTX, that a notebook shows line by line in a box that scrolls."""

    __slots__ = ()

    def __getitem__(self, part: Any) -> Listing:
        return Listing(super().__getitem__(part))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        style = "max-height: 30em; overflow: auto; white-space: pre; margin: 0"
        return f'<pre style="{style}">{html.escape(self)}</pre>'


def wrapped(text: str) -> str:
    """Lines of source, which are indented by four, stay whole."""
    return "\n".join(
        line
        if line.startswith("    ") or "\x1b" in line
        else textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_long_words=False)
        for line in text.splitlines()
    )


def without_traceback(error: BaseException) -> list[str]:
    """For `_render_traceback_`, when the error is about a kernel and our stack is noise."""
    return [wrapped(in_brief(error))]


def in_brief(error: BaseException) -> str:
    """The error, and the reader's lines that led to it."""
    headline = type(error).__name__ + (f": {error}" if str(error) else "")
    lines = [headline, *getattr(error, "__notes__", ())]
    places = passed_through(error)
    shown = [place for place in reversed(places) if place.is_readers][:_MOST_PLACES]
    said = "\n".join(lines)
    if shown := [place for place in shown if str(place) not in said]:
        lines += ["  It was reached from:" if "\n    " in said else "  In your code:"]
        lines += map(str, shown)
    # An error that we did not raise on purpose says little without its line.
    ours = places and places[-1].is_ours and not places[-1].source.startswith("raise")
    if ours and isinstance(error, Exception) and len(said.splitlines()) == 1:
        lines += ["  It was raised here:", str(places[-1])]
    return "\n".join(lines)


def spelling_hint(error: BaseException) -> str:
    """For a misspelt name or attribute, the nearest that exists."""
    if isinstance(error, AttributeError):
        known = dir(error.obj)
    elif isinstance(error, NameError):
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        known = [*frames[-1].f_globals, *(name for frame in frames for name in frame.f_locals)]
    else:
        return ""
    nearest = difflib.get_close_matches(error.name or "", {*known} - {error.name}, 1, cutoff=0.75)
    return f"Did you mean `{nearest[0]}`?" if nearest else ""

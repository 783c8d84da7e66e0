"""Messages in a notebook, which would otherwise break long lines in the middle of a word."""

from __future__ import annotations

import textwrap

_WIDTH = 96


def wrapped(text: str) -> str:
    """Lines of source, which are indented by four, stay whole."""
    return "\n".join(
        line
        if line.startswith("    ") or "\x1b" in line
        else textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_long_words=False)
        for line in text.splitlines()
    )


def without_traceback(error: BaseException) -> list[str]:
    """For an error's `_render_traceback_`, when it is about a kernel and our stack is noise."""
    lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
    return [*map(wrapped, lines)]

"""A small table that a notebook shows as Markdown, and a terminal as aligned text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_CODE_OR_MARKUP = re.compile(r"(`[^`]*`)|([\\<$*]|\b_|_\b|&(?=#?\w+;)|\[(?=.*\]\())")


class Table:
    def __init__(
        self, headers: Sequence[str], rows: Iterable[Sequence[object]], note: str = ""
    ) -> None:
        """`note` says where the figures come from."""
        self.cells = [[_text(cell) for cell in row] for row in (headers, *rows)]
        self.note = note

    def _repr_markdown_(self) -> str:
        headers, *rows = ([*map(literal, row)] for row in self.cells)
        return f"{markdown(headers, rows, right_aligned=True)}\n\n{literal(self.note)}"

    def __repr__(self) -> str:
        first, *others = (max(map(len, column)) for column in zip(*self.cells, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, others)])
            for name, *cells in self.cells
        ]
        return "\n".join([*lines, self.note]).rstrip()


def markdown(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: bool = False
) -> str:
    """`right_aligned` applies to every column but the first."""
    rule = ["---", *["---:" if right_aligned else "---"] * (len(headers) - 1)]
    return "\n".join(f"| {' | '.join(map(_in_cell, row))} |" for row in (headers, rule, *rows))


def literal(text: str) -> str:
    """Markdown that shows `text` as it is: no HTML, maths, emphasis or link. `Code` stays code."""
    return _CODE_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[2]}", text)


def _in_cell(text: str) -> str:
    return text.replace("|", r"\|").replace("\n", " ")


def _text(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else str(cell)

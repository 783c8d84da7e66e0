"""A picture in words, for a reader who cannot see it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text

_MOST_CHARACTERS = 900
"""For the panels together. A grid can have hundreds of labels."""


def describe(figure: Figure) -> str:
    """Its title, what each panel shows, and the note that says where the figures come from."""
    room = _MOST_CHARACTERS // max(1, len(figure.axes))
    rows = _row_names(figure.axes[0]) if figure.axes else {}
    panels = (_panel(axes, _row_names(axes) or rows) for axes in figure.axes)
    parts = [
        figure.get_suptitle(),
        *(textwrap.shorten(panel, room, placeholder=" and so on") for panel in panels),
        _listed("Key", (text for legend in figure.legends for text in legend.get_texts())),
        figure.get_supxlabel(),
    ]
    return _sentences(parts) + "."


def _panel(axes: Axes, rows: dict[float, str]) -> str:
    across, up = axes.get_xlabel(), axes.get_ylabel()
    parts = [axes.get_title("left"), axes.get_title()]
    parts.append(f"{up} against {across}" if across and up else across or up)
    if rows and axes.texts:
        in_row: dict[str, list[Text]] = {}
        for text in axes.texts:
            # An annotation, such as a bar's label, has only an offset as its position.
            _, height = text.xy if isinstance(text, Annotation) else text.get_position()
            name = next((rows[row] for row in rows if abs(row - height) < 0.5), "Labels")
            in_row.setdefault(name, []).append(text)
        parts += [_listed(name, texts) for name, texts in in_row.items()]
    else:
        parts.append(_listed("Labels", axes.texts))
    legend = axes.get_legend()
    return _sentences([*parts, _listed("Key", legend.get_texts() if legend else ())])


def _row_names(axes: Axes) -> dict[float, str]:
    """Of a bar chart or a grid whose rows are named. Panels after the first share its names."""
    ticks = {t.get_position()[1]: t.get_text() for t in axes.get_yticklabels()}
    return ticks if any(letter.isalpha() for name in ticks.values() for letter in name) else {}


def _listed(name: str, texts: Iterable[Text]) -> str:
    words = dict.fromkeys(filter(None, (text.get_text().strip() for text in texts)))
    return f"{name}: {'; '.join(words)}" if words else ""


def _sentences(parts: Iterable[str]) -> str:
    return ". ".join(" ".join(part.split()).rstrip(".") for part in parts if part.strip())

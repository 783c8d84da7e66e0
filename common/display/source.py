"""A step's source and its diff, both taken from the objects that are compiled."""

from __future__ import annotations

import dataclasses
import difflib
import html
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

from common.listing.definition import of_class, of_function
from common.listing.values import spelled
from common.listing.walk import Walk

_TILING = ("tile_m", "tile_n", "cluster")
_EMS_A_CHARACTER = 0.6
_DIFF_STYLE = "white-space: pre; overflow-x: auto; font-size: 13px; margin: 0.5em 0"
"""As small as a cell's own code, so that 100 columns fit a window of 1280 pixels."""
_TINTS = {"+": "rgba(86, 180, 233, 0.3)", "-": "rgba(230, 159, 0, 0.25)"}


class Source(str):
    """Text that a notebook shows with syntax colours."""

    language: str

    def __new__(cls, text: str, language: str = "python") -> Source:
        source = super().__new__(cls, text)
        source.language = language
        return source

    def _repr_markdown_(self) -> str:
        """JupyterLab breaks a long line in mid-word, unless its box is wide enough and scrolls."""
        width = math.ceil(_EMS_A_CHARACTER * max(map(len, self.splitlines()), default=0)) + 1
        box = f'<div style="overflow-x: auto"><div style="min-width: {width}em">'
        return f"{box}\n\n```{self.language}\n{self.rstrip()}\n```\n\n</div></div>"

    def _repr_html_(self) -> str | None:
        """JupyterLab leaves a diff uncoloured. These tints are translucent, to suit any theme."""
        if self.language != "diff":
            return None
        lines = (
            f'<span style="background-color: {_TINTS.get(line[:1], "transparent")}">'
            f"{html.escape(line)}</span>"
            for line in self.splitlines()
        )
        return '<pre style="{}">{}</pre>'.format(_DIFF_STYLE, "\n".join(lines))

    def __repr__(self) -> str:
        return str(self)


def source_of(*objects: Any) -> Source:
    """The text of some functions or classes, without what they call."""
    return Source("\n\n".join(map(_text, objects)))


def describe_roles(roles: Any, names: Sequence[str] = ()) -> Source:
    """The roles, and all that they call as far as the wrappers of PTX. Each piece stands once."""
    chosen, used = _chosen(roles, names), _attributes_used(roles)
    pieces = (piece for name in chosen for piece in _pieces(roles, name, used))
    return Source("\n\n".join(dict.fromkeys(pieces)))


def diff_roles(before: Any, after: Any, names: Sequence[str] = ()) -> Source:
    lines: list[str] = []
    used_before, used_after = (_attributes_used(r) if r else set() for r in (before, after))
    for name in _chosen(after, names):
        had = hasattr(before, name)  # A step may bring a role that is new to its ladder.
        if not had or getattr(before, name) != getattr(after, name):
            old = list(_pieces(before, name, used_before)) if had else []
            new = list(_pieces(after, name, used_after))
            # A helper that both have may be met in another order, and would show as moved.
            sides = (_lines_of_own(old, new), _lines_of_own(new, old))
            lines += difflib.unified_diff(*sides, f"{name} before", f"{name} after", lineterm="")
    return Source("\n".join(lines), "diff")


def _lines_of_own(pieces: Sequence[str], others: Sequence[str]) -> list[str]:
    return "\n\n".join(piece for piece in pieces if piece not in others).splitlines()


def _chosen(roles: Any, names: Sequence[str]) -> Sequence[str]:
    known = [field.name for field in dataclasses.fields(roles)]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no role {unknown[0]!r}. Choose from {known}")
    return names or known


def _is_wrapper(module: str, name: str) -> bool:
    return module.startswith("common.") and module != "common.schedule"


def _attributes_used(roles: Any) -> set[str]:
    """By the kernel, and by the host that launches it."""
    return Walk.complete([roles], _is_wrapper, {"kernels", "plan", *_TILING}).attributes


def _pieces(roles: Any, name: str, attributes: set[str]) -> Iterator[str]:
    role = getattr(roles, name)
    if inspect.isfunction(role) and _is_wrapper(role.__module__, role.__name__):
        yield _text(role)
    others = [getattr(roles, other) for other in _chosen(roles, ()) if other != name]
    elsewhere = {
        (each.__module__, each.__name__)
        for each in others
        if inspect.isfunction(each) and each is not role
    }
    walk = Walk(lambda *item: _is_wrapper(*item) or item in elsewhere, attributes)
    walk.add(role)
    bases = {base for found in walk.methods for base in found.value.__bases__}
    for found in walk.found:
        if inspect.isclass(found.value):
            text = found.without_methods(walk.methods[found])
            # A base whose every member is overridden has nothing that runs.
            if (
                walk.methods[found]
                or inspect.get_annotations(found.value)
                or found.value not in bases
            ):
                yield text
        elif found.value:
            yield found.text
    if not inspect.isfunction(role):
        yield f"{name} = {spelled(role)}\n"


def _text(item: Any) -> str:
    is_class = inspect.isclass(item)
    return (of_class(item) if is_class else of_function(inspect.unwrap(item))).text

"""A step's source and its diff, both taken from the objects that are compiled."""

from __future__ import annotations

import dataclasses
import difflib
import html
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

_TINTS = {"+": "rgba(86, 180, 233, 0.3)", "-": "rgba(230, 159, 0, 0.25)"}


class Source(str):
    """Text that a notebook shows with syntax colours."""

    language: str

    def __new__(cls, text: str, language: str = "python") -> Source:
        source = super().__new__(cls, text)
        source.language = language
        return source

    def _repr_markdown_(self) -> str:
        return f"```{self.language}\n{self.rstrip()}\n```"

    def _repr_html_(self) -> str | None:
        """JupyterLab leaves a diff uncoloured. These tints are translucent, to suit any theme."""
        if self.language != "diff":
            return None
        lines = (
            f'<span style="background-color: {_TINTS.get(line[:1], "transparent")}">'
            f"{html.escape(line)}</span>"
            for line in self.splitlines()
        )
        return "<pre>{}</pre>".format("\n".join(lines))

    def __repr__(self) -> str:
        return str(self)


def source_of(*objects: Any) -> Source:
    """The text of some functions or classes, without what they call."""
    return Source("\n\n".join(map(_text, objects)))


def describe_roles(roles: Any, names: Sequence[str] = ()) -> Source:
    chosen = _chosen(roles, names)
    everyone = [getattr(roles, name) for name in _chosen(roles, ())]
    return Source("\n\n".join(_describe(name, getattr(roles, name), everyone) for name in chosen))


def diff_roles(before: Any, after: Any, names: Sequence[str] = ()) -> Source:
    lines: list[str] = []
    for name in _chosen(after, names):
        if before is None or getattr(before, name) != getattr(after, name):
            old = describe_roles(before, [name]).splitlines() if before else []
            new = describe_roles(after, [name]).splitlines()
            lines += difflib.unified_diff(old, new, f"{name} before", f"{name} after", lineterm="")
    return Source("\n".join(lines), "diff")


def _chosen(roles: Any, names: Sequence[str]) -> Sequence[str]:
    known = [field.name for field in dataclasses.fields(roles)]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no role {unknown[0]!r}. Choose from {known}")
    return names or known


def _describe(name: str, role: Any, all_roles: list[Any]) -> str:
    if inspect.isfunction(role):
        return "\n\n".join(map(_text, _with_helpers(role, [*all_roles])))
    value = f"{name} = {role!r}\n"
    if not dataclasses.is_dataclass(role):
        return value
    return "\n\n".join([*map(_text, _with_helpers(type(role), [*all_roles])), value])


def _with_helpers(item: Any, seen: list[Any]) -> Iterator[Any]:
    """A function or class, then the functions of its own module that it calls."""
    yield item
    members = vars(item).values() if inspect.isclass(item) else [item]
    for function in map(inspect.unwrap, filter(inspect.isfunction, members)):
        for name in _names_used(function.__code__):
            helper = function.__globals__.get(name)
            is_local = inspect.isfunction(helper) and helper.__module__ == item.__module__
            if is_local and helper not in seen:
                seen.append(helper)
                yield from _with_helpers(helper, seen)


def _names_used(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)


def _text(item: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(item))
    except (OSError, TypeError):  # A class from a notebook cell has no file.
        return f"# The source of {item.__qualname__} is not available.\n"

"""The file in a step's folder that holds its counted figures."""

from __future__ import annotations

import functools
import tomllib
from pathlib import Path
from typing import Any

from common.paths import ROOT

FILE_NAME = "pinned.toml"
_FIRST_OF_THE_USERS = "step40"


def file(step: str) -> Path:
    return ROOT / "ladder" / step / FILE_NAME


def read(step: str) -> dict[str, Any]:
    """Empty if there is none, or if the file came with a copy of another step's folder."""
    if not file(step).exists():
        return {}
    try:
        pinned = tomllib.loads(file(step).read_text(encoding="utf-8-sig"))
    except ValueError:  # The step is then rehearsed, and its test says how to write the file anew.
        return {}
    return pinned if pinned.pop("step", None) == step else {}


@functools.cache
def pinned_steps() -> list[str]:
    """The project's own. A user's step is always rehearsed, whether it is pinned or not."""
    names = (path.parent.name for path in ROOT.glob(f"ladder/step*/{FILE_NAME}"))
    return sorted(name for name in names if name < _FIRST_OF_THE_USERS and read(name))

"""A step keeps the mechanisms of the steps before it, unless it says that it gives one up.

A folder's `mechanism.py` defines `holds(step)`, whose docstring says what the mechanism is. It may
also define `GIVES_UP`, which maps the names of earlier steps to the reason.
"""

from __future__ import annotations

import importlib
import importlib.util
from types import ModuleType

from ladder import catalog
from ladder.step import Step


def of(name: str) -> ModuleType | None:
    module = f"ladder.{name}.mechanism"
    return importlib.import_module(module) if importlib.util.find_spec(module) else None


def lost(step: Step, name: str) -> list[str]:
    """Those that `step` lacks, and ought to have as the kernel of the folder `name`."""
    due: dict[str, ModuleType] = {}
    for rung in catalog.lineage(catalog.load(name)):
        if rung.name.isidentifier() and (mechanism := of(rung.name)):
            given_up = vars(mechanism).get("GIVES_UP", ())
            due = {**{n: m for n, m in due.items() if n not in given_up}, rung.name: mechanism}
    return [f"{rung}: {due[rung].holds.__doc__}" for rung in due if not due[rung].holds(step)]

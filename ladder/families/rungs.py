"""The steps that a plot of one step shows, and what it calls them."""

from __future__ import annotations

import re

from ladder import catalog
from ladder.step import EDITED, Step


def label(step: Step) -> str:
    """An edit that kept a shipped step's name must not be given that step's figures."""
    borrowed = step.edited and re.fullmatch(r"step\d\d", step.name) and step not in catalog.steps()
    return step.name + EDITED if borrowed else step.name


def up_to(step: Step) -> dict[str, Step]:
    """Its ladder, by label. Of a run of unnamed edits, only the last is kept."""
    return {label(rung): rung for rung in catalog.lineage(step)}

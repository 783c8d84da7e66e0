"""The steps that exist: every `stepNN` folder of this package."""

from __future__ import annotations

import importlib
import pkgutil
import re
from pathlib import Path

from common.runtime.gpu import Gpu
from ladder.step import Step

_FOLDER = r"step\d\d"


class UnknownStepError(ValueError):
    """No step has that name."""


def folders() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return sorted(module.name for module in modules if re.fullmatch(_FOLDER, module.name))


def steps() -> list[Step]:
    """All steps, in order."""
    return [load(name) for name in folders()]


def load(name: str | int) -> Step:
    """The step called "step04", "04" or 4."""
    number = re.fullmatch(r"(?:step)?([0-9]{1,2})", str(name).strip().lower())
    module = f"step{int(number[1]):02}" if number else None
    if module not in folders():
        raise UnknownStepError(f"there is no step {name!r}. Choose from {', '.join(folders())}")
    folder = vars(importlib.import_module(f"ladder.{module}"))
    step: Step = folder["STEP"].of_folder(module)
    folder["STEP"] = step
    return step


def lineage(step: Step) -> list[Step]:
    """The ladder up to and including `step`."""
    return [*lineage(step.parent), step] if step.parent else [step]


def steps_for(gpu: Gpu | None) -> list[Step]:
    """The steps that this GPU runs. The emulator runs them all."""
    return [step for step in steps() if step.runs_on(gpu)]

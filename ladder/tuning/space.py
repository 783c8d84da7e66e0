"""A step's settings, and the steps that they make.

A *knob* is a whole number inside a role, named like "geometry.stages". A *setting* gives values to
some knobs. A *round* gives each of some knobs a list of values, and stands for every combination.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from common.runtime.targets import Target
from ladder.step import Step

Setting: TypeAlias = Mapping[str, int]
Round: TypeAlias = Mapping[str, Sequence[int]]


class Candidate(NamedTuple):
    """A setting with its step, or else with the reason that it has none."""

    setting: Setting
    step: Step | None
    dropped: str = ""


def knobs(step: Step) -> dict[str, int]:
    """Every knob of `step`, and its value."""
    return {
        f"{name}.{field}": value
        for name, role in _fields(step.roles).items()
        for field, value in _fields(role).items()
        if type(value) is int
    }


def configure(step: Step, setting: Setting) -> Step:
    """`step` with those values. It counts as edited, so it is rehearsed before it meets a GPU."""
    check_round(step, {knob: [value] for knob, value in setting.items()})
    changes: dict[str, dict[str, int]] = {}
    for knob, value in setting.items():
        role, _, field = knob.partition(".")
        changes.setdefault(role, {})[field] = value
    roles = {r: dataclasses.replace(getattr(step.roles, r), **new) for r, new in changes.items()}
    return step.but(name=step.name, **roles)


def resized(step: Step, **sizes: int) -> Step:
    """`step` with other sizes in its geometry, and named for its tile."""
    roles: Any = step.roles
    tile = dataclasses.replace(roles.geometry, **sizes)
    name = f"{step.name} {tile.tile_m}×{tile.tile_n}"
    return dataclasses.replace(step, name=name, roles=dataclasses.replace(roles, geometry=tile))


def candidates(
    step: Step, choices: Round, base: Setting | None = None, shared_bytes: int | None = None
) -> list[Candidate]:
    """Every combination of `choices`, on top of `base`. Nothing is compiled.

    A setting is dropped if a role refuses it, or if it needs more than `shared_bytes`.
    """
    check_round(step, choices)
    limit, found = shared_bytes or step.targets[0].shared_bytes, []
    for values in dict.fromkeys(itertools.product(*choices.values())):
        setting = {**(base or {}), **dict(zip(choices, values, strict=True))}
        try:
            configured = configure(step, setting)
            needed = max(kernel.shared_bytes for kernel in configured.kernels.values())
        except (ValueError, ZeroDivisionError) as error:
            found.append(Candidate(setting, None, str(error)))
            continue
        if needed > limit:
            reason = f"it needs {needed:,} bytes of shared memory, and {limit:,} fit"
            found.append(Candidate(setting, None, reason))
        else:
            found.append(Candidate(setting, configured))
    return found


def check_round(step: Step, choices: Round) -> None:
    known = knobs(step)
    if not isinstance(choices, Mapping):
        raise TypeError(f'a round is a mapping like {{"geometry.stages": [3, 4]}}, not {choices!r}')
    for knob, values in choices.items():
        if knob not in known:
            raise ValueError(f"{step.name} has no knob {knob!r}. Choose from {', '.join(known)}")
        whole = isinstance(values, Sequence) and all(type(value) is int for value in values)
        if not whole or not values or min(values) < 0:
            raise ValueError(f"{knob} takes a list of whole numbers, not {values!r}")


def neighbours(step: Step) -> Round:
    """For a step with no space of its own: each ring one slot off, and its schedule's sizes × 2."""
    choices = {}
    for knob, value in knobs(step).items():
        if knob.endswith("stages"):
            # A ring of one slot deadlocks a consumer that holds a stage while it awaits the next.
            choices[knob] = [n for n in (value - 1, value, value + 1) if n >= min(2, value)]
        elif knob.startswith("schedule.") and value > 1:
            choices[knob] = [value // 2, value, 2 * value]
    return choices


def spills(step: Step, target: Target) -> int:
    return sum(step.build(name, target).spill_bytes for name in step.variant(target).kernels)


def describe(setting: Setting) -> str:
    pairs = (f"{knob.partition('.')[2]}={value}" for knob, value in setting.items())
    return ", ".join(pairs) or "the step as it stands"


def _fields(value: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(value):
        return {}
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

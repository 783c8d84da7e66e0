"""The exercise of notebook 16: a round of the search that tries longer stages."""

from ladder.exercise import NotYetError, checker
from ladder.step16 import STEP
from ladder.tuning.space import Round, candidates, describe, knobs

_MOST_SETTINGS = 12


@checker
def check(choices: Round) -> str:
    field = candidates(STEP, choices)
    if len(field) > _MOST_SETTINGS:
        raise NotYetError(f"That is {len(field)} settings, and you may have {_MOST_SETTINGS}.")
    for candidate in field:
        values = {**knobs(STEP), **candidate.setting}
        if candidate.step and values["geometry.stage_k"] == 256 and values["geometry.stages"] > 1:
            candidate.step.verify(200, 130, 784, on="emulator")
            return f"{describe(candidate.setting)} fits, and is right. A GPU could now judge it."
    reasons = [f"{describe(c.setting)}: {c.dropped}" for c in field if c.dropped]
    raise NotYetError(
        "No setting with two or more stages of 256 is left to time. " + "; ".join(reasons[:2])
    )

"""The exercise of notebook 16: a round of the search that tries longer stages."""

from ladder.exercise import NotYetError, checker, with_speed
from ladder.step16 import STEP
from ladder.tuning.space import Round, candidates, describe, knobs

_MOST_SETTINGS = 12


@checker
def check(choices: Round) -> str:
    field = candidates(STEP, choices)
    if len(field) > _MOST_SETTINGS:
        raise NotYetError(f"That is {len(field)} settings, and you may have {_MOST_SETTINGS}.")
    reasons = []
    for setting, step, dropped in field:
        values = {**knobs(STEP), **setting}
        if values["geometry.stage_k"] != 256 or values["geometry.stages"] < 2:
            continue
        if step and not (spilled := step.build().spill_bytes):
            step.verify(200, 130, 784, on="emulator")
            return with_speed(f"{describe(setting)} fits, and is right.", STEP, step)
        reasons.append(f"{describe(setting)}: {dropped or f'{spilled} bytes spill'}")
    raise NotYetError(
        "No setting with two or more stages of 256 is left to time. " + "; ".join(reasons[:2])
    )

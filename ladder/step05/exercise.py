"""The exercise of notebook 05: the same hint to the L2, in the form that Hopper has too."""

import re
from collections.abc import Callable

from ladder.exercise import NotYetError, checker
from ladder.step05 import STEP


@checker
def check(store: Callable[..., None]) -> str:
    step = STEP.but(store=store)
    step.count(130, 40, 16)
    stores = set(re.findall(r"st\.global\S*", step.ptx))
    if wide := [opcode for opcode in stores if ".v8." in opcode]:
        raise NotYetError(f"The result is right, but only Blackwell has {wide[0]}.")
    if plain := [opcode for opcode in stores if ".L2::cache_hint" not in opcode]:
        raise NotYetError(f"The result is right, but {plain[0]} carries no policy.")
    if "createpolicy.fractional.L2::evict_first" not in step.ptx:
        raise NotYetError("The stores carry a policy, but nothing makes one with evict_first.")
    return "Every store carries an evict-first policy, in instructions that Hopper has too."

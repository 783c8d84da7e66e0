"""The three ladders. Each imports a step only when asked, so a half-edited one breaks no other."""

from common.runtime.targets import Target
from ladder.families.family import Family
from ladder.families.gb300 import GB300
from ladder.families.hopper import HOPPER
from ladder.families.sm120 import SM120

__all__ = ["FAMILIES", "GB300", "HOPPER", "SM120", "Family", "of"]

FAMILIES = (GB300, SM120, HOPPER)


def of(target: Target) -> Family:
    """The family whose kernels that GPU runs."""
    return next(family for family in FAMILIES if target in family.targets)

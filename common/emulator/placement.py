"""Which CTAs get the cluster that a launch prefers, and which fall back on the ordinary one."""

from __future__ import annotations

import random
from typing import Literal, get_args

Placement = Literal["mixed", "preferred", "fallback"]


def check_placement(placement: str) -> None:
    if placement not in get_args(Placement):
        raise ValueError(f"placement is {placement!r}. Choose from {list(get_args(Placement))}")


def gets_preferred(placement: Placement, seed: int, team: int) -> bool:
    """For the `team`th run of CTAs that could form one preferred cluster.

    In a mix the first two differ, so that even a small grid meets both. The seed decides the rest.
    """
    if placement != "mixed":
        return placement == "preferred"
    if team < 2:
        return (seed + team) % 2 == 0
    return random.Random(f"{seed} {team}").random() < 0.5

"""A schedule that also says how many CTAs it wants, and what it keeps in shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from common.device.schedule import RowMajor
from common.device.shared import SharedPlan
from common.runtime.operands import Problem
from ladder.step10.geometry import Geometry


@dataclass(frozen=True)
class Persistent(RowMajor):
    """One CTA on each SM, and a fixed share of the tiles for each."""

    def ctas(self, problem: Problem, geometry: Geometry) -> int:
        return problem.persistent_ctas(geometry)

    def shared(self, geometry: Geometry, walkers: int) -> SharedPlan:
        """The CTA's whole plan, when `walkers` warps each walk the schedule."""
        return geometry.shared

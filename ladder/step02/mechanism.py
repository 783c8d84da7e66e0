"""What every later step must keep of this one."""

from typing import Any

from ladder.step import Step
from ladder.step00.geometry import LINE_BYTES


def holds(step: Step) -> bool:
    """A stage fills every line of shared memory that it takes."""
    roles: Any = step.roles
    return bool(roles.geometry.operand_k // 2 == LINE_BYTES)

"""What a step's SASS does before two moments: its first load, and its release of an accumulator."""

from __future__ import annotations

from collections import Counter

from ladder.step import Step
from ladder.testing import opcodes_in


def before_the_cluster_barrier(step: Step) -> Counter[str]:
    """No TMA load may come before this barrier."""
    names = _names(step)
    return Counter(names[: names.index("UCGABAR_WAIT")])


def before_the_release(step: Step) -> Counter[str]:
    """From the drain's first read of TMEM to its arrival on the barrier."""
    opcodes = opcodes_in(step.sass)
    first = _names(step).index("LDTM")
    last = next(i for i in range(first, len(opcodes)) if opcodes[i].startswith("SYNCS.ARRIVE"))
    return Counter(_names(step)[first:last])


def _names(step: Step) -> list[str]:
    return [opcode.partition(".")[0] for opcode in opcodes_in(step.sass)]

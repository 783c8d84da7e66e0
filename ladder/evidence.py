"""What a notebook shows to prove that a mechanism has changed: counts, side by side."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from common.display.source import Source
from common.display.tables import Table
from common.limits.result import shape_label
from common.runtime.toolchain import PINNED
from common.sizes import Shape
from ladder.step import Step
from ladder.testing import count_sass, sass_opcodes


def sass_counts(steps: Sequence[Step], *prefixes: str) -> Table:
    """The length of each step's SASS, its registers, and its instructions of each prefix."""
    rows = [
        ["instructions", *(sass_opcodes(step).total() for step in steps)],
        ["registers", *(step.build().registers for step in steps)],
        *([prefix, *(count_sass(step, prefix) for step in steps)] for prefix in prefixes),
    ]
    note = f"Counted in the SASS that ptxas {PINNED['nvidia-cuda-nvcc']} makes for "
    return Table(["", *(step.name for step in steps)], rows, f"{note}{steps[0].targets[0].name}.")


def sass_around(step: Step, opcode: str, before: int = 0, after: int = 0) -> Source:
    """The lines around the first instruction that starts with `opcode`."""
    listed = re.findall(r"^(\.L\w+:)|/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", step.sass, re.MULTILINE)
    lines = [label or f"    {instruction}" for label, instruction in listed]
    for index, line in enumerate(lines):
        if re.match(rf"\s+(@!?\w+\s+)?{re.escape(opcode)}", line):
            return Source("\n".join(lines[max(0, index - before) : index + after + 1]), "text")
    raise LookupError(f"the SASS of {step.name} has no {opcode}")


def emulated_counts(steps: Sequence[Step], shape: Shape, *counters: str, **options: Any) -> Table:
    counted = [step.count(*shape, **options) for step in steps]
    rows = ([name, *(each[name] for each in counted)] for name in counters)
    note = f"Counted in the emulator at {shape_label(shape)}."
    return Table(["", *(step.name for step in steps)], rows, note)

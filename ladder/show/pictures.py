"""Pictures of how a step lays out its work, and of what bounds its speed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from common.display import bounds as plots
from common.display import diagrams
from common.display.diagrams import Part
from common.display.style import SERIES, Picture
from common.schedule import Schedule
from common.sizes import Shape
from ladder import families
from ladder.limits.analysis import choose_gpu, limits
from ladder.step import Step


def shared_memory(step: Step, filled: Mapping[str, float] | None = None) -> Picture:
    """`filled` gives the share that is in use, for any buffer that is partly empty."""
    geometry: Any = step.roles.geometry
    plan, limit = geometry.shared, step.targets[0].shared_bytes
    large = {name: buffer for name, buffer in plan.buffers.items() if buffer.bytes >= 512}
    parts = [
        Part(name, plan.spans[name], buffer.slots, (filled or {}).get(name, 1))
        for name, buffer in large.items()
    ]
    header = Part("barriers and padding", range(parts[0].span.start))
    title = f"Shared memory of one CTA: {plan.bytes:,} of {limit:,} bytes"
    return diagrams.strip(title, [header, *parts], limit, "bytes")


def waves(schedule: Schedule, rows: int, columns: int, clusters: int, count: int = 3) -> Picture:
    """Which tiles run at the same time, for the first few waves."""
    wave = np.full((rows, columns), -1)
    for route in schedule.routes(rows, columns, clusters):
        for turn, tile in enumerate(route[:count]):
            wave[tile] = turn
    first = wave == 0
    title = (
        f"{schedule}: the first wave reads {first.any(axis=1).sum()} panels of A and "
        f"{first.any(axis=0).sum()} of B"
    )
    shown = slice(np.flatnonzero((wave >= 0).any(axis=1))[-1] + 3)
    return diagrams.grid(
        title,
        wave[shown],
        across="tile column (a panel of B)",
        down="tile row (of A)",
        height=1.2 + len(wave[shown]) * min(0.3, 8.7 / columns),
        key={f"wave {turn + 1}": SERIES[turn % len(SERIES)] for turn in range(count)},
        square=True,
    )


def bounds(
    before: Step | None, after: Step, shape: Shape | None = None, gpu: str | None = None
) -> Picture:
    """`before` may be None. The shape is by default the one at which `after`'s change shows."""
    shape = shape or families.of(after.targets[0]).shape_for(after)
    gpu = choose_gpu(gpu, *([before] if before else []), after).name
    old = limits(before, shape, gpu) if before else None
    return plots.before_and_after(old, limits(after, shape, gpu))

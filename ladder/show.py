"""The pictures that notebooks draw of a step."""

from __future__ import annotations

from typing import Any

import numpy as np

from common.bench import published, records
from common.bench.protocol import QUICK
from common.bench.records import Record
from common.display import diagrams
from common.display import throughput as plots
from common.display.diagrams import Part
from common.display.style import Picture
from common.runtime.gpu import current_gpu
from ladder import benchmark, catalog
from ladder.step import Step

_ARTICLES = {"tcgen05": "gb300"}


def throughput(step: Step, live: bool = True) -> Picture:
    """The ladder up to `step` against cuBLAS: measured now if this GPU can, else from a record.

    A ladder that nobody has measured here falls back on its article's figures.
    """
    ladder = catalog.lineage(step)
    if record := find_record(ladder, live):
        return plots.measured(record, [rung.name for rung in ladder], marked=step.name)
    family = step.targets[0].family
    if family not in _ARTICLES or step.name not in [rung.name for rung in catalog.steps()]:
        raise LookupError(
            f"there are no figures for {step.name}. Time it on {step.targets[0].gpus}"
        )
    return plots.from_article(published.load(_ARTICLES[family]), marked=step.name)


def comparison(*steps: Step) -> Picture:
    """Some variants side by side, each under its own name."""
    names = [step.name for step in steps]
    if not (record := find_record(list(steps))):
        raise LookupError(f"no record holds {names}. Time them on {steps[0].targets[0].gpus}")
    return plots.measured(record, names, marked=names[0])


def find_record(steps: list[Step], live: bool = True) -> Record | None:
    """A quick run on this GPU, or else the user's newest record of these steps, or else ours."""
    if live and all(step.runs_on(current_gpu()) for step in steps):
        return benchmark.bench(steps, protocol=QUICK)
    wanted = {step.name for step in steps}
    for folder in (records.results_folder(), records.SHIPPED):
        if found := [r for r in records.load_all(folder) if wanted <= set(r.arms("step"))]:
            return found[-1]
    return None


def shared_memory(step: Step) -> Picture:
    geometry: Any = step.roles.geometry
    plan, limit = geometry.shared, step.targets[0].shared_bytes
    large = {name: buffer for name, buffer in plan.buffers.items() if buffer.bytes >= 512}
    parts = [Part(name, plan.spans[name], buffer.slots) for name, buffer in large.items()]
    header = Part("barriers and padding", range(parts[0].span.start))
    title = f"Shared memory of one CTA: {plan.bytes:,} of {limit:,} bytes"
    return diagrams.strip(title, [header, *parts], limit, "bytes")


def waves(schedule: Any, rows: int, columns: int, clusters: int, count: int = 3) -> Picture:
    """Which tiles run at the same time, for the first few waves."""
    wave = np.full((rows, columns), -1)
    for turn in range(min(count * clusters, rows * columns)):
        wave[schedule.place(turn, rows, columns)] = turn // clusters
    first = wave == 0
    title = (
        f"{schedule}: the first wave reads {first.any(axis=1).sum()} panels of A and "
        f"{first.any(axis=0).sum()} of B"
    )
    labels = np.where(wave < 0, "", (wave + 1).astype(str))
    shown = slice(np.flatnonzero((wave >= 0).any(axis=1))[-1] + 3)
    return diagrams.grid(
        title,
        wave[shown],
        labels[shown],
        across="tile column (a panel of B)",
        down="tile row (of A)",
    )

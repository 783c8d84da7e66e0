"""A step's throughput against cuBLAS, from the best figures that there are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from common.bench import published, records
from common.bench.protocol import QUICK
from common.bench.records import Record
from common.display import bandwidth, gb300, sm120
from common.display import throughput as plots
from common.display.style import Picture
from common.limits import rates
from common.runtime.fingerprint import SOURCE_DIGEST
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM103
from common.sizes import Shape
from ladder import benchmark, catalog, families
from ladder.step import EDITED, Step
from ladder.thin.roles import ThinRoles

SIDES = (2048, 4096, 8192, 16384, 32768)
"""The SM120 article's five cubes."""
_FIRST_PAST_THE_ARTICLE = "step30"


def throughput(step: Step, live: bool = True) -> Picture:
    """The ladder up to `step` against cuBLAS, from what `find_record` finds.

    Where nobody has measured the step, it is estimated: beside its article's figures, or beside
    the measurements of the steps that it was made from.
    """
    family = families.of(step.targets[0])
    ladder = [
        rung if rung.name == name else rung.but(name=name) for name, rung in _up_to(step).items()
    ]
    thin = family.thin_shapes if family.shape_for(step) in family.thin_shapes else ()
    if record := find_record(ladder, live, partial=True, shapes=thin):
        return plots.measured(record, _shown(ladder, record, thin), marked=ladder[-1].name)
    if isinstance(step.roles, ThinRoles):
        return _bytes_a_second(step, family)
    if beside_article := _ARTICLES.get(family):
        return beside_article(step)
    shipped = [rung for rung in ladder if not rung.edited] or family.steps()[:1]
    if not (record := find_record(shipped, live=False, partial=True, shapes=thin)):
        raise LookupError(
            f"there are no figures for {step.name}. Time it on {step.targets[0].gpus}"
        )
    estimated = _estimates(list(dict.fromkeys([shipped[-1], ladder[-1]])), record)
    return plots.measured(record, _shown(shipped, record, thin), list(estimated)[-1], estimated)


def comparison(*steps: Step) -> Picture:
    """Some variants side by side, each under its own name. Any that nobody timed is estimated."""
    names = [step.name for step in steps]
    if record := find_record(list(steps)):
        return plots.measured(record, names, marked=names[0])
    if not (record := find_record([steps[0]], live=False)):
        raise LookupError(
            f"no record holds {names}. Time them on {steps[0].targets[0].gpus}, or estimate the "
            "difference with ladder.compare"
        )
    return plots.measured(record, names[:1], names[0], _estimates(list(steps), record))


def find_record(
    steps: list[Step], live: bool = True, partial: bool = False, shapes: Sequence[Shape] = ()
) -> Record | None:
    """Figures for `steps`: from this GPU, or else the user's newest record, or else ours.

    This GPU's come from the user's report of the same source, and failing that from a quick run.
    With `partial`, the record may lack steps that its GPU cannot run or that a report did not time.
    `shapes` are wanted in place of the usual cubes, and then the last step's figures are enough.
    """

    def suits(record: Record) -> bool:
        if shapes:
            return all(record.has(steps[-1].name, shape) for shape in shapes)
        return _covers(record, steps, partial)

    own = list(filter(suits, records.load_all(records.results_folder())))
    gpu = current_gpu()
    if live and gpu and gpu.target:
        here = _runnable(steps, gpu.target.name) if partial else steps
        if steps[-1] in here and all(step.runs_on(gpu) for step in here):
            this = (gpu.name, SOURCE_DIGEST[:12])
            reports = [
                r for r in own if r.rows and (r.gpu["name"], r.versions.get("source")) == this
            ]
            wanted: dict[str, Any] = {"shapes": shapes} if shapes else {}
            return _fullest(reports, steps) or benchmark.bench(here, protocol=QUICK, **wanted)
    shipped = list(filter(suits, records.load_all(records.SHIPPED)))
    return _fullest(own, steps) or _fullest(shipped, steps)


def _shown(ladder: list[Step], record: Record, thin: Sequence[Shape]) -> list[str]:
    """A record of thin shapes may leave out the early steps, which were not made for them."""
    names = [rung.name for rung in _runnable(ladder, record.gpu["target"])]
    return [name for name in names if not thin or name in _attempted(record)]


def _estimates(steps: list[Step], record: Record) -> plots.Estimates:
    gpu = rates.of_device(record.gpu["name"], record.gpu.get("sm_count", 0))
    return {
        f"{step.name}, estimated": {
            shape: step.limits(*shape, gpu.name if gpu else None).microseconds
            for shape in record.shapes
        }
        for step in steps
    }


def _runnable(steps: list[Step], target: str) -> list[Step]:
    return [step for step in steps if any(known.name == target for known in step.targets)]


def _attempted(record: Record) -> set[str]:
    tried = (name for name, row in record.rows.items() if row.outcome not in records.UNFINISHED)
    return {*record.arms("step"), *tried}


def _covers(record: Record, steps: list[Step], partial: bool) -> bool:
    if partial and record.rows:
        return steps[-1].name in _attempted(record)
    wanted = [*_runnable(steps, record.gpu["target"]), steps[-1]] if partial else steps
    return {step.name for step in wanted} <= set(record.arms("step"))


def _fullest(oldest_first: list[Record], steps: list[Step]) -> Record | None:
    """The newest of the records that leave out the fewest of the steps that their GPU runs."""

    def gaps(record: Record) -> int:
        return len({s.name for s in _runnable(steps, record.gpu["target"])} - _attempted(record))

    return min(reversed(oldest_first), key=gaps, default=None)


def _beside_gb300_article(step: Step) -> Picture:
    """The article's ladder, beside our estimate for each step up to this one."""
    figures = published.load("gb300")
    if _FIRST_PAST_THE_ARTICLE in _up_to(step):
        return _summit(step, since=figures["ladder"][-1]["step"])
    ours: dict[str, gb300.Estimate] = {}
    shape: Shape = figures["shape"]
    last = None
    for label, rung in _up_to(step).items():
        if SM103 in rung.targets:
            speed = rung.limits(*shape, gpu="GB300").teraflops / 1000
            ours[label] = gb300.Estimate(speed, speed / last - 1 if last else None)
            last = speed
    return gb300.ladder(figures, ours, marked=_label(step))


def _summit(step: Step, since: str) -> Picture:
    figures, ladder = published.load("b300"), _up_to(step)
    *_, before, marked = ladder
    ours = {
        name: {s: ladder[name].limits(s, s, s, "GB300").microseconds for s in figures["sides"]}
        for name in (since, before, marked)
    }
    return gb300.summit(figures, ours)


def _beside_sm120_article(step: Step) -> Picture:
    """All that the article gives in figures, beside our estimate for each step up to this one."""
    anchor = catalog.load("step10")
    ours = {
        label: {side: rung.limits(side, side, side, "RTX PRO 6000").teraflops for side in SIDES}
        for label, rung in ({anchor.name: anchor} | _up_to(step)).items()
    }
    return sm120.ladder(published.load("sm120"), ours)


def _bytes_a_second(step: Step, family: families.Family) -> Picture:
    """The thin steps up to this one and the step for large products, beside published times."""
    figures = published.load("thin")[family.name]
    gpu = rates.known()[figures["gpu"]]
    thin = {name: rung for name, rung in _up_to(step).items() if isinstance(rung.roles, ThinRoles)}
    steps = {figures["instead_of"]: catalog.load(figures["instead_of"]), **thin}
    ours = {
        (m, n, k): {name: rung.limits(m, n, k, gpu.name) for name, rung in steps.items()}
        for m, n, k in figures["shapes"]
    }
    return bandwidth.against_memory(figures, ours, gpu)


def _label(step: Step) -> str:
    """A step's name in a plot. An edit that kept a shipped name must not get its figures."""
    borrowed = step.edited and re.fullmatch(r"step\d\d", step.name) and step not in catalog.steps()
    return step.name + EDITED if borrowed else step.name


def _up_to(step: Step) -> dict[str, Step]:
    """The ladder up to `step`, by label. Of a run of unnamed edits, only the last is kept."""
    return {_label(rung): rung for rung in catalog.lineage(step)}


_ARTICLES = {families.GB300: _beside_gb300_article, families.SM120: _beside_sm120_article}
"""How to draw a step's throughput when nobody has measured it."""

"""A step's throughput against cuBLAS, from the best figures that there are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from common.bench import records
from common.bench.protocol import QUICK
from common.bench.records import Record
from common.display import throughput as plots
from common.display.style import Picture
from common.limits import rates
from common.runtime.fingerprint import SOURCE_DIGEST
from common.runtime.gpu import current_gpu
from common.sizes import Shape
from ladder import benchmark, families
from ladder.families import rungs
from ladder.step import Step


def throughput(step: Step, live: bool = True) -> Picture:
    """The ladder up to `step` against cuBLAS, from what `find_record` finds.

    Where nobody has measured the step, it is estimated: beside its article's figures, or beside
    the measurements of the steps that it was made from.
    """
    family = families.of(step.targets[0])
    ladder = [
        rung if rung.name == name else rung.but(name=name)
        for name, rung in rungs.up_to(step).items()
    ]
    thin = family.thin_shapes if family.shape_for(step) in family.thin_shapes else ()
    if record := find_record(ladder, live, partial=True, shapes=thin):
        return plots.measured(record, _shown(ladder, record, thin), marked=ladder[-1].name)
    if family.figure:
        return family.figure(step)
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

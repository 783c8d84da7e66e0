"""A step's throughput against cuBLAS, from the best figures that there are."""

from __future__ import annotations

from common.bench import records
from common.bench.protocol import QUICK
from common.bench.records import Record
from common.display import throughput as plots
from common.display.style import Picture
from common.runtime.fingerprint import SOURCE_DIGEST
from common.runtime.gpu import current_gpu
from ladder import benchmark, catalog, families
from ladder.step import Step


def throughput(step: Step, live: bool = True) -> Picture:
    """The ladder up to `step` against cuBLAS, from what `find_record` finds.

    A ladder that nobody has measured here falls back on its article's figures.
    """
    ladder = catalog.lineage(step)
    if record := find_record(ladder, live, partial=True):
        shown = [rung.name for rung in _runnable(ladder, record.gpu["target"])]
        return plots.measured(record, shown, marked=step.name)
    if figure := families.of(step.targets[0]).figure:
        return figure(step)
    raise LookupError(f"there are no figures for {step.name}. Time it on {step.targets[0].gpus}")


def comparison(*steps: Step) -> Picture:
    """Some variants side by side, each under its own name."""
    names = [step.name for step in steps]
    if not (record := find_record(list(steps))):
        raise LookupError(f"no record holds {names}. Time them on {steps[0].targets[0].gpus}")
    return plots.measured(record, names, marked=names[0])


def find_record(steps: list[Step], live: bool = True, partial: bool = False) -> Record | None:
    """Figures for `steps`: from this GPU, or else the user's newest record, or else ours.

    This GPU's come from the user's report of the same source, and failing that from a quick run.
    With `partial`, the record may lack steps that its GPU cannot run or that a report did not time.
    """
    own = [r for r in records.load_all(records.results_folder()) if _covers(r, steps, partial)]
    gpu = current_gpu()
    if live and gpu and gpu.target:
        here = _runnable(steps, gpu.target.name) if partial else steps
        if steps[-1] in here and all(step.runs_on(gpu) for step in here):
            this = (gpu.name, SOURCE_DIGEST[:12])
            reports = [
                r for r in own if r.rows and (r.gpu["name"], r.versions.get("source")) == this
            ]
            return _fullest(reports, steps) or benchmark.bench(here, protocol=QUICK)
    shipped = [r for r in records.load_all(records.SHIPPED) if _covers(r, steps, partial)]
    return _fullest(own, steps) or _fullest(shipped, steps)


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

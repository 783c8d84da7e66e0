"""Verify and time each step in a process of its own, so that a hang or a crash costs one row."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from common.bench import records
from common.bench.protocol import Protocol
from common.bench.records import Record, Row
from common.display.tables import literal, markdown
from common.limits import rates
from common.limits.result import provenance, shape_label
from common.sizes import Shape
from ladder import catalog
from ladder.benchmark.report_worker import LOG, STARTING, WAITING, Progress
from ladder.limits.analysis import Limits

Estimated = dict[str, dict[Shape, Limits]]
_WORKER = ("-m", "ladder.benchmark.report_worker")
_START_SECONDS = 120
"""The least time that a process gets to import torch, however short the limit."""


@dataclasses.dataclass(frozen=True)
class Job:
    """What is done for every step."""

    shapes: Sequence[Shape]
    protocol: Protocol
    time_limit: float
    """Seconds for one step, not counting any wait for another benchmark to leave the GPU."""


def fill(record: Record, steps: Sequence[str], job: Job, after_row: Callable[[Row], None]) -> None:
    """Add a row to `record` for each step. After an interruption, the rest are "not run"."""
    for step in steps:
        record.add_row(Row(step))
    barred: dict[str, str] = {}
    for step in steps:
        try:
            row, timed, rival = _run_step(step, job, barred)
            while rival and rival not in barred:  # The fault was not the step's, so it runs again.
                barred[rival] = f"it {row.outcome} beside {step}: {row.cause.splitlines()[0]}"
                row, timed, rival = _run_step(step, job, barred)
        except KeyboardInterrupt:
            record.add_row(Row(step, "interrupted"))
            raise
        if timed:
            beside = tuple(result for result in timed.results if result.kind == "baseline")
            row = dataclasses.replace(row, baselines=beside)
            _take_over(record, timed)
        record.add_row(row, timed.results if timed else ())
        after_row(row)


def _take_over(record: Record, timed: Record) -> None:
    """All that a step's process found out, but for its results."""
    record.data, record.gpu = timed.data, record.gpu | timed.gpu
    record.protocol = timed.protocol | record.protocol
    for dropped in timed.dropped:
        record.drop(dropped)


def _run_step(step: str, job: Job, barred: dict[str, str]) -> tuple[Row, Record | None, str]:
    """The row, the process's record if it finished, and any baseline that kept it from that."""
    with tempfile.TemporaryDirectory(prefix="ladder-report-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        order: dict[str, object] = {"step": step, "shapes": job.shapes, "barred": barred}
        with (folder / LOG).open("wb") as log:
            process = _start(order, job, folder, log.fileno())
        try:
            overran = _wait(process, folder, job.time_limit)
        finally:
            _stop(process)

        progress = Progress.read(folder)
        row = Row(step, progress.outcome, progress.cause, progress.verified, (*progress.warnings,))
        if progress.outcome == "timed":
            return row, records.load_all(folder)[0], ""
        if progress.outcome == "not run" and overran:
            cause = f"it was stopped at the limit of {job.time_limit:g} s while {progress.stage}"
            row = dataclasses.replace(row, outcome="hung", cause=cause)
        elif progress.outcome == "not run":
            cause = f"its process {_ending(process.returncode)} while {progress.stage}"
            said = (folder / LOG).read_bytes()[progress.logged :].decode(errors="replace")
            if last_words := said.strip().splitlines():
                cause += f". It last said: {last_words[-1][:300]}"
            row = dataclasses.replace(row, outcome="crashed", cause=cause)
        return row, None, progress.rival


def _start(order: dict[str, object], job: Job, folder: Path, log: int) -> subprocess.Popen[bytes]:
    order = {**order, "protocol": dataclasses.asdict(job.protocol)}
    # Our own import path and no other, so that it finds this very package from any folder.
    return subprocess.Popen(
        [sys.executable, "-P", *_WORKER, str(folder), json.dumps(order)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
    )


def _wait(process: subprocess.Popen[bytes], folder: Path, limit: float) -> bool:
    """Until the process ends, or overruns. Returns whether it overran."""
    deadline = time.monotonic() + max(limit, _START_SECONDS)
    clock_runs = False
    while process.poll() is None:
        stage = Progress.read(folder).stage
        if stage == WAITING or (stage != STARTING and not clock_runs):
            deadline, clock_runs = time.monotonic() + limit, True
        elif time.monotonic() > deadline:
            return True
        time.sleep(0.1)
    return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    """The driver ends a process's kernels with it. One stuck in the driver is left behind."""
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(30)


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"died of signal {-code} ({signal.strsignal(-code)})"


def estimates_of(record: Record) -> Estimated:
    """For each step that was timed. There are none on a GPU that has no rates."""
    gpu = rates.of_device(record.gpu["name"], record.gpu.get("sm_count", 0))
    found: Estimated = {}
    for result in record.results:
        if gpu and result.kind == "step":
            limits = catalog.load(result.arm).limits(*result.shape, gpu.name)
            found.setdefault(result.arm, {})[result.shape] = limits
    return found


def estimates_table(record: Record, estimated: Estimated) -> str:
    """Markdown. A large error on a Blackwell is worth an issue, since we cannot measure it."""
    if not estimated:
        return f"There are no estimates: data/rates.toml has no {literal(record.gpu['name'])}."
    rows, each = [], [limits for shapes in estimated.values() for limits in shapes.values()]
    for limits in each:
        time, estimate = record.result(limits.step, limits.shape).median, limits.microseconds
        figures = f"{time:,.1f}", f"{estimate:,.1f}", f"{estimate / time - 1:+.0%}"
        rows.append([limits.step, shape_label(limits.shape), *figures, limits.binding])
    headers = ["Step", "Shape", "Measured, µs", "Estimated, µs", "Error", "Bound by"]
    return f"{markdown(headers, rows)}\n\n{provenance(each[0].rates)}"

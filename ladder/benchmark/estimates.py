"""Our model's estimate beside each measurement of a record."""

from __future__ import annotations

from common.bench.records import Record
from common.display.tables import literal, markdown
from common.limits import rates
from common.limits.result import provenance, shape_label
from common.sizes import Shape
from ladder import catalog
from ladder.limits.analysis import Limits

Estimated = dict[str, dict[Shape, Limits]]


def of(record: Record) -> Estimated:
    """For each step that was timed. There are none on a GPU that has no rates."""
    gpu = rates.of_device(record.gpu["name"], record.gpu.get("sm_count", 0))
    found: Estimated = {}
    for result in record.results:
        if gpu and result.kind == "step":
            limits = catalog.load(result.arm).limits(*result.shape, gpu.name)
            found.setdefault(result.arm, {})[result.shape] = limits
    return found


def table(record: Record, estimated: Estimated) -> str:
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

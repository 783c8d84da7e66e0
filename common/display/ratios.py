"""One arm against its baseline, over many shapes."""

from __future__ import annotations

from common.bench.records import Record
from common.display.style import BLUE, INK, ORANGE, Picture, canvas
from common.limits.result import shape_label


def by_shape(record: Record, arm: str) -> Picture:
    found = {shape: ratio for shape in record.shapes if (ratio := record.ratio(arm, shape))}
    if not found:
        raise LookupError(f"the record has no shape at which both {arm} and a baseline were timed")
    note = ".\n".join([record.provenance, *record.caveats]) + "."
    picture, axes = canvas(f"{arm} against {record.rival}", 1.5 + 0.25 * len(found), note)
    ratios = list(found.values())
    bars = axes.barh(
        list(map(shape_label, found)),
        [ratio - 1 for ratio in ratios],
        left=1,
        color=[BLUE if ratio >= 1 else ORANGE for ratio in ratios],
    )
    axes.bar_label(bars, [f"{ratio:.2f}×" for ratio in ratios], padding=3, fontsize=9)
    axes.axvline(1, color=INK, linewidth=1)
    axes.set(xlabel="times as fast", ylabel="M × N × K")
    axes.set_xlim(min(1, *ratios) - 0.06, max(1, *ratios) + 0.06)
    axes.invert_yaxis()
    return picture

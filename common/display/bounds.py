"""The least time that each resource allows, before and after a change."""

from __future__ import annotations

import textwrap

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from common.display.style import (
    BLUE,
    GREY,
    INK,
    PALE,
    RED,
    Picture,
    canvas,
    estimate_bar,
    wrapped,
)
from common.limits import model
from common.limits.result import Limits, duration, provenance

_ESTIMATE = "estimate"


def before_and_after(before: Limits | None, after: Limits, verdict: str = "") -> Picture:
    """With no `before`, the bounds of `after` alone."""
    if before and before.binding != after.binding:
        change = f"the limit moves from {before.binding} to {after.binding}"
    else:
        change = f"the limit is {'still ' if before else ''}{after.binding}"
    note = wrapped(after.advice, *after.caveats, provenance(after.rates))
    height = (4.7 if before else 3.6) + 0.35 * bool(verdict)
    picture, axes = canvas(f"{after.step} at {after.where}: {change}", height, note)
    listed = {*after.bounds, *(before.bounds if before else ())}
    names = [*model.RESOURCES, *(listed & {model.CRITICAL_PATH})]
    rows = {name: float(row) for row, name in enumerate(names)} | {_ESTIMATE: len(names) + 0.4}
    if verdict:
        axes.set_title(textwrap.fill(verdict, 100), loc="left", fontsize=10, parse_math=False)

    keys = [Patch(**estimate_bar(BLUE), label="after" if before else "a bound")]
    if before:
        _draw(axes, rows, before, -0.2, 0.36, GREY, None)
        keys = [Patch(**estimate_bar(GREY), label=f"before: {before.step}"), *keys]
    _draw(axes, rows, after, 0.2 if before else 0, 0.36 if before else 0.62, BLUE, before)
    keys.append(Patch(**estimate_bar(RED), label="the bound that binds"))

    axes.axhline(rows[_ESTIMATE] - 0.7, color=PALE, linewidth=1)
    axes.set_yticks(list(rows.values()), list(rows))
    longest = max(each.microseconds for each in (before, after) if each)
    axes.set(xlim=(0, 1.42 * longest), ylim=(rows[_ESTIMATE] + 0.6, -0.6))
    axes.set_xlabel("the least time that each resource allows, µs")
    axes.legend(handles=keys, loc="upper right", frameon=False, fontsize=9)
    return picture


def _draw(
    axes: Axes,
    rows: dict[str, float],
    limits: Limits,
    shift: float,
    height: float,
    colour: str,
    old: Limits | None,
) -> None:
    was = _times(old) if old else {}
    for name, time in _times(limits).items():
        binds = name == limits.binding
        ink = RED if binds and colour != GREY else colour
        axes.barh(rows[name] + shift, time, height, **estimate_bar(ink))
        label = f" {duration(time)}"
        if was.get(name) and abs(change := time / was[name] - 1) >= 0.005:
            label += f" ({change:+.0%})"
        label += f", {limits.teraflops:,.0f} TFLOP/s" * (name == _ESTIMATE) + ", binds" * binds
        pen, weight = GREY if colour == GREY else INK, "bold" if binds else "normal"
        axes.text(time, rows[name] + shift, label, va="center", size=8.5, color=pen, weight=weight)
    for name in limits.missing:
        axes.text(0, rows[name] + shift, " missing", va="center", fontsize=8.5, style="italic")


def _times(limits: Limits) -> dict[str, float]:
    return {**limits.bounds, _ESTIMATE: limits.microseconds}

"""A run in the Trace Event format, which ui.perfetto.dev opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from common.emulator.counters import Span
from common.emulator.cta import Cta
from common.emulator.faults import Site
from common.inspection.events import name_at, record_of

_CYCLES_A_MICROSECOND = 1000
"""So that the viewer's nanoseconds are the emulator's cycles."""


def trace_json(spans: list[Span], ctas: list[Cta]) -> str:
    """Every CTA's warps and units, and for `ctas` also their waits and their barriers' phases."""
    slices = [_slice(s.cta, s.unit, s.start, s.end, *_about(s.site)) for s in spans]
    slices += [each for cta in ctas for each in _waits_and_phases(cta)]
    tracks = sorted({(each["pid"], each["tid"]) for each in slices})
    numbers = {track: number for number, track in enumerate(tracks, 1)}
    for each in slices:
        # Process 0 and thread 0 are the idle task to the viewer.
        each["pid"], each["tid"] = each["pid"] + 1, numbers[each["pid"], each["tid"]]
    names = [_name("process_name", cta, 0, f"CTA {cta}") for cta in {cta for cta, _ in tracks}]
    names += [_name("thread_name", cta, number, unit) for (cta, unit), number in numbers.items()]
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": [*names, *slices]})


def _waits_and_phases(cta: Cta) -> Iterator[dict[str, Any]]:
    record = record_of(cta)
    for site, warp, lane, start, end in record.stalls:
        track = f"warp {warp} waits" + (f", from lane {lane}" if lane else "")
        yield _slice(cta.index, track, start, end, *_about(site))
    for barrier, ends in record.ended.items():
        track = f"barrier {name_at(cta, barrier.offset)}"
        for phase, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            yield _slice(cta.index, track, start, end, f"phase {phase}", {"parity": phase % 2})


def _about(site: Site) -> tuple[str, dict[str, Any]]:
    return site.source or site.opcode, {"line": site.place, "instruction": site.opcode}


def _slice(
    cta: int, track: str, start: float, end: float, name: str, args: dict[str, Any]
) -> dict[str, Any]:
    # Whole cycles, or rounding would make neighbours overlap.
    first, length = round(start), max(0, round(end) - round(start))
    times = {"ts": first / _CYCLES_A_MICROSECOND, "dur": length / _CYCLES_A_MICROSECOND}
    return {"ph": "X", "pid": cta, "tid": track, "name": name, "args": args, **times}


def _name(kind: str, cta: int, track: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": cta + 1, "tid": track, "args": {"name": name}}

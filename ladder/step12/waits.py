"""What the epilogue costs, read from an emulated run's counters and trace."""

from __future__ import annotations

from collections.abc import Sequence

from common.emulator.counters import Counters, Span

WAIT_FOR_STORES = "cp.async.bulk.wait_group"
DRAIN = f"{WAIT_FOR_STORES}.read 0;"


def on_opcode(counters: Counters, name: str, opcode: str) -> int:
    """The part of a counter that belongs to instructions which start with `opcode`."""
    return sum(n for site, n in counters.by_site[name].items() if site.opcode.startswith(opcode))


def times_passed(counters: Counters, ptx: str, text: str) -> int:
    """How often a warp got past a line of PTX with `text` in it. A woken warp runs it again."""
    lines, by_site = ptx.splitlines(), counters.by_site
    passed = by_site["instructions"] - by_site["barrier_waits"]
    return sum(count for site, count in passed.items() if text in lines[site.ptx_line - 1])


def gaps_between_tiles(trace: Sequence[Span], tiles: int) -> list[float]:
    """The modelled cycles from each tile's last MMA to the next tile's first, in the first CTA."""
    mmas = sorted((s.start, s.end) for s in trace if s.cta == 0 and s.unit == "tensor cores")
    each = len(mmas) // tiles
    return [mmas[first][0] - mmas[first - 1][1] for first in range(each, len(mmas), each)]

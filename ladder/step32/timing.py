"""When the emulator issues a CTA's stores and loads, and what a pause costs the tensor cores."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from common.emulator.counters import Span
from common.emulator.decoder import Op
from common.emulator.lanes import Lanes
from common.emulator.observer import Observer, Probe
from common.emulator.warp import Warp
from ladder.step import Step

TILES, K = 3, 3072
_STORE_CYCLES = 40
"""Only so that a store is wide enough to see."""


class _Stores(Observer):
    def __init__(self) -> None:
        self.spans: list[Span] = []

    def probe(self, op: Op) -> Probe | None:
        def note(warp: Warp, lanes: Lanes) -> None:
            if warp.index == 0:
                end = warp.time + _STORE_CYCLES
                self.spans.append(Span(warp.cta.index, "stores", warp.time, end, op.site))

        return note if op.site.opcode.startswith("st.global") else None


def trace(step: Step) -> list[Span]:
    """Of the first CTA of one pair that computes three tiles. One warp's stores are a unit too."""
    options: dict[str, Any] = {"sm_count": 2, "trace": True, "observer": (stores := _Stores())}
    spans = [*step.count(256, 256 * TILES, K, **options).trace, *stores.spans]
    return [span for span in spans if span.cta == 0]


def drains(spans: list[Span]) -> list[float]:
    """The cycles from each tile's first store to its last."""
    return [tile[-1].start - tile[0].start for tile in _by_tile(spans, "stores", "st.")]


def gaps(spans: list[Span]) -> list[float]:
    """The cycles from one tile's last MMA to the next tile's first."""
    tiles = _by_tile(spans, "tensor cores", "tcgen05.mma")
    return [after[0].start - before[-1].end for before, after in pairwise(tiles)]


def _by_tile(spans: list[Span], unit: str, opcode: str) -> list[list[Span]]:
    chosen = [s for s in spans if s.unit == unit and s.site.opcode.startswith(opcode)]
    each = len(chosen) // TILES
    return [chosen[first : first + each] for first in range(0, len(chosen), each)]

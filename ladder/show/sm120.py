"""The pictures that notebooks draw of an SM120 step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from common.bench import published
from common.display import diagrams, sm120
from common.display.style import UNITS, Picture
from common.nvfp4.scale_layout import Layout
from common.runtime.operands import Tiling, count_tiles
from ladder.show.speed import SIDES
from ladder.step import Step
from ladder.step11 import traffic


def cache_traffic(steps: Mapping[str, Step]) -> Picture:
    """Each step's hit rate and reads from DRAM, in a model of the RTX PRO 6000's L2."""
    gpu, found = published.load("sm120"), {}
    for name, step in steps.items():
        roles: Any = step.roles
        found[name] = {
            side: traffic.simulate(
                roles.schedule, roles.geometry, (side, side, side), gpu["sm_count"], gpu["l2_bytes"]
            )
            for side in SIDES
        }
    return sm120.cache_traffic(found, gpu["l2_bytes"])


def banks(title: str, layout: Layout) -> Picture:
    """Where the scales of 16 rows of A lie, which is what one warp reads with one instruction."""
    words = [layout.offset(row, 0, 4) // 4 for row in range(16)]
    groups = np.full((max(words) // 32 + 1, 32), -1)
    labels = np.full(groups.shape, "", dtype=object)
    for row, word in enumerate(words):
        line, bank = divmod(word, 32)
        taken = (groups[:, bank] >= 0).any()
        groups[line, bank], labels[line, bank] = taken, row
    lines = [f"bytes {128 * line}–{128 * line + 127}" for line in range(len(groups))]
    key = {"read in the first pass": UNITS["scales"], "needs another pass": UNITS["look here"]}
    return diagrams.grid(title, groups, labels, across="bank", rows=lines, key=key)


def occupancy(m: int, n: int, tilings: Mapping[str, Tiling], gpu: str, sm_count: int) -> Picture:
    """Which SMs are busy, and for how long, under each tiling."""
    work = {
        name: (int(np.prod(count_tiles(m, n, tiling))), tiling.tile_m)
        for name, tiling in tilings.items()
    }
    return sm120.occupancy(f"{m} × {n} on the {sm_count} SMs of {gpu}", work, sm_count)

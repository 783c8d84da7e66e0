"""A schedule that deals out patches: rectangles of tiles, with one pair of CTAs on each tile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product, zip_longest
from types import SimpleNamespace
from typing import Any, Self

from common.device import dsl, thread
from common.device.cta import Cta
from common.runtime.launch import Parameter
from common.runtime.operands import Problem, Tiling
from common.runtime.targets import SM103
from common.schedule import Schedule, Tile
from common.sizes import ceil_div
from ladder.step00.geometry import PAIR

SIDES = (1, 2, 4)
"""A patch's sides, in tiles. Each divides a stage of scales into whole lines of 128 bytes."""
MOST_CTAS = 16


@dataclass(frozen=True)
class Patches(Schedule):
    """Consecutive CTAs form a team, and the teams take the patches in turn.

    A CTA's tiles follow from its index alone. So each tile is computed once, whether a team runs
    as one cluster or as separate pairs. The sizes are arguments, and all share one build.
    """

    rows: int = field(default=4, metadata=dsl.HOST_ONLY)
    columns: int = field(default=2, metadata=dsl.HOST_ONLY)

    def __post_init__(self) -> None:
        if self.rows not in SIDES or self.columns not in SIDES or self.team > MOST_CTAS:
            raise ValueError(
                f"no cluster holds {self.rows}×{self.columns} tiles. Each side is 1, 2 or 4, and "
                f"there are at most {MOST_CTAS // PAIR} tiles"
            )

    @property
    def team(self) -> int:
        """The CTAs of a patch."""
        return PAIR * self.rows * self.columns

    def order(self, turn: dsl.Int32, sizes: Any) -> tuple[Any, Any]:
        """The row and column of patch number `turn`: down each column of patches in turn."""
        return turn % sizes.patches_down, turn // sizes.patches_down

    def a_policy(self, cta: Cta[Any], tile: Tile) -> dsl.Int64 | None:
        """What the L2 is told about A as this tile loads it."""
        return None

    def first(self, cta: Cta[Any]) -> Tile:
        pair = thread.cta_index() >> 1
        return self._tile(cta, pair >> cta.args.row_bits + cta.args.column_bits)

    def next(self, cta: Cta[Any], tile: Tile) -> Tile:
        return self._tile(cta, tile.turn + cta.args.teams)

    def _tile(self, cta: Cta[Any], turn: dsl.Int32) -> Tile:
        """A patch may hang over C's edge. A pair out there still loads its slices for the rest."""
        args, pair = cta.args, thread.cta_index() >> 1
        down, across = map(dsl.Int32, self.order(dsl.Uint32(turn), args))
        row = down << args.row_bits | low_bits(pair, args.row_bits)
        column = across << args.column_bits | low_bits(pair >> args.row_bits, args.column_bits)
        return Tile(turn, row, column, turn < args.patches_down * args.patches_across)

    def fitted(self, rows: int, columns: int, pairs: int) -> Self:
        """With patches that are no larger than C's tiles, and that `pairs` can compute at once."""
        height = max(side for side in SIDES if side <= min(self.rows, rows))
        width = max(side for side in SIDES if side <= min(self.columns, columns))
        while height * width > max(1, pairs):
            height, width = (height // 2, width) if height > width else (height, width // 2)
        return replace(self, rows=height, columns=width)

    def for_problem(self, problem: Problem, tiling: Tiling) -> Self:
        return self.fitted(*problem.tiles(tiling), problem.sm_count // PAIR)

    def sizes(self, rows: int, columns: int, pairs: int) -> dict[str, int]:
        """The kernel's arguments, once the patches have been fitted to C."""
        down, across = ceil_div(rows, self.rows), ceil_div(columns, self.columns)
        return {
            "patches_down": down,
            "patches_across": across,
            "row_bits": self.rows.bit_length() - 1,
            "column_bits": self.columns.bit_length() - 1,
            "teams": min(down * across, max(1, pairs * PAIR // self.team)),
        }

    def parameters(self) -> Mapping[str, Parameter]:
        return dict.fromkeys(self.sizes(1, 1, 1), Parameter.INT32)

    def arguments_for(self, problem: Problem, tiling: Tiling) -> dict[str, Any]:
        fitted = self.for_problem(problem, tiling)
        return fitted.sizes(*problem.tiles(tiling), problem.sm_count // PAIR)

    def ctas(self, problem: Problem, geometry: Any) -> int:
        teams: int = self.arguments_for(problem, geometry)["teams"]
        return teams * self.for_problem(problem, geometry).team

    def routes(self, rows: int, columns: int, clusters: int) -> list[list[tuple[int, int]]]:
        """Each pair's tiles inside C, when the GPU has room for `clusters` pairs."""
        patch = self.fitted(rows, columns, clusters)
        sizes = SimpleNamespace(**patch.sizes(rows, columns, clusters))
        turns = range(sizes.patches_down * sizes.patches_across)
        patches = [patch.order(turn, sizes) for turn in turns]
        routes = []
        for team, column, row in product(*map(range, (sizes.teams, patch.columns, patch.rows))):
            mine = patches[team :: sizes.teams]
            tiles = [(y * patch.rows + row, x * patch.columns + column) for y, x in mine]
            routes.append([(y, x) for y, x in tiles if y < rows and x < columns])
        return routes

    def place(self, turn: int, rows: int, columns: int) -> tuple[int, int]:
        """On the host alone, wave after wave, for the pairs of a GB300."""
        waves = zip_longest(*self.routes(rows, columns, SM103.sm_count // PAIR))
        tiles: list[tuple[int, int]] = [tile for wave in waves for tile in wave if tile]
        return tiles[turn]


def low_bits(value: dsl.Int32, count: dsl.Int32) -> dsl.Int32:
    return value & (1 << count) - 1

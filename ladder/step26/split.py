"""One cluster for each tile. Its CTAs take equal stretches of K, in the order of their ranks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from common.device import dsl
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.launch import Kernel, Launch
from common.runtime.operands import Problem
from common.schedule import Tile
from common.sizes import Shape, ceil_div
from ladder.step20.geometry import DecodingGeometry, Geometry
from ladder.step20.kernel import load_packed
from ladder.step20.roles import Persistent, Roles
from ladder.thin.split import MOST_SPLIT, stretch_length


@dataclass(frozen=True)
class ShortGeometry(DecodingGeometry):
    """step20's stages, for a tile of half the height."""

    # Twice the tiles need half the split, and a cluster of two is the largest that fills the GPU.
    tile_m: int = 128
    stages: int = 6
    default_shape: ClassVar[Shape] = (136, 264, 784)
    """What `verify` checks: ragged, and long enough for one tile to wrap the ring."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if ATOM_ROWS % self.tile_n:
            raise ValueError(
                f"tile_n is {self.tile_n}, and must divide {ATOM_ROWS}, or a tile's scales could "
                "lie in two atoms"
            )


@dataclass(frozen=True)
class SplitK(Persistent):
    """The cluster's size is an attribute of the launch, so one build serves every split."""

    most: int = MOST_SPLIT
    dependent: bool = False
    """Start while the launch before, whatever it is, still runs."""

    def split(self, tiles: int, stages: int, sm_count: int) -> int:
        """As many CTAs for a tile as there are SMs to spare, and none left with nothing to do."""
        # A cluster must fit in one GPC. Pairs fill any, but larger ones leave up to a quarter idle.
        pair, more = min(2, sm_count // tiles), sm_count * 3 // 4 // tiles
        wanted = min(self.most, max(1, pair, more))
        return ceil_div(stages, ceil_div(stages, wanted))

    def stretches(self, problem: Problem, geometry: Geometry) -> tuple[int, int]:
        (rows, columns), stages = problem.tiles(geometry), ceil_div(problem.k, geometry.stage_k)
        split = self.split(rows * columns, stages, problem.sm_count)
        return split, stretch_length(problem.k, geometry.stage_k, split)

    def launch(
        self,
        kernel: Kernel,
        problem: Problem,
        geometry: Geometry,
        args: Mapping[str, Any],
        dependent: bool,
    ) -> Launch:
        # To the kernel, K is one stretch. The last may run past the end, where TMA reads zeros.
        (rows, columns), (split, k) = problem.tiles(geometry), self.stretches(problem, geometry)
        ctas, dependent = rows * columns * split, dependent or self.dependent
        return Launch(kernel, ctas, {**args, "k": k}, dependent, cluster=split)


def load_own_stretch(
    cta: Cta[Roles[DecodingGeometry]], tile: Tile, k: dsl.Int32, cursor: Cursor
) -> None:
    load_packed(cta, tile, cta.rank * cta.args.k + k, cursor)

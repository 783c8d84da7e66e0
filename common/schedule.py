"""A persistent kernel's schedule: which tiles of C each cluster computes, and in what order."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from common.device import dsl, thread
from common.device.cta import Cta
from common.device.shared import Buffer, SharedPlan
from common.runtime.launch import Kernel, Parameter
from common.runtime.operands import Problem, Tiling
from common.sizes import Shape


class Tile(NamedTuple):
    """A cluster's current tile. `row` and `column` count tiles, not values."""

    turn: dsl.Int32
    row: dsl.Int32
    column: dsl.Int32
    exists: dsl.Boolean


@dataclass(frozen=True)
class Schedule(dsl.Fixed, abc.ABC):
    """What every ladder asks of a schedule. By default, tiles are dealt to the clusters like cards.

    Every role walks the schedule for itself, so no tile number is ever passed between warps.
    """

    knows_sides: ClassVar[bool] = False
    """The first half of its routes runs on one side of the L2, and the rest on the other."""
    steals: ClassVar[bool] = False
    """Its grid has a cluster for each tile, and yet running clusters take the others' over."""

    def for_shape(self, shape: Shape) -> Self:
        """This schedule, with whatever depends on the shape settled."""
        return self

    def parameters(self) -> Mapping[str, Parameter]:
        return {"tile_rows": Parameter.INT32, "tile_columns": Parameter.INT32}

    def arguments(self, rows: int, columns: int) -> dict[str, Any]:
        return {"tile_rows": rows, "tile_columns": columns}

    def arguments_for(self, problem: Problem, tiling: Tiling) -> dict[str, Any]:
        return self.arguments(*problem.tiles(tiling))

    def kernels(self) -> dict[str, Kernel]:
        """Any that the host runs to make the arguments."""
        return {}

    def buffers(self) -> Mapping[str, Buffer]:
        """Any shared memory that the schedule needs."""
        return {}

    def shared(self, geometry: Any, walkers: int) -> SharedPlan:
        """The CTA's whole plan, when `walkers` warps each walk the schedule."""
        plan: SharedPlan = geometry.shared
        return plan.with_buffers(self.buffers())

    def ctas(self, problem: Problem, geometry: Any) -> int:
        return problem.persistent_ctas(geometry)

    def routes(self, rows: int, columns: int, clusters: int) -> list[list[tuple[int, int]]]:
        """Each cluster's tiles in turn, if all take equally long. It runs on the host."""
        tiles = [self.place(turn, rows, columns) for turn in range(rows * columns)]
        return [tiles[first::clusters] for first in range(clusters)]

    def set_up(self, cta: Cta[Any]) -> None:
        """One lane of each CTA runs this, before the cluster's first barrier."""

    def for_whole_warp(self) -> Self:
        """The schedule for a role that all 32 lanes walk together."""
        return self

    @abc.abstractmethod
    def place(self, turn: dsl.Int32, rows: dsl.Int32, columns: dsl.Int32) -> tuple[Any, Any]:
        """The row and column of tile number `turn`. Plots call this with Python integers."""

    def first(self, cta: Cta[Any]) -> Tile:
        return self._tile(cta, thread.cluster_index())

    def next(self, cta: Cta[Any], tile: Tile) -> Tile:
        return self._tile(cta, tile.turn + thread.cluster_count())

    def _tile(self, cta: Cta[Any], turn: dsl.Int32) -> Tile:
        rows, columns = cta.args.tile_rows, cta.args.tile_columns
        # Unsigned, because a signed division must also round towards minus infinity.
        row, column = self.place(dsl.Uint32(turn), dsl.Uint32(rows), dsl.Uint32(columns))
        return Tile(turn, dsl.Int32(row), dsl.Int32(column), turn < rows * columns)


@dataclass(frozen=True)
class RowMajor(Schedule):
    """Number the tiles along each row in turn."""

    def place(self, turn: dsl.Int32, rows: dsl.Int32, columns: dsl.Int32) -> tuple[Any, Any]:
        return turn // columns, turn % columns

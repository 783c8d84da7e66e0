"""A schedule that follows a table from the host, in which each side of the L2 has its routes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any, ClassVar, Self

import torch

from common.bench import sides as probe
from common.bench.sides import MOST_SMS, Sides
from common.device import dsl, mbarrier, memory, thread
from common.device.cta import Cta
from common.device.shared import Buffer
from common.runtime import gpu, scratch
from common.runtime.launch import Kernel, Parameter
from common.runtime.operands import Problem, Tiling
from common.runtime.targets import SM103
from common.schedule import Schedule, Tile
from common.sizes import Shape
from ladder.step00.geometry import PAIR
from ladder.step09 import orders
from ladder.step09.orders import Grid, Order, Place, Routes

END = -1
"""The table's entry after a route's last tile."""
_SIDE_WORDS = [f"sides_{word}" for word in range(MOST_SMS // 64)]


@dataclass(frozen=True)
class Routed(Schedule):
    """Each cluster claims a route of its own side, and reads its tiles from the table.

    A claim takes a trip to memory, which no load should wait for. So cluster i starts with the
    first tile of route i, whichever side that was meant for, and claims while that tile runs.
    """

    order: Order = field(default=orders.by_shape, metadata=dsl.HOST_ONLY)
    """By default, the one that suits the shape."""
    per_shape: Mapping[Shape, Order] = field(default_factory=dict, metadata=dsl.HOST_ONLY)
    """Other orders, for the shapes that prefer them."""
    sides: Sides | None = field(default=None, metadata=dsl.HOST_ONLY)
    """By default a GPU is probed, and an emulated one is split in half."""
    whole_warp: bool = False
    knows_sides: ClassVar[bool] = True

    def for_whole_warp(self) -> Routed:
        return replace(self, whole_warp=True)

    def for_shape(self, shape: Shape) -> Self:
        """This schedule with its order settled."""
        order = self.per_shape.get(shape, self.order)
        return replace(self, order=orders.for_shape(shape) if order is orders.by_shape else order)

    def set_up(self, cta: Cta[Any]) -> None:
        mbarrier.init(cta.shared.route_claimed[0], 1)
        mbarrier.fence_inits()
        memory.prefetch(_entry(cta, thread.cluster_index(), 0))

    def first(self, cta: Cta[Any]) -> Tile:
        claim_route(cta)
        return self._tile(cta, dsl.Int32(0), route=thread.cluster_index())

    def next(self, cta: Cta[Any], tile: Tile) -> Tile:
        mbarrier.wait_asleep(cta.shared.route_claimed[0], 0, scope="cluster")
        return self._tile(cta, tile.turn + 1, route=memory.load_shared(cta.shared.route[0]))

    def _tile(self, cta: Cta[Any], turn: dsl.Int32, route: dsl.Int32 = 0) -> Tile:
        entry = memory.load_global(_entry(cta, route, turn))
        if self.whole_warp:
            # To ptxas a loaded value may differ from lane to lane, until redux.sync says otherwise.
            # A lane on its own needs no such hint, and one would hide from ptxas that it is alone.
            entry = thread.smallest_in_warp(entry)
        row = entry >> cta.args.column_bits
        return Tile(turn, row, entry - (row << cta.args.column_bits), entry != END)

    def routes(self, rows: int, columns: int, clusters: int) -> Routes:
        """Settle the order with `for_shape` first, if K is known."""
        return self.order(_grid(rows, columns, clusters, self.sides or (0, 1)))

    def place(self, turn: int, rows: int, columns: int) -> Place:
        """On the host alone, wave after wave, for the pairs of a GB300 or of the SMs in `sides`."""
        clusters = (len(self.sides) if self.sides else SM103.sm_count) // PAIR
        waves = zip_longest(*self.routes(rows, columns, min(clusters, rows * columns)))
        tiles: list[Place] = [tile for wave in waves for tile in wave if tile]
        return tiles[turn]

    def kernels(self) -> dict[str, Kernel]:
        return {probe.PROBE.name: probe.PROBE}

    def buffers(self) -> Mapping[str, Buffer]:
        return {"route_claimed": Buffer(mbarrier.BYTES, align=8), "route": Buffer(4, align=4)}

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            **dict.fromkeys(("routes", "claims"), Parameter.CONSTANT),
            **dict.fromkeys(("route_length", "column_bits"), Parameter.INT32),
            **dict.fromkeys(_SIDE_WORDS, Parameter.INT64),
        }

    def arguments_for(self, problem: Problem, tiling: Tiling) -> dict[str, Any]:
        device, sides = problem.c.device, self._sides(problem, tiling)
        clusters = problem.persistent_ctas(tiling) // tiling.cluster
        grid = _grid(*problem.tiles(tiling), clusters, sides)
        order = self.for_shape((problem.m, problem.n, problem.k)).order
        table = route_table(order, grid, device)
        return {
            "routes": table,
            "claims": scratch.zeroed_word(device),
            "route_length": table.shape[1],
            "column_bits": _column_bits(grid),
            **_as_words(sides),
        }

    def _sides(self, problem: Problem, tiling: Tiling) -> Sides:
        if self.sides:
            return self.sides
        if problem.c.is_cuda:
            return probe.sides_of(gpu.gpu_at(problem.c.device.index))
        second = problem.sm_count // (2 * tiling.cluster) * tiling.cluster
        return probe.split_at(problem.sm_count - second, second)


@dsl.jit
def claim_route(cta: Cta[Any]) -> None:
    """Side 0 takes routes from the front of the table, and side 1 from the back.

    There are as many claims as routes, so the two ends meet and each route is taken once, wherever
    the clusters land. A side that gets more clusters than expected just reaches past the middle.
    """
    if (thread.index() == 0) & (cta.rank == 0):  # An epilogue thread, which has nothing to do yet.
        side, last = side_of_this_sm(cta.args), thread.cluster_count() - 1
        before = memory.fetch_and_add(cta.args.claims, 1 + side * 0xFFFF)  # Two 16-bit counts.
        front, back = before & 0xFFFF, before >> 16
        broadcast_route(cta, route=front + side * (last - back - front))
        if front + back == last:
            memory.store_global_word(cta.args.claims, 0)  # For the next launch.


def broadcast_route(cta: Cta[Any], route: dsl.Int32) -> None:
    """Send the claimed route to every CTA of the cluster."""
    word, barrier = cta.shared.route[0], cta.shared.route_claimed[0]
    ranks = range(cta.roles.geometry.cluster)
    mbarrier.publish_word(
        route, [(memory.in_cta(word, r), memory.in_cta(barrier, r)) for r in ranks]
    )


def _entry(cta: Cta[Any], route: dsl.Int32, turn: dsl.Int32) -> dsl.Int64:
    return cta.args.routes + (route * cta.args.route_length + turn) * 4


def side_of_this_sm(args: Any) -> dsl.Int32:
    """The sides come as bits in the arguments, which costs no trip to memory."""
    sm, bits = thread.sm_index(), dsl.Int64(0)
    for word, name in enumerate(_SIDE_WORDS):
        bits = dsl.Int64(dsl.select_(sm >> 6 == word, getattr(args, name), bits))
    return dsl.Int32(bits >> (sm & 63)) & 1


@functools.cache  # For good: a captured graph may refer to a table, and each is a few kilobytes.
def route_table(order: Order, grid: Grid, device: torch.device) -> torch.Tensor:
    """[route, turn]: each entry is a tile's row and column, packed, or END."""
    routes = order(grid)
    if len(routes) != grid.clusters or sorted(chain(*routes)) != grid.tiles:
        raise ValueError(
            f"an order must give {grid.clusters} routes that hold each of the {grid.rows}×"
            f"{grid.columns} tiles once. It gave {len(routes)} routes, with "
            f"{sum(map(len, routes))} tiles of which {len(set(chain(*routes)))} differ"
        )
    routes = _none_empty(routes)
    length, bits = max(map(len, routes)) + 1, _column_bits(grid)
    entries = [[row << bits | column for row, column in route] for route in routes]
    padded = [route + [END] * (length - len(route)) for route in entries]
    return scratch.constant(padded, device)


def _none_empty(routes: Routes) -> Routes:
    """A cluster with no first tile would leave before it had followed the route that it claims."""
    routes = [list(route) for route in routes]
    for route in routes:
        if not route and len(longest := max(routes, key=len)) > 1:
            route.append(longest.pop())
    return routes


def _grid(rows: int, columns: int, clusters: int, sides: Sides) -> Grid:
    second = round(clusters * sum(sides) / len(sides))
    return Grid(rows, columns, split=(clusters - second, second))


def _column_bits(grid: Grid) -> int:
    return (grid.columns - 1).bit_length()


@functools.cache
def _as_words(sides: Sides) -> dict[str, int]:
    bits = sum(side << sm for sm, side in enumerate(sides[:MOST_SMS]))
    data = bits.to_bytes(MOST_SMS // 8, "little")
    return dict(zip(_SIDE_WORDS, memoryview(data).cast("q"), strict=True))

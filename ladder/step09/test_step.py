"""Rows of tiles stay on one side of the L2, and each tile is computed once whatever happens."""

from itertools import chain

import pytest
import torch

from common.bench.l2_model import Footprint, simulate, waves_of
from common.bench.sides import split_at
from common.device import dsl
from common.emulator import emulate
from common.nvfp4.cases import exact_case
from common.runtime.operands import Problem, count_tiles
from ladder.step09 import STEP, orders, routes
from ladder.step09.orders import Grid
from ladder.step09.routes import Routed
from ladder.testing import count_sass, tcgen05_main_loop

SPLITS = [(38, 38), (36, 40), (37, 39)]
"""The article's 76/76, 72/80 and 74/78 SMs, in clusters."""


def holds(step):
    """At 8192³, no row of tiles is computed on both sides of the L2."""
    rows, columns = count_tiles(8192, 8192, step.roles.geometry)
    routes = step.roles.schedule.routes(rows, columns, clusters := 76)
    first, second = (
        {row for route in side for row, _ in route}
        for side in (routes[: clusters // 2], routes[clusters // 2 :])
    )
    return first.isdisjoint(second)


@pytest.mark.parametrize("split", SPLITS, ids=str)
def test_at_8192_each_side_owns_whole_rows_and_no_wave_is_added(split):
    found = orders.owned(Grid(32, 32, split))
    first, second = (
        {row for row, _ in chain(*part)} for part in (found[: split[0]], found[split[0] :])
    )
    assert first.isdisjoint(second)
    assert max(map(len, found)) == 14


@pytest.mark.parametrize("split", SPLITS, ids=str)
def test_ownership_sends_the_least_across(split):
    def crossed(order):
        waves = waves_of(order(Grid(32, 32, split)), split[0])
        return simulate(waves, Footprint.nvfp4(256, 256, 8192), 128 << 20, sides=2).crossed

    assert min(orders.ORDERS, key=crossed) is orders.owned


def launch_on(sms, sides, order=orders.owned, planned_for=8, seed=0):
    """Plan for one GPU, and run twice on another that has `sms` SMs."""
    case, c = exact_case(700, 520, 16), torch.empty(700, 528, dtype=torch.float16)
    roles = STEP.but(schedule=Routed(order, sides=sides)).roles
    (launch,) = roles.plan(Problem(case.a, case.b, c, planned_for))
    for _ in range(2):
        c.fill_(torch.nan)
        counters = emulate(STEP.ptx, **launch.settings(), sm_count=sms, seed=seed)
        case.check(c[:, :520])
        assert counters["mma_instructions"] == 3 * 3  # One a tile, so none was computed twice.


@pytest.mark.parametrize(
    ("sms", "sides"),
    [
        pytest.param(8, split_at(2, 6), id="an uneven split"),
        pytest.param(8, split_at(8, 0), id="no clear split", marks=pytest.mark.full),
        pytest.param(2, split_at(4, 4), id="every cluster lands on the same two SMs"),
        pytest.param(16, split_at(4, 4), id="on SMs that were not probed", marks=pytest.mark.full),
        pytest.param(6, (1, 0) * 4, id="the probe was wrong", marks=pytest.mark.full),
    ],
)
def test_each_tile_is_computed_once_wherever_clusters_land(sms, sides):
    launch_on(sms, sides)


@pytest.mark.full
@pytest.mark.parametrize(
    "order", orders.ORDERS + orders.ARTICLE_ORDERS, ids=lambda order: order.__name__
)
def test_every_order_runs(order):
    launch_on(8, split_at(4, 4), order, seed=1)


@dsl.jit
def store_the_side(cta, row, column, pairs):
    STEP.roles.store(cta, row, column, [routes.side_of_this_sm(cta.args)] * len(pairs))


@pytest.mark.full
@pytest.mark.parametrize("first", [76, 72, 74])
def test_in_the_kernel_each_row_after_the_first_wave_is_computed_on_its_own_side(first):
    sides = split_at(first, 152 - first)
    step = STEP.but(schedule=Routed(sides=sides), store=store_the_side)
    case = exact_case(152 * 256, 16, 16)
    by_row = step(case.a, case.b, races=False, seed=first).view(torch.int32)[::256, 0]
    # Each side has two waves of rows. A cluster takes its first tile before it has a route.
    first_side, second_side = by_row[:first], by_row[first:]
    assert first_side[first // 2 :].tolist() == [0] * (first // 2)
    assert second_side[76 - first // 2 :].tolist() == [1] * (76 - first // 2)


def test_a_shape_can_have_its_own_order_without_a_new_build():
    schedule = Routed(orders.row_major, per_shape={(1024, 1024, 16): orders.hilbert})

    def second_tile(m):
        case = exact_case(m, 1024, 16)
        problem = Problem(case.a, case.b, torch.empty(0), sm_count=2)
        return schedule.arguments_for(problem, STEP.roles.geometry)["routes"][0, 2].item()

    assert (second_tile(1024), second_tile(768)) == (1 << 2 | 1, 0 << 2 | 2)
    assert STEP.but(schedule=schedule).ptx == STEP.ptx


def test_an_order_that_leaves_a_cluster_idle_still_computes_every_tile():
    launch_on(8, split_at(4, 4), lambda grid: [[], grid.tiles, [], []])


def test_no_load_waits_for_the_claim():
    slow = STEP.with_ptx(STEP.ptx.replace("atom.relaxed", "nanosleep.u32 9000; atom.relaxed"))
    trace = slow.count(256, 512, 16, sm_count=2, trace=True).trace
    starts = sorted(span.start for span in trace if span.unit == "TMA")
    assert starts[7] < 4000 < starts[8]  # Both CTAs' four loads for the first tile, then the rest.


def test_an_order_that_loses_a_tile_is_refused():
    with pytest.raises(ValueError, match="each of the 2×2 tiles once"):
        routes.route_table(lambda grid: [grid.tiles[1:]], Grid(2, 2, (1, 0)), torch.device("cpu"))


def test_the_route_is_read_with_redux_and_the_main_loop_stays_free_of_elections():
    assert "redux.sync.min" in STEP.ptx
    assert count_sass(STEP, "CREDUX") == 2
    assert tcgen05_main_loop(STEP.sass)["ELECT"] == 0

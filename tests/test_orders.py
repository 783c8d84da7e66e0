"""The orders of tiles that a route table can hold."""

from itertools import chain, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder.step09 import STEP, orders
from ladder.step09.orders import Grid

splits = st.tuples(st.integers(0, 40), st.integers(0, 40)).filter(sum)
every_order = st.sampled_from(orders.ORDERS + orders.ARTICLE_ORDERS)
owning = st.sampled_from([orders.owned, *orders.ARTICLE_ORDERS[2:]])


@given(st.integers(1, 40), st.integers(1, 40), splits, every_order)
def test_every_order_holds_each_tile_once_in_the_fewest_waves(rows, columns, split, order):
    grid = Grid(rows, columns, split)
    routes = order(grid)
    assert len(routes) == grid.clusters
    assert sorted(chain(*routes)) == grid.tiles
    assert max(map(len, routes)) == -(-rows * columns // grid.clusters)


@given(st.integers(1, 40), st.integers(1, 40), splits.filter(all), owning)
def test_the_sides_share_one_row_at_most(rows, columns, split, order):
    routes = order(Grid(rows, columns, split))
    first, second = ({r for r, _ in chain(*p)} for p in (routes[: split[0]], routes[split[0] :]))
    assert len(first & second) <= 1


def test_the_hilbert_curve_only_steps_to_neighbours():
    (route,) = orders.hilbert(Grid(16, 16, (1, 0)))
    assert {abs(a[0] - b[0]) + abs(a[1] - b[1]) for a, b in pairwise(route)} == {1}


def test_a_pocket_is_finished_before_the_next():
    (route,) = orders.pockets(Grid(16, 16, (1, 0)))
    assert sorted(route[64:128]) == [(row, column) for row in range(8, 16) for column in range(8)]


def test_the_articles_plain_order_goes_down_the_columns():
    assert orders.plain(Grid(2, 2, (1, 0))) == [[(0, 0), (1, 0), (0, 1), (1, 1)]]
    assert orders.owned_plain(Grid(4, 2, (1, 1)))[1] == [(2, 0), (3, 0), (2, 1), (3, 1)]


def test_the_articles_pockets_snake_along_n():
    (route,) = orders.pockets_8x8(Grid(16, 16, (1, 0)))
    assert route[::64] == [(0, 0), (0, 8), (8, 8), (8, 0)]
    assert orders.owned_pockets_8x4(Grid(32, 8, (1, 1)))[1][::32] == [
        (16, 0),
        (16, 4),
        (24, 4),
        (24, 0),
    ]


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((4096, 4096, 4096), orders.owned_plain),
        ((8192, 8192, 8192), orders.owned_pockets_8x8),
        ((8192, 8192, 16384), orders.owned_hilbert),
        ((12288, 12288, 12288), orders.owned_pockets_8x4),
        ((12288, 16384, 12288), orders.owned_hilbert),
    ],
)
def test_step09_chooses_by_shape_as_the_article_does(shape, order):
    assert STEP.roles.schedule.for_shape(shape).order is order

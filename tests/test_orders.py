"""The orders of tiles that a route table can hold."""

from itertools import chain, pairwise

from hypothesis import given
from hypothesis import strategies as st

from ladder.step09 import orders
from ladder.step09.orders import Grid

splits = st.tuples(st.integers(0, 40), st.integers(0, 40)).filter(sum)


@given(st.integers(1, 40), st.integers(1, 40), splits, st.sampled_from(orders.ORDERS))
def test_every_order_holds_each_tile_once_in_the_fewest_waves(rows, columns, split, order):
    grid = Grid(rows, columns, split)
    routes = order(grid)
    assert len(routes) == grid.clusters
    assert sorted(chain(*routes)) == grid.tiles
    assert max(map(len, routes)) == -(-rows * columns // grid.clusters)


@given(st.integers(1, 40), st.integers(1, 40), splits.filter(all))
def test_the_sides_share_one_row_at_most(rows, columns, split):
    routes = orders.owned(Grid(rows, columns, split))
    first, second = ({r for r, _ in chain(*p)} for p in (routes[: split[0]], routes[split[0] :]))
    assert len(first & second) <= 1


def test_the_hilbert_curve_only_steps_to_neighbours():
    (route,) = orders.hilbert(Grid(16, 16, (1, 0)))
    assert {abs(a[0] - b[0]) + abs(a[1] - b[1]) for a, b in pairwise(route)} == {1}


def test_a_pocket_is_finished_before_the_next():
    (route,) = orders.pockets(Grid(16, 16, (1, 0)))
    assert sorted(route[64:128]) == [(row, column) for row in range(8, 16) for column in range(8)]

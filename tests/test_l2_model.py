"""The L2 simulation, on cases that can be worked by hand."""

from common.bench.l2_model import Footprint, Visit, simulate

PANELS = Footprint(a=1024, b=2048, c=0)
ROW_BY_ROW = [[Visit(row, column) for column in range(4)] for row in range(3)]


def test_a_large_cache_reads_each_panel_once():
    traffic = simulate(ROW_BY_ROW, PANELS, l2_bytes=1 << 20)
    assert (traffic.requested, traffic.dram, traffic.crossed) == (12 * 3072, 3 * 1024 + 4 * 2048, 0)


def test_a_small_cache_shares_panels_only_within_a_wave():
    assert simulate(ROW_BY_ROW, PANELS, l2_bytes=4096).dram == 3 * (1024 + 4 * 2048)


def test_output_pushes_operands_out():
    assert simulate(ROW_BY_ROW, PANELS._replace(c=0), 12_000).hit_rate > 0.69
    assert simulate(ROW_BY_ROW, PANELS._replace(c=3000), 12_000).hit_rate == 0.25


def test_half_of_what_each_side_reads_crosses_once():
    shared_row = [[Visit(0, 0, side=0), Visit(0, 1, side=1)]] * 2
    traffic = simulate(shared_row, PANELS, l2_bytes=1 << 20, sides=2)
    assert (traffic.dram, traffic.crossed) == (1024 + 2 * 2048, 1024 + 2048)

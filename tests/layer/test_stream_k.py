"""Stream-K, and the choice among the Hopper kernel's tilings."""

import collections
import itertools
from dataclasses import replace

import pytest
import torch

from common.runtime.gpu import current_gpu
from ladder.benchmark import layer_fit, layer_trials
from ladder.layer import choice, tilings
from ladder.layer.stream_k import share_out

NARROW = tilings.persistent(16)


def test_every_stage_is_dealt_once():
    for tiles, stages, ctas, split in itertools.product(
        (1, 3, 7, 8, 13), (1, 2, 5, 17), (1, 4, 7), (1, 2, 3, 16, None)
    ):
        plan, dealt = share_out(tiles, stages, ctas, split), collections.Counter()
        for cta in range(plan.ctas):
            pieces = plan.pieces_of(cta)
            assert 0 < len(pieces) <= -(-plan.whole_tiles // plan.ctas) + 2
            dealt.update(dict(pieces))
        assert plan.ctas <= ctas
        assert dealt == dict.fromkeys(range(tiles), stages)


def test_equal_shares_leave_no_sm_a_stage_more_than_it_must_have():
    plan = share_out(40, 136, 132, None)
    longest = max(sum(stages for _, stages in plan.pieces_of(cta)) for cta in range(plan.ctas))
    assert longest == -(-40 * 136 // 132)


@pytest.mark.parametrize(
    ("tiling", "shape", "sms"),
    [
        (replace(NARROW, split=None), (13, 300, 784), 2),  # A whole wave, and then a share.
        (replace(NARROW, split=None), (20, 70, 1040), 3),  # One share spans two tiles.
        (replace(NARROW, split=16).variant(dtype=torch.float16), (5, 70, 1296), 8),  # Six pieces.
        (replace(tilings.persistent(128, fp8=True), split=2), (20, 70, 272), 2),
    ],
    ids=["after-a-wave", "two-tiles", "many-pieces", "fp8"],
)
def test_right_on_ragged_shapes_in_strict_mode(tiling, shape, sms):
    assert tiling.sharing(shape, sms).shared_tiles
    assert "exact data" in str(tiling.verify(*shape, on="emulator", strict=True, sm_count=sms))


@pytest.mark.parametrize("split", [0, 16, None])
def test_a_cluster_that_cannot_be_launched_is_refused_by_name(split):
    with pytest.raises(ValueError, match=f"split is {split}"):
        replace(tilings.split(144, consumers=1), split=split)


def test_limits_refuses_a_shared_wave_rather_than_count_whole_tiles():
    with pytest.raises(ValueError, match=r"shares its last wave.*choice\.microseconds"):
        replace(NARROW, split=3).limits(16, 5120, 17408, "H100")


def test_a_cluster_that_does_not_fit_costs_a_wave():
    tiling, shape = replace(tilings.split(128), split=3), (128, 5120, 17408)  # 40 clusters.
    waves = [
        choice.work_of(tiling, shape, 132, choice.Room((132, 66, fit, 32), (264,) * 4)).waves
        for fit in (39, 40)
    ]
    assert waves == [2, 1]


def test_the_driver_says_how_many_clusters_fit(hopper):
    gpu = current_gpu()
    room = choice.room_of(gpu)
    assert (room.whole_sm[0], room.half_an_sm[0]) == (gpu.sm_count, 2 * gpu.sm_count)
    assert 0 < 3 * room.whole_sm[2] <= gpu.sm_count


def test_no_layer_is_both_fitted_and_judged():
    fitted, judged = (
        {s[1:] for s in each} for each in (layer_trials.FITTED, layer_trials.HELD_OUT)
    )
    assert not fitted & judged


def test_the_costs_are_the_fitters():
    again, stored = layer_fit.fit(layer_trials.load()), choice.fitted()
    for model in ("linear", "portable"):
        assert again[model] == pytest.approx(stored[model], rel=0.05, abs=0.01)
    for name, costs in again["gemm"].items():
        assert costs == pytest.approx(stored["gemm"][name], rel=0.05, abs=0.1)


def test_the_choices_hold_on_layers_that_they_were_not_fitted_to():
    for score in layer_fit.scores(layer_trials.load()).values():
        assert score.timings > 100
        assert score.median_error < 0.08
        assert score.mean_loss < 0.03

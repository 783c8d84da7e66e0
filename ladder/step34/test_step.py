"""step34 spends no MMAs on 8 tokens' padding, and keeps far more of the weights in flight."""

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case
from ladder.step34 import STEP
from ladder.step34.kernel import PaddedAtoms
from ladder.testing import launches
from ladder.thin.evidence import padding, weights_in_flight

GIVES_UP = {
    "step00": "A CTA works alone, since pairs would make half as many tiles.",
    "step02": "Its stages do fill their lines, but it has no K=96 to straddle them.",
    "step03": "A CTA computes one tile, so there is no next one to start.",
    "step04": "A warp stores a whole row of C, so 8 bytes a lane already fill every sector.",
    "step05": "C is small, and the next layer is about to read it.",
    **dict.fromkeys(("step07", "step08"), "MMAs past the end of K multiply zeros, in idle time."),
    **dict.fromkeys(("step09", "step30", "step31"), "No two tiles share their weights."),
    "step32": "No loads follow the stores.",
    "step33": "With no peer to wait for, the first load starts as early as a prefetch could.",
}


def holds(step):
    """The weights are the kernel's A, so a few tokens set the MMA's width."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return len(gemm.args["a"].tensor) == 8192


def test_the_tile_fits_the_tokens():
    assert padding(ladder.load(9), (8, 256, 256)) > 0.96
    assert padding(STEP, (8, 256, 256)) == 0


def test_the_ring_holds_more_of_the_weights():
    before, after = (weights_in_flight(step, (8, 8192, 8192)) for step in (ladder.load(9), STEP))
    assert after > 1.75 * before


@pytest.mark.parametrize("width", [8, 40])
def test_each_tiles_scales_lie_where_the_layout_says(width):
    scales, layout = exact_case(83, 1, 80).a.scales.view(torch.uint8), PaddedAtoms(width, width)
    places = [[layout.offset(row, column, 5) for column in range(5)] for row in range(83)]
    assert torch.equal(layout(scales).flatten()[torch.tensor(places)], scales)

"""step18 spends no MMAs on 32 tokens' padding, and keeps over three times the weights in flight."""

import ladder
from ladder.step18 import STEP
from ladder.testing import launches
from ladder.thin.evidence import padding, weights_in_flight

GIVES_UP = {
    "step11": "There is one column of tiles, so there is no order to choose.",
    "step15": "Its tile is for few tokens, and makes many waves on a cube.",
    "step16": "Its setting follows the tokens, and is the same for every large cube.",
    "step17": "A CTA computes one tile and exits, so the hardware already deals them out.",
}


def holds(step):
    """The weights are the kernel's A, so a few tokens set the tile's width."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return len(gemm.args["a"].tensor) == 8192


def test_the_tile_fits_the_tokens():
    assert padding(ladder.load(16), (32, 128, 128)) > 0.8
    assert padding(STEP, (32, 128, 128)) == 0


def test_the_ring_holds_more_of_the_weights():
    before, after = (weights_in_flight(step, (32, 5120, 5120)) for step in (ladder.load(16), STEP))
    assert after > 3 * before

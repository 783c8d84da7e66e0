"""`linear` on a Blackwell's thin steps, whose tokens' scales have layouts of their own."""

import pytest
import torch

import ladder
from ladder import dispatch


@pytest.mark.parametrize("gpu", ["RTX 5090", "B200"])
def test_linear_gives_what_the_step_does_on_quantised_tokens(gpu, monkeypatch):
    step = ladder.best_step((16, 8192, 8192), gpu)
    assert step.name in ("step19", "step35")
    monkeypatch.setattr(dispatch, "best_step", lambda shape, gpu: step)
    generator = torch.Generator().manual_seed(0)
    x, weights = (torch.randn(rows, 2112, generator=generator) for rows in (21, 100))
    x, weights = x.bfloat16(), ladder.quantize(weights)
    expected = step.variant(dtype=x.dtype)(ladder.quantize(x), weights, races=False)
    assert torch.equal(ladder.linear(x, weights, activations="nvfp4"), expected)

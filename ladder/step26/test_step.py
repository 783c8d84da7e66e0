"""step26 shares K between the CTAs of a cluster, and adds their sums in one fixed order."""

import pytest
import torch

import ladder
from common.nvfp4.cases import gaussian_case
from ladder.step26 import STEP
from ladder.step26.split import SplitK
from ladder.testing import launches, result_problems

GIVES_UP = {
    "step21": "A pass would be a second launch, for a handful of rows.",
    "step22": "A narrow tile has no use for the widest MMA.",
    "step23": "With no pass, nothing can reorder B beforehand.",
    "step24": "There is no pass to hide.",
}


def holds(step):
    """With 16 rows, nine SMs in ten have work."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return gemm.ctas >= 0.9 * step.targets[0].sm_count


@pytest.mark.parametrize(
    ("tiles", "stages", "split"),
    [(64, 64, 2), (32, 32, 3), (112, 32, 1), (500, 64, 1), (1, 64, 8), (1, 3, 3), (1, 9, 5)],
)
def test_the_split_fills_the_gpu_and_leaves_no_cta_idle(tiles, stages, split):
    assert SplitK().split(tiles, stages, sm_count=132) == split


@pytest.mark.parametrize(("k", "sm_count"), [(1808, 2), (592, 4), (1024, 11)], ids=str)
def test_right_and_clean_in_strict_mode_when_split(k, sm_count):
    assert result_problems(STEP, 40, 100, k, on="emulator", sm_count=sm_count, strict=True) == []


def test_splitting_loads_nothing_twice_and_writes_only_c():
    whole, split = (STEP.count(128, 128, 256, sm_count=sms) for sms in (1, 2))
    assert split["tma_load_bytes"] == whole["tma_load_bytes"]
    assert split["tma_store_bytes"] == 128 * 128 * 2
    assert split["global_store_instructions"] == 0


def test_the_result_does_not_depend_on_who_finishes_first():
    case = gaussian_case(16, 128, 512)
    first, second = (STEP(case.a, case.b, seed=seed, races=False) for seed in (1, 2))
    assert torch.equal(first, second)


def test_leaving_before_the_peer_has_read_is_caught():
    before, _, after = STEP.ptx.partition("ld.shared::cluster")
    # The producers' half goes too. Alone, it would wait for the peer's consumers to exit.
    after = after.replace("barrier.cluster.arrive.relaxed;", "", 2)
    hasty = before + "ld.shared::cluster" + after.replace("barrier.cluster.wait;", "", 2)
    with pytest.raises(ladder.KernelFault, match="exited CTA"):
        STEP.with_ptx(hasty).verify(16, 128, 256, on="emulator", sm_count=2, strict=True)

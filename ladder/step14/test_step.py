"""step14 removes exactly the bank conflicts that Nsight Compute finds in the article's kernel."""

import itertools

import pytest
import torch

from common.bench import published
from common.nvfp4.scale_layout import CUBLAS, Layout
from common.runtime.gpu import current_gpu
from ladder import step13
from ladder.step14 import STEP, cost

EIGHT_K = (8192, 8192, 8192)


def holds(step):
    """No read of shared memory has a bank conflict."""
    return step.count(16, 16, 64)["excess_shared_wavefronts"] == 0


def test_excess_wavefronts_at_8k_are_nsights_before_and_none_after():
    nsight = published.load("sm120")["version_4_excess_wavefronts_at_8192"]
    assert cost.excess_wavefronts(step13.STEP, EIGHT_K) == nsight == 8_388_608
    assert cost.excess_wavefronts(STEP, EIGHT_K) == 0


def test_every_conflict_was_in_the_loads_of_a_scales():
    excess = step13.STEP.count(128, 128, 128).by_site["excess_shared_wavefronts"]
    assert {site.opcode for site, count in excess.items() if count} == {"ld.shared.b32"}


@pytest.mark.parametrize(
    ("layout", "byte"),
    [
        (CUBLAS, lambda row: 16 * (row % 32) + 4 * (row // 32)),
        (STEP.roles.a_layout, lambda row: 4 * row),
        (Layout(96), lambda row: 12 * (row % 32) + 4 * (row // 32)),
    ],
    ids=["cublas", "step14", "step15"],
)
def test_a_layout_is_the_articles_and_the_repack_agrees_with_it(layout, byte):
    assert all(layout.offset(row, 0, 4) == byte(row) for row in range(layout.rows))
    scales = torch.randint(1, 127, (130, 6), dtype=torch.uint8)
    packed = layout(scales).flatten()
    for row, column in itertools.product(range(130), range(6)):
        assert packed[layout.offset(row, column, 6)] == scales[row, column]
    assert packed.count_nonzero() == scales.numel()


def test_the_repack_can_be_timed_on_any_gpu():
    if not (gpu := current_gpu()):
        pytest.skip("needs a GPU")
    assert cost.time_repacks({"rows": STEP.roles.a_layout}, 1024, 1024, gpu)["rows"] > 0

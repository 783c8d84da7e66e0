"""step23 shuffles B in its pass, so that the main loop reads and decodes whole words of A."""

import pytest
import torch

from common.device import fp4
from common.emulator import emulate
from common.nvfp4.cases import gaussian_case
from common.nvfp4.tensor import NVFP4Tensor
from ladder import step22
from ladder.step23 import STEP
from ladder.testing import count_sass, main_loop_opcodes


def holds(step):
    """A thread reads only the words of A that it decodes, and not all 16 bytes."""
    return not any(each.startswith("LDS.128") for each in main_loop_opcodes(step))


@pytest.mark.parametrize("k", [64, 48], ids=["whole groups", "half a group"])
def test_the_pass_writes_pair_p_of_four_words_side_by_side(k):
    b = gaussian_case(1, 5, k).b
    launch, (values,) = STEP.roles.operands.expansion(b)
    emulate(STEP.ptx_of("expand"), **launch.settings())
    plain = torch.nn.functional.pad(NVFP4Tensor(b.codes, b.scales).dequantize(), (0, -k % 32))
    order = [8 * word + pair + side for pair in range(4) for word in range(4) for side in (0, 4)]
    assert torch.equal(values.float() * fp4.SHORTFALL, plain.view(5, -1, 32)[..., order].flatten(1))


def test_aligned_operands_are_not_copied():
    b = gaussian_case(1, 5, 64).b
    codes, scales = STEP.roles.operands.flatten(b)
    assert (codes.data_ptr(), scales.data_ptr()) == (b.codes.data_ptr(), b.scales.data_ptr())


def test_a_thread_reads_only_its_own_words():
    assert count_sass(step22.STEP, "LDS.128") == 4
    assert count_sass(STEP, "LDS.128") == 0


def test_the_main_loop_is_a_quarter_shorter():
    def instructions(step):
        by_site = step.count(256, 256, 256).by_site["instructions"]
        return sum(n for site, n in by_site.items() if (site.file or "").endswith("main_loop.py"))

    assert 0 < instructions(STEP) < 0.8 * instructions(step22.STEP)

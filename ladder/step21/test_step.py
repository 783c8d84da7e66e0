"""step21 decodes each value once, and its main loop is only TMA and wgmma."""

import itertools

import pytest
import torch

from common.emulator import emulate
from common.nvfp4.cases import gaussian_case
from common.nvfp4.tensor import NVFP4Tensor
from ladder.step21 import STEP
from ladder.step21.schedule import Bands
from ladder.testing import count_sass, result_problems


def holds(step):
    """A pass decodes B once, and a pair of CTAs shares each copy of it."""
    return "expand" in step.kernels and count_sass(step, "UTMALDG.2D.MULTICAST") > 0


def test_the_gemm_decodes_nothing():
    assert count_sass(STEP, "HGMMA.64x256x16.F32") == 4
    assert count_sass(STEP, "HMUL2") == count_sass(STEP, "LDS") == 0


def test_each_value_is_written_once_in_whole_sectors():
    m, n, k = 256, 512, 128
    assert STEP.count(m, n, k)["global_store_sectors"] == (m + n) * k * 2 // 32


def test_a_pair_of_ctas_loads_b_once():
    assert STEP.count(256, 256, 128)["tma_load_bytes"] == (256 + 256) * 128 * 2


def test_the_expansion_is_the_dequantised_matrix():
    case = gaussian_case(37, 5, 80)
    launch, expanded = STEP.roles.operands.expansion(case.a, case.b)
    emulate(STEP.ptx_of("expand"), **launch.settings())
    for values, operand in zip(expanded, (case.a, case.b), strict=True):
        assert torch.equal(values.float(), NVFP4Tensor(operand.codes, operand.scales).dequantize())


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 5), (8, 2), (9, 4), (32, 32), (23, 1)])
def test_bands_visit_every_tile_once(rows, columns):
    visited = [Bands().place(turn, rows, columns) for turn in range(rows * columns)]
    assert sorted(visited) == list(itertools.product(range(rows), range(columns)))


def test_right_when_the_last_band_is_lower():
    assert result_problems(STEP, 9 * 256 - 7, 260, 16) == []


def test_diff_holds_only_the_replaced_roles():
    assert "+def multiply_expanded" in STEP.diff()
    assert "store_tile" not in STEP.diff()
    assert "store_tile" in STEP.source("store")

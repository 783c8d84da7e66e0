"""step10 is the article's version 1, and its main loop is little but MMAs and their loads."""

import dataclasses
import re

import pytest
import torch

from common.device import mma
from common.nvfp4.cases import exact_case
from common.nvfp4.reference import reference
from ladder.step10 import STEP, sass
from ladder.step10.geometry import Geometry
from ladder.testing import count_sass, main_loop_opcodes


def holds(step):
    """In the main loop no MMA warp waits for another."""
    return not any(each.startswith("BAR") for each in main_loop_opcodes(step))


def test_launch_and_registers_match_the_article():
    geometry = STEP.roles.geometry
    assert (geometry.tile_m, geometry.tile_n, geometry.stage_k) == (128, 128, 128)
    assert (geometry.threads, geometry.stages, geometry.store_stages) == (384, 4, 3)
    moves = re.findall(r"USETMAXREG\.(\w+)\S* (?:\w+, )?(0x\w+)", STEP.sass)
    assert {kind: int(count, 16) for kind, count in moves} == {"TRY_ALLOC": 232, "DEALLOC": 40}


def test_a_stage_is_32_mmas_fed_by_12_ldmatrix_and_8_loads_of_scales():
    loop = sass.main_loop(STEP.sass)
    assert loop["OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X"] == 32
    assert (loop["LDSM.16.M88.4"], loop["LDS"], loop["LDS.128"]) == (12, 4, 4)
    assert loop.total() < 80


def test_tma_moves_everything_and_no_load_is_a_call():
    assert (count_sass(STEP, "UTMALDG"), count_sass(STEP, "UTMASTG")) == (4, 4)
    assert count_sass(STEP, "STG") == count_sass(STEP, "CALL") == 0
    counters = STEP.count(128, 128, 256)
    assert counters["tma_load_bytes"] == (128 + 128) * 256 * 4.5 / 8
    assert counters["tma_store_bytes"] == 128 * 128 * 2
    assert counters["mma_instructions"] * mma.M * mma.N * mma.K == 128 * 128 * 256


def test_scales_are_in_cublaslts_layout_and_made_once():
    case = exact_case(16, 16, 64)
    assert STEP.roles._a_scale_map(case.a).tensor.data_ptr() == case.a.repacked_scales().data_ptr()


def test_writes_bf16():
    case, step = exact_case(20, 24, 64), STEP.variant(dtype=torch.bfloat16)
    assert torch.equal(step(case.a, case.b), reference(case.a, case.b).bfloat16())


@pytest.mark.parametrize(
    "sizes",
    [
        {"mma_warps": 6},
        {"tile_m": 96},
        {"tile_m": 320},
        {"stage_k": 192},
        {"store_columns": 128},
        {"stages": 0},
        {"helper_registers": 36},
    ],
    ids=str,
)
def test_a_geometry_that_cannot_work_says_why(sizes):
    with pytest.raises(ValueError, match=next(iter(sizes))):
        Geometry(**sizes)


def test_a_tile_that_splits_an_atom_of_scales_says_why():
    geometry = dataclasses.replace(STEP.roles.geometry, tile_m=192, stages=3)
    with pytest.raises(ValueError, match="a_scale_layout"):
        STEP.but(geometry=geometry)

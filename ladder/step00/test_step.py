"""step00 is the article's working kernel, down to its sizes and descriptors."""

import re

import pytest

from common.device import tcgen05
from ladder.step00 import STEP
from ladder.testing import count_sass

GEOMETRY = STEP.roles.geometry


def test_launch_and_memory_match_the_article():
    kernel = STEP.kernels["gemm"]
    assert (kernel.threads, kernel.cluster, kernel.shared_bytes) == (224, 2, 230_400)
    assert (GEOMETRY.operand_stages, GEOMETRY.scale_stages) == (6, 7)
    assert GEOMETRY.a_scale_columns + GEOMETRY.b_scale_columns == 36
    assert ".maxntid 224" in STEP.ptx


def test_instruction_descriptors_are_those_of_nvidias_k96_kernel():
    words = re.findall(r"tcgen05\.mma\S*\.block16 .*?(0x[0-9a-f]{8})", STEP.ptx)
    assert words == ["0x90400480", "0xd04004a0"]
    assert tcgen05.instruction_descriptor(256, 256, 64, 0) == 0x10400480


def test_sass_has_two_pair_mmas_nine_scale_copies_and_one_multicast_load():
    assert count_sass(STEP, "UTCOMMA.2CTA.BLOCK16") == 2
    assert count_sass(STEP, "UTCCP") == 9
    assert count_sass(STEP, "UTMALDG.4D.MULTICAST") == 1


@pytest.mark.parametrize(("k", "stages"), [(192, 1), (208, 2), (1728, 9)])
def test_each_stage_is_two_k96_mmas_and_loads_each_byte_once(k, stages):
    counters = STEP.count(256, 256, k)
    assert (counters["mma_instructions"], counters["mma_k"]) == (2 * stages, 192 * stages)
    assert counters["tmem_copies"] == 9 * stages
    assert counters["tma_load_bytes"] == stages * 512 * (96 + 12)
    assert counters["global_store_instructions"] == 256 * 256 * 2 // (32 * 16)


def test_the_next_tile_waits_until_the_only_accumulator_is_drained():
    trace = STEP.count(256, 512, 192, sm_count=2, trace=True).trace
    mmas = [
        s
        for s in trace
        if s.cta == 0 and s.site.opcode.startswith("tcgen05.mma") and "cores" in s.unit
    ]
    first_tile_end, second_tile_start = mmas[1].end, mmas[2].start
    assert second_tile_start - first_tile_end > 4 * (mmas[0].end - mmas[0].start)

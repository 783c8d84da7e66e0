"""step00 is the article's working kernel, down to its sizes and descriptors."""

import re

import pytest
import torch

import ladder
from common.device import tcgen05
from common.emulator.instructions import tcgen05_mma
from common.nvfp4.cases import exact_case
from common.runtime.operands import Problem
from ladder.step00 import STEP
from ladder.testing import count_sass, sass_opcodes

GEOMETRY = STEP.roles.geometry


def holds(step):
    """B's scales are loaded once for both CTAs of a pair."""
    return any(name.startswith("UTMALDG") and "MULTICAST" in name for name in sass_opcodes(step))


def test_launch_and_memory_match_the_article():
    gemm = STEP.kernels["gemm"]
    assert (gemm.threads, gemm.cluster, gemm.shared_bytes) == (224, 2, 230_400)
    assert (GEOMETRY.operand_stages, GEOMETRY.scale_stages) == (6, 7)
    assert GEOMETRY.a_scale_columns + GEOMETRY.b_scale_columns == 36
    assert ".maxntid 224" in STEP.ptx


def test_instruction_descriptors_are_those_of_nvidias_k96_kernel():
    words = re.findall(r"tcgen05\.mma\S*\.block16 .*?(0x[0-9a-f]{8})", STEP.ptx)
    assert words == ["0x90400480", "0xd04004a0"]
    assert tcgen05.instruction_descriptor(256, 256, 64, 0) == 0x10400480


def test_every_k96_mma_has_the_form_that_the_articles_kernel_runs(monkeypatch):
    seen, chunks, column = [], tcgen05_mma._chunks, tcgen05_mma._column
    monkeypatch.setattr(tcgen05_mma, "_chunks", lambda *a: (seen.append(a), chunks(*a))[1])
    addresses = []
    monkeypatch.setattr(tcgen05_mma, "_column", lambda *a: (addresses.append(a[0]), column(*a))[1])
    STEP.count(256, 256, 192)
    assert {word >> 32 for word, _, row_bytes, *_ in seen if row_bytes == 48} == {0x40104040}
    # The accumulator and both scales, of the MMA that starts on an atom and of the one in mid-atom.
    assert [address >> 30 for address in addresses[-6:]] == [0, 0, 0, 0, 2, 2]


def test_waits_sleep_and_tensor_maps_promote_nothing():
    assert STEP.ptx.count("try_wait") == len(re.findall(r"try_wait.*?, 10000000;", STEP.ptx))
    case = exact_case(8, 8, 16)
    (launch,) = STEP.roles.plan(Problem(case.a, case.b, torch.empty(8, 16), 2))
    assert [launch.args[name].promotion for name in ("a", "b", "a_scales", "b_scales")] == [0] * 4


def test_the_loaders_start_without_tmem():
    slow = STEP.with_ptx(STEP.ptx.replace("tcgen05.alloc", "nanosleep.u32 9000; tcgen05.alloc"))
    trace = slow.count(256, 256, 192, trace=True).trace
    first = {
        unit: min(s.start for s in trace if s.unit == unit) for unit in ("TMA", "tensor cores")
    }
    assert first["TMA"] < 2000 and first["tensor cores"] > 5000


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
    # Its first scales have been copied by then: they do not wait for the drain.
    copies = [s for s in trace if s.cta == 0 and ".cp" in s.site.opcode and "cores" in s.unit]
    assert copies[-1].end < (first_tile_end + second_tile_start) / 2


@pytest.mark.parametrize("number", range(10))
def test_only_the_claim_of_a_route_fences_the_whole_gpu(number):
    assert count_sass(ladder.load(number), "MEMBAR.ALL.GPU") == (number == 9)

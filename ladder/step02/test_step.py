"""Wider stages in the same memory, read by MMAs that may straddle two of them."""

import re

from common.emulator.instructions import tcgen05_mma
from ladder.step00.geometry import LINE_BYTES
from ladder.step02 import STEP

BEFORE = STEP.parent


def holds(step):
    """A stage fills every line of shared memory that it takes."""
    return step.roles.geometry.operand_k // 2 == LINE_BYTES


def test_a_quarter_fewer_requests_bring_the_same_codes_into_the_same_memory():
    before, after = (step.count(256, 256, 1536) for step in (BEFORE, STEP))

    def codes(counters, name):
        return sum(n for site, n in counters.by_site[name].items() if ".2d." in site.opcode)

    assert (codes(before, "tma_loads"), codes(after, "tma_loads")) == (32, 24)
    assert codes(before, "tma_load_bytes") == codes(after, "tma_load_bytes") == 24 * 128 * 128
    assert {step.kernels["gemm"].shared_bytes for step in (BEFORE, STEP)} == {230_400}


def test_descriptors_are_those_of_nvidias_kernel_and_two_in_eight_straddle(monkeypatch):
    seen, real = [], tcgen05_mma._chunks
    monkeypatch.setattr(tcgen05_mma, "_chunks", lambda *a: (seen.append(a), real(*a))[1])
    STEP.count(256, 256, 768)
    of_a = [descriptor for descriptor, _, row_bytes, *_ in seen if row_bytes == 48][::2]
    starts, rests = ([(d >> shift & 0x3FFF) * 16 for d in of_a] for shift in (0, 16))
    assert {descriptor >> 32 for descriptor in of_a} == {0x40104040}
    assert [start % 128 for start in starts] == [0, 48, 96, 16, 64, 112, 32, 80]
    assert [i for i in range(8) if rests[i] != starts[i] // 128 * 128] == [2, 5]


def test_the_last_scale_copy_is_issued_before_the_stage_is_released():
    letters = {"mma": "M", "cp": "c", "commit": "!"}
    issued = "".join(letters[name] for name in re.findall(r"tcgen05\.(mma|cp|commit)\b", STEP.ptx))
    # S: a stage of scales is copied and released. !: a stage of codes is released.
    assert "SMMSM!MSMMS!MM!" in issued.replace("c" * 9 + "!", "S")

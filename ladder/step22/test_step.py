"""step22 expands B alone, and A never exists in FP16 outside registers."""

import re

from ladder import step20, step21
from ladder.step22 import STEP
from ladder.testing import count_sass, main_loop_opcodes


def holds(step):
    """A stays packed, and meets the widest MMA in registers."""
    return any(
        re.match(r"HGMMA\.64x256x16\S* R\d+, R\d+,", each) for each in main_loop_opcodes(step)
    )


def test_only_b_is_written_out():
    m, n, k = 512, 256, 128
    assert STEP.count(m, n, k)["global_store_sectors"] == n * k * 2 // 32


def test_a_is_loaded_packed():
    k = 128
    assert STEP.count(256, 256, k)["tma_load_bytes"] == 256 * k * 2 + 256 * k * 4.5 / 8
    assert STEP.roles.geometry.stages > step21.STEP.roles.geometry.stages


def test_the_mmas_are_the_widest_and_are_not_serialised():
    assert count_sass(STEP, "HGMMA.64x256x16.F32") == 4
    assert count_sass(STEP, "WARPGROUP.DEPBAR") == 3


def test_the_main_loop_decodes_less_than_half_as_much_as_step20s():
    def multiplies(step):
        by_site = step.count(256, 256, 128).by_site["instructions"]
        in_gemm = ((site, n) for site, n in by_site.items() if "expand" not in (site.file or ""))
        return sum(n for site, n in in_gemm if site.opcode == "mul.rn.f16x2")

    assert 0 < multiplies(STEP) < multiplies(step20.STEP) / 2

"""step20 reads NVFP4 as it is, and pays for that by decoding every value many times."""

from ladder.step20 import STEP
from ladder.testing import count_sass, main_loop_opcodes


def holds(step):
    """The main loop never waits for its newest wgmmas."""
    waits = [each for each in main_loop_opcodes(step) if each.startswith("WARPGROUP.DEPBAR")]
    return bool(waits) and not any(each.endswith("0x0") for each in waits)


def test_one_kernel_whose_mmas_are_not_serialised():
    assert list(STEP.kernels) == ["gemm"]
    # A stage is four groups of four MMAs, and one wait for each group and one for the tile.
    assert count_sass(STEP, "HGMMA.64x128x16.F32") == 16
    assert count_sass(STEP, "WARPGROUP.DEPBAR") == 5
    assert count_sass(STEP, "USETMAXREG") == 2


def test_loads_four_and_a_half_bits_a_value():
    assert STEP.count(256, 128, 256)["tma_load_bytes"] == (256 + 128) * 256 * 4.5 / 8


def test_a_is_decoded_again_for_every_column_of_tiles():
    def multiplies(n):
        by_site = STEP.count(256, n, 128).by_site["instructions"]
        return sum(count for site, count in by_site.items() if site.opcode == "mul.rn.f16x2")

    assert multiplies(384) == 3 * multiplies(128) > 0


def test_only_the_two_byte_scale_loads_conflict():
    excess = STEP.count(256, 128, 128).by_site["excess_shared_wavefronts"]
    assert {site.opcode for site, count in excess.items() if count} == {"ld.shared.u16"}

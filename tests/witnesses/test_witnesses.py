"""Kernels that are right on real GPUs, and that we did not write, must be right in the emulator."""

from pathlib import Path

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not (Path(__file__).parents[2] / ".witnesses").is_dir(), reason="`make test` installs them"
    ),
    pytest.mark.filterwarnings("ignore"),
]

# Each shape gives a cluster several tiles, and wraps the kernel's rings within one of them.
WITNESSES = {
    "sm100": ("sm_100a", (512, 384, 2304), 64),
    "sm100_fi": ("sm_100a", (512, 1536, 1792), 64),
    "sm103_nv": ("sm_103a", (512, 768, 2304), 96),
    "sm103_nv_wide": ("sm_103a", (512, 1024, 2304), 96),
    "frost": ("sm_103a", (512, 768, 2304), 96),
    "sm120": ("sm_120a", (256, 384, 768), 64),
    "clc": ("sm_100a", (512, 384, 768), 16),
    "sm90": ("sm_90a", (512, 384, 640), 16),
}


def run_witness(name, **options):
    import cutlass
    from cuda.bindings.driver import CUstream
    from cutlass.cute.runtime import make_ptr

    from tests.witnesses import kernels

    target, (m, n, k), mma_k = WITNESSES[name]
    case = exact_case(m, n, k, seed=options.get("seed", 0))
    a, b = (ladder.NVFP4Tensor(operand.codes, operand.scales) for operand in (case.a, case.b))
    c = torch.full((m, n), torch.nan, dtype=torch.bfloat16)
    if mma_k == 16:  # A code times its scale fits BF16 exactly.
        operands = [(operand.dequantize(torch.bfloat16), cutlass.BFloat16) for operand in (a, b)]
    else:
        operands = [(operand.codes, cutlass.Float4E2M1FN) for operand in (a, b)]
    operands += [(operand.repacked_scales(), cutlass.Float8E4M3FN) for operand in (a, b)]
    operands += [(c, cutlass.BFloat16), (torch.ones(1), cutlass.Float32)]

    counters = ladder.emulate_cute(
        getattr(kernels, name)(m, n, k),
        *(
            make_ptr(kind, tensor.data_ptr(), cutlass.AddressSpace.gmem, assumed_align=16)
            for tensor, kind in operands
        ),
        CUstream(0),
        target=target,
        tensors=[tensor for tensor, _ in operands],
        sm_count={"sm100_fi": 8, "sm103_nv_wide": 16}.get(name, 4),
        **options,
    )
    return c, ladder.reference(a, b).bfloat16(), counters


@pytest.fixture(autouse=True)
def frost_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDNN_FRONTEND_GEMM_KERNEL_CACHE", str(tmp_path))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", WITNESSES)
def test_witness_gives_the_reference_with_no_fault(name, seed):
    c, expected, counters = run_witness(name, seed=seed)
    assert torch.equal(c, expected)
    assert counters.tolerated  # Each does something that the ISA forbids, which is a warning.
    if name == "sm103_nv_wide":  # Two panels of A and four of B, each read once, as in step30.
        assert counters["tma_load_bytes"] == (2 + 4) * 256 * 2304 * 9 // 16
    assert counters["mma_k"] == WITNESSES[name][2] * counters["mma_instructions"] > 0


def test_strict_mode_reports_the_fences_that_nvidias_kernel_leaves_out():
    with pytest.raises(ladder.KernelFault, match="tcgen05 fence"):
        run_witness("sm103_nv", strict=True)

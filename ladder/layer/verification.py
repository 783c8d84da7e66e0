"""Run, verify and count one tiling of the layer's kernel, as a step's methods do for a step."""

from __future__ import annotations

from typing import Any

import torch

from common.emulator import Counters
from common.nvfp4.cases import VerificationError, exact_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import gpu as runtime
from common.runtime.operands import OUTPUT_COLUMNS
from common.runtime.targets import SM90
from common.sizes import round_up
from ladder.layer import packing, running
from ladder.layer.fp8 import Fp8
from ladder.layer.launches import Tiling
from ladder.layer.reference import reference, rounded_activations, rounded_weights
from ladder.running.execution import Options

_FP8_SUM_BITS = 13
"""Hopper keeps about this many bits of each term when it adds FP8 products."""


def run(
    tiling: Tiling,
    x: torch.Tensor,
    weight: NVFP4Tensor,
    bias: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, Counters | None]:
    """The layer on a matrix `x`, and the counters if it was emulated. It takes `Options`."""
    chosen, n = Options(**options), weight.shape[0]
    gpu = runtime.gpu_at(x.device.index) if x.is_cuda else None
    y = x.new_full((len(x), round_up(n, OUTPUT_COLUMNS)), torch.nan)
    sm_count = chosen.sm_count or (gpu or SM90).sm_count
    jobs = tiling.jobs(x, packing.kept_with(weight), bias, y, sm_count)
    if gpu:
        running.launch(jobs, gpu)
    return y[:, :n], None if gpu else running.emulate_jobs(jobs, SM90, chosen)


def count(tiling: Tiling, m: int, n: int, k: int, **options: Any) -> Counters:
    x, weight = torch.ones(m, k, dtype=torch.bfloat16), exact_case(0, n, k).b
    _, counters = run(tiling, x, weight, **{"races": False, **options})
    assert counters is not None
    return counters


def verify(
    tiling: Tiling,
    m: int,
    n: int,
    k: int,
    dtype: torch.dtype = torch.bfloat16,
    device: str = "cpu",
    **options: Any,
) -> str:
    """Raise unless the result is right, on data whose sums are exact in FP32 in any order."""
    generator = torch.Generator().manual_seed(options.get("seed", 0))
    x, bias = (torch.randint(-8, 9, size, generator=generator) for size in ((m, k), (n,)))
    x, bias = x.to(device, dtype), bias.to(device, dtype)
    weight, fp8 = exact_case(0, n, k, device=device).b, isinstance(tiling.roles.decoder, Fp8)
    y, _ = run(tiling, x, weight, bias, **options)

    expected = reference(x, weight, bias, "fp8" if fp8 else None)
    if fp8:
        wrong = ~((y - expected).abs() <= fp8_error_bound(x, weight, expected))
    else:
        wrong = y != expected.to(dtype)
    if wrong.any():
        row, column = wrong.nonzero()[0].tolist()
        raise VerificationError(
            f"{wrong.sum()} of {wrong.numel()} outputs are wrong. The first is y[{row}, {column}], "
            f"which is {y[row, column].item()} and should be {expected[row, column].item()}."
        )
    how = "within the rounding of its sums" if fp8 else "bit-equal on exact data"
    return f"✓ {m}×{n}×{k} is {how}, {'on the GPU' if y.is_cuda else 'in the emulator'}"


def fp8_error_bound(x: torch.Tensor, weight: NVFP4Tensor, expected: torch.Tensor) -> torch.Tensor:
    """The reference rounds the operands alike, which leaves the sums and the result's rounding."""
    size = rounded_activations(x, "fp8").abs() @ rounded_weights(weight, "fp8").abs().T
    sums = 2.0 ** (3 - _FP8_SUM_BITS if x.is_cuda else -16) * size
    return sums + torch.finfo(x.dtype).eps / 2 * (expected.abs() + sums)

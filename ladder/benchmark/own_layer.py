"""For the guide to your own weights: what to judge any one layer by, and its speed."""

from __future__ import annotations

import math
from pathlib import Path

import torch

from common.checkpoints.files import find_tensors
from common.display.tables import Table
from common.limits.result import shape_label
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90
from ladder.benchmark.layer import MEASUREMENTS
from ladder.benchmark.layer_arms import CUBLAS_BF16, LINEAR
from ladder.layer import choice

TOKENS = (16, 8192)
_SAME_WEIGHTS = 0.25
"""Of the norm. Quantising moves weights by about 0.1, and other weights differ by 1 or more."""
_EMULATED_MACS = 25_000_000


def originals(
    path: str | Path, name: str, values: torch.Tensor
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """The weights in `path` that `values` were quantised from, and any "inputs" beside them.

    Both are None if that file or folder is of another model.
    """
    tensors = find_tensors(Path(path).expanduser())
    if stored := tensors.get(f"{name}.weight"):
        found = stored.read()
        for weights in (found, found.t()):  # GPT-2 stores [inputs, outputs].
            if weights.shape == values.shape and (
                (weights.float() - values).norm() <= _SAME_WEIGHTS * values.norm()
            ):
                return weights, tensors["inputs"].read() if "inputs" in tensors else None
    return None, None


def made_up_inputs(k: int, tokens: int = 64) -> torch.Tensor:
    """Gaussian BF16 values, in which one channel in 128 is ten times the size of the rest."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(tokens, k, generator=generator)
    x[:, torch.randperm(k, generator=generator)[: math.ceil(k / 128)]] *= 10
    return x.bfloat16()


def corner(x: torch.Tensor, weights: NVFP4Tensor) -> tuple[torch.Tensor, NVFP4Tensor]:
    """The first tokens and the first outputs: as many as the emulator multiplies in seconds."""
    x, (n, k) = x[:64], weights.shape
    rows = min(n, max(64, _EMULATED_MACS // (len(x) * k) // 64 * 64))
    return x, NVFP4Tensor(weights.codes[:rows], weights.scales[:rows], weights.tensor_scale).clone()


def speed(n: int, k: int) -> Table:
    """Of an [n, k] layer: measured on a Hopper, and else estimated beside our nearest record."""
    shapes = [(m, n, k) for m in TOKENS]
    if getattr(current_gpu(), "target", None) == SM90:
        record = MEASUREMENTS["small"]._replace(shapes=shapes).take()
        return Table(
            ["M × N × K", f"{LINEAR}, µs", f"{CUBLAS_BF16}, µs"],
            [
                [
                    shape_label(s),
                    *(f"{record.result(a, s).median:.1f}" for a in (LINEAR, CUBLAS_BF16)),
                ]
                for s in shapes
            ],
            f"{record.provenance}. Gaussian data.",
        )

    records = [MEASUREMENTS[name].shipped() for name in ("small", "linear", "real", "prompts")]
    measured = {shape: record for record in records for shape in record.shapes}
    rows = []
    for shape in shapes:
        tiling = choice.best_tiling(shape, SM90.sm_count)
        estimate = choice.microseconds(tiling, shape, SM90.sm_count)
        near = min(
            measured, key=lambda s: sum(abs(math.log(a / b)) for a, b in zip(s, shape, strict=True))
        )
        times = (f"{measured[near].result(arm, near).median:.1f}" for arm in (LINEAR, CUBLAS_BF16))
        rows.append([shape_label(shape), f"{estimate:.1f}", shape_label(near), *times])
    return Table(
        [
            "This layer",
            "Estimated µs",
            "Nearest that we measured",
            f"{LINEAR}, µs",
            f"{CUBLAS_BF16}, µs",
        ],
        rows,
        "M × N × K on an H100. docs/layer.md gives the error of the estimate.",
    )

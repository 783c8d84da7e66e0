"""The quantiser's launches, and the tensor that they fill."""

from __future__ import annotations

from typing import NamedTuple

import torch

from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_COLUMNS, Layout
from common.runtime.launch import Launch
from common.runtime.targets import SM90, Target
from common.sizes import ceil_div, round_up
from ladder.layer import blocks, quantizer
from ladder.layer.quantizer import PEAKS, THREADS
from ladder.layer.running import KINDS, Job


class Quantized(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor
    laid_out: torch.Tensor
    """The same scales, in the GEMM's layout."""
    tensor_scale: torch.Tensor


def jobs(
    x: torch.Tensor,
    tensor_scale: torch.Tensor | None,
    target: Target,
    layout: Layout = scale_layout.CUBLAS,
) -> tuple[list[Job], Quantized]:
    """x is a contiguous matrix that is not empty, at a multiple of 16 bytes.

    With no `tensor_scale`, a launch before the quantiser's finds the largest magnitude.
    """
    rows, columns = len(x), x.shape[1] // BLOCK
    padded_rows, padded_columns = round_up(rows, layout.rows), round_up(columns, ATOM_COLUMNS)
    atoms = (padded_rows // layout.rows, padded_columns // ATOM_COLUMNS, layout.rows * ATOM_COLUMNS)
    made = Quantized(
        codes=x.new_empty((rows, columns * BLOCK // 2), dtype=torch.uint8),
        scales=x.new_empty((rows, columns), dtype=torch.float8_e4m3fn),
        laid_out=x.new_empty(atoms, dtype=torch.uint8),
        tensor_scale=x.new_empty((), dtype=torch.float32),
    )
    source, before, peak_count = blocks.Source(KINDS[x.dtype], THREADS), [], 0
    if tensor_scale is None:
        peak_count = min(PEAKS, ceil_div(rows * columns, THREADS))
        tensor_scale = x.new_empty(peak_count, dtype=torch.float32)
        peaks = {"x": x, "peaks": tensor_scale, "blocks": rows * columns}
        launch = Launch("find_peaks", peak_count, peaks, dependent=True, scratch=(tensor_scale,))
        before = [Job(quantizer.peak_kernel(source), launch)]

    args = {
        "x": x,
        "given": tensor_scale,
        **made._asdict(),
        "peak_count": peak_count,
        "rows": rows,
        "columns": columns,
        "padded_rows": padded_rows,
        "padded_columns": padded_columns,
    }
    ctas = ceil_div(padded_rows * padded_columns, THREADS)
    kernel = quantizer.quantize_kernel(quantizer.Quantizer(source, layout, native=target != SM90))
    return [*before, Job(kernel, Launch("quantize", ctas, args, True, scratch=made))], made

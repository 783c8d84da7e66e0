"""The launches of a layer with 16-bit or FP8 activations."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from common.device import wgmma
from common.nvfp4.elements import BLOCK
from common.runtime.launch import Launch
from common.runtime.tensor_map import TensorMap
from common.sizes import Shape, ceil_div, round_up
from ladder import step21
from ladder.layer import fp8
from ladder.layer.decoders import Bf16, Fp16
from ladder.layer.epilogue import Staged
from ladder.layer.kernel import PANEL_PIECES, PIECE_BYTES
from ladder.layer.packing import PackedWeight
from ladder.layer.roles import Roles, kernel_of
from ladder.layer.running import KINDS, Job
from ladder.running import execution


@dataclass(frozen=True)
class Tiling:
    """A kernel, and the choices that its launch makes."""

    roles: Roles
    split: int = 1
    """The CTAs that share a tile's K."""
    prefetch_k: int = 0
    """How much of its weights a CTA asks the L2 for, while the launch before still runs."""
    dependent: bool = True

    def for_dtype(self, dtype: torch.dtype) -> Tiling:
        decoder = self.roles.decoder
        if decoder.mma_type not in ("e4m3", KINDS[dtype]):
            decoder = Bf16() if dtype == torch.bfloat16 else Fp16()
        return replace(self, roles=replace(self.roles, decoder=decoder, output=KINDS[dtype]))

    def tiles(self, m: int, n: int) -> tuple[int, int]:
        """Along the features, and along the tokens."""
        geometry = self.roles.geometry
        return ceil_div(n, geometry.features), ceil_div(m, geometry.tokens)

    def stretch(self, k: int) -> int:
        """One CTA's share of K, in whole stages."""
        return round_up(ceil_div(k, self.split), self.roles.geometry.stage_k)

    def check_emulation_size(self, shape: Shape) -> None:
        """The emulator takes as long over this kernel as over a step of the same ladder."""
        like = step21.STEP.but(name="ladder.linear")
        execution.check_emulation_size(like, shape, execution.Options(races=False))

    def jobs(
        self,
        x: torch.Tensor,
        weight: PackedWeight,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        sm_count: int,
    ) -> list[Job]:
        """x and y are contiguous matrices, whose rows start at multiples of 16 bytes."""
        roles = self.for_dtype(x.dtype).roles
        geometry, (m, k), n = roles.geometry, x.shape, len(weight.exponents)
        if not 1 <= self.split <= roles.epilogue.most_split:
            most = roles.epilogue.most_split
            raise ValueError(f"split is {self.split}, and this epilogue takes 1 to {most}")

        before: list[Job] = []
        extra: dict[str, Any] = {}
        if isinstance(roles.decoder, fp8.Fp8):
            before = [_rounding(x, geometry.tokens)]
            x, token_scales = before[0].launch.scratch
            extra = {"exponents": weight.exponents, "token_scales": token_scales}

        rows, columns = self.tiles(m, n)
        clusters = rows * columns
        if isinstance(roles.epilogue, Staged):
            clusters = min(clusters, sm_count)
        stretch = self.stretch(k)
        pieces = weight.panels.view(len(weight.panels), -1, PIECE_BYTES)
        box = (geometry.consumers, geometry.panels * PANEL_PIECES, PIECE_BYTES)
        args = {
            "x": TensorMap(x, (geometry.tokens, roles.line_k), wgmma.ROW_BYTES),
            "weights": TensorMap(pieces, box),
            "y": roles.epilogue.argument(geometry, y),
            "tensor_scale": weight.tensor_scale,
            "bias": weight.tensor_scale if bias is None else bias,  # With none, it is not read.
            **extra,
            "m": m,
            "n": n,
            "k": stretch,
            "y_columns": y.shape[1],
            "bias_count": 0 if bias is None else n,
            "prefetch_k": min(self.prefetch_k, stretch),
            **roles.schedule.arguments(rows, columns),
        }
        launch = Launch("linear", clusters * self.split, args, self.dependent, self.split)
        return [*before, Job(kernel_of(roles), launch)]


def _rounding(x: torch.Tensor, tile_tokens: int) -> Job:
    m, k = x.shape
    rounded = x.new_empty((m, k), dtype=torch.uint8)
    # The epilogue reads a whole tile's scales. Those past M go into outputs that TMA drops.
    scales = x.new_empty(round_up(m, tile_tokens), dtype=torch.float32)
    args = {"x": x, "rounded": rounded, "token_scales": scales, "blocks": k // BLOCK}
    launch = Launch("round_to_fp8", m, args, dependent=True, scratch=(rounded, scales))
    return Job(fp8.rounding_kernel(KINDS[x.dtype]), launch)

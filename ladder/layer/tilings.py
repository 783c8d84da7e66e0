"""The layer's roles, and the tilings that launch them. Each has all the stages that will fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from common.device import dsl, wgmma
from common.device.shared import Barriers, Buffer, SharedPlan
from common.limits.structure import Structure, TileShape, k_in_flight
from common.nvfp4.elements import BLOCK, NVFP4_BYTES
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import Problem
from common.runtime.targets import ARCHITECTURES, SM90, Target, named
from common.runtime.tensor_map import TensorMap
from common.schedule import Schedule
from common.sizes import Shape, ceil_div, round_up
from ladder.layer import main_loop, stream_k
from ladder.layer.decoders import Bf16, Fp16
from ladder.layer.epilogue import Staged
from ladder.layer.fp8 import Fp8, rounding_kernel
from ladder.layer.kernel import PANEL_PIECES, PIECE_BYTES, Geometry, linear
from ladder.layer.packing import PackedWeight
from ladder.layer.program import LayerProgram, decoder_for, output_arguments, output_of
from ladder.layer.quantizer import KINDS
from ladder.layer.reduction import Reduced
from ladder.layer.stream_k import Adder, Sharing, StreamK, adding_kernel, share_out
from ladder.step21.schedule import Bands
from ladder.thin.split import MOST_SPLIT

WHOLE_SM = SM90.shared_bytes
HALF_AN_SM = (WHOLE_SM - 1024) // 2
"""Two CTAs then fit, and the next launch's can start beside this one's."""


@dataclass(frozen=True)
class Roles(dsl.Fixed):
    geometry: Geometry
    epilogue: Staged | Reduced
    decoder: Fp16 = field(default_factory=Bf16)
    output: str = "bf16"
    """The type of y and of the bias, by its name in PTX."""
    schedule: Schedule = field(default_factory=lambda: Bands(height=16))
    multiply: Callable[..., Any] = main_loop.multiply

    @property
    def line_k(self) -> int:
        return wgmma.ROW_BYTES // self.decoder.value_bytes

    @property
    def lines(self) -> int:
        """Of x, in a stage."""
        return self.geometry.stage_k // self.line_k

    @property
    def stage_bytes(self) -> int:
        return self.lines * self.geometry.line_bytes + self.geometry.weight_bytes

    @property
    def shared(self) -> SharedPlan:
        geometry, stages = self.geometry, self.geometry.stages
        return SharedPlan(
            rings={"operands": Barriers(stages, free_arrivals=geometry.consumer_warps)},
            buffers={
                "x": Buffer(self.lines * geometry.line_bytes, stages),
                "weights": Buffer(geometry.weight_bytes, stages),
                **self.epilogue.buffers(geometry, stages * self.stage_bytes),
            },
        )


@functools.cache
def kernel_of(roles: Roles) -> Kernel:
    geometry = roles.geometry
    if geometry.stage_k % roles.line_k:
        raise ValueError(f"stage_k is {geometry.stage_k}, and x comes in lines of {roles.line_k}")
    if roles.lines * main_loop.LINE_MMAS % (2 * geometry.batch):
        # A batch is decoded while the last one's registers are in use, so two sets take turns.
        raise ValueError(f"a stage must hold an even number of batches of {geometry.batch} MMAs")
    if geometry.stages < 2:  # A stage is freed only once the next one's MMAs have started.
        raise ValueError(f"{geometry} has room for too few stages. Take fewer tokens or less of K")
    parameters = {
        **dict.fromkeys(("x", "weights"), Parameter.TENSOR_MAP),
        "y": roles.epilogue.y,
        **dict.fromkeys(("tensor_scale", "bias", *roles.decoder.pointers), Parameter.POINTER),
        **dict.fromkeys(("m", "n", "k", "y_columns", "bias_count", "prefetch_k"), Parameter.INT32),
        **roles.schedule.parameters(),
    }
    threads, shared = geometry.threads, roles.shared
    return Kernel(
        "linear", linear, roles, parameters, threads, shared.bytes, shared_parts=shared.parts
    )


@dataclass(frozen=True)
class Tiling(LayerProgram):
    """The Hopper kernel, and the choices that its launch makes."""

    roles: Roles
    split: int | None = 1
    """The CTAs that share a tile's K. A persistent tiling cuts only the tiles of its last wave:
    into at most this many pieces, or with None into equal shares for all CTAs."""
    prefetch_k: int = 0
    """How much of its weights a CTA asks the L2 for, while the launch before still runs."""
    dependent: bool = True
    targets = (SM90,)

    def __post_init__(self) -> None:
        epilogue = self.roles.epilogue
        if isinstance(epilogue, Reduced):
            if self.split not in range(1, (most := min(epilogue.most_split, MOST_SPLIT)) + 1):
                raise ValueError(f"split is {self.split}, and this epilogue takes 1 to {most}")
        elif self.split is not None and not (isinstance(self.split, int) and self.split > 0):
            raise ValueError(f"split is {self.split}, and must be a whole number above 0, or None")

    @property
    def name(self) -> str:  # type: ignore[override]
        geometry = self.roles.geometry
        how = "stream-K" if self.split is None else f"split {self.split}"
        if self.is_persistent:
            how = "persistent" + f", {how}" * (self.split != 1)
        return f"linear {geometry.tokens}×{geometry.features}, {'FP8, ' * self.is_fp8}{how}"

    @property
    def is_persistent(self) -> bool:
        return isinstance(self.roles.epilogue, Staged)

    @property
    def cluster(self) -> int:
        return 1 if self.is_persistent else self.split or 0

    @property
    def is_fp8(self) -> bool:
        return isinstance(self.roles.decoder, Fp8)

    @property
    def tiling(self) -> TileShape:
        return TileShape(self.roles.geometry.tokens, self.roles.geometry.features, self.cluster)

    @property
    def default_shape(self) -> Shape:
        """Three ragged tiles, with a K that wraps the ring."""
        geometry = self.roles.geometry
        stages = geometry.stages * (self.split or 2) + 1
        return geometry.tokens - 1, 2 * geometry.features + 6, stages * geometry.stage_k + BLOCK

    def variant(
        self, target: Target | str | None = None, dtype: torch.dtype | None = None
    ) -> Tiling:
        if named(target or SM90, ARCHITECTURES) != SM90:
            raise ValueError(f"{self.name} is for a Hopper. Other GPUs run the portable kernel")
        if dtype in (None, self.dtype):
            return self
        decoder = self.roles.decoder if self.is_fp8 else decoder_for(dtype)
        return replace(self, roles=replace(self.roles, decoder=decoder, output=output_of(dtype)))

    def stretch(self, k: int) -> int:
        """One CTA's share of K, in whole stages."""
        return round_up(ceil_div(k, self.cluster), self.roles.geometry.stage_k)

    def sharing(self, shape: Shape, sm_count: int) -> Sharing:
        """How a persistent tiling deals out the work."""
        tiles, stages = (
            math.prod(self.tiles(*shape[:2])),
            ceil_div(shape[2], self.roles.geometry.stage_k),
        )
        return share_out(tiles, stages, sm_count, self.split)

    def structure(self, problem: Problem) -> Structure:
        if self.is_persistent and self.sharing(problem.shape, problem.sm_count).shared_tiles:
            raise ValueError(
                f"{self.name} shares its last wave at this shape, and `limits` counts only whole "
                "tiles. Ask choice.microseconds, or take replace(tiling, split=1)"
            )
        roles, geometry = self.roles, self.roles.geometry
        return Structure(
            geometry.features,
            geometry.tokens,
            1,
            geometry.stage_k,
            k_in_flight(roles.shared, geometry.stage_k),
            geometry.consumer_warps,
            roles.schedule,
            swapped=True,
            split=self.cluster,
            split_k=self.stretch(problem.k),
            value_bytes=(NVFP4_BYTES, roles.decoder.value_bytes),
        )

    def packed_launches(
        self,
        x: torch.Tensor,
        weight: PackedWeight,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        sm_count: int,
    ) -> list[Launch]:
        roles = self.variant(dtype=x.dtype).roles
        geometry, (m, k), n = roles.geometry, x.shape, len(weight.exponents)
        before: list[Launch] = []
        extra: dict[str, Any] = {}
        if self.is_fp8:
            before = [_rounding(x)]
            x, token_scales = before[0].scratch
            extra = {"exponents": weight.exponents, "token_scales": token_scales}

        rows, columns = self.tiles(m, n)
        common = {**output_arguments(weight, bias, y), **roles.schedule.arguments(rows, columns)}
        scratch: tuple[torch.Tensor, ...] = ()
        ctas, after = rows * columns * self.cluster, []
        if self.is_persistent:
            sharing = self.sharing((m, n, k), sm_count)
            ctas, common = sharing.ctas, {**common, **sharing.arguments(), "workspace": y}
            if sharing.shared_tiles:
                slots = (sharing.slots, geometry.tokens, geometry.features)
                scratch = (y.new_empty(slots, dtype=torch.float32),)
                common["workspace"] = scratch[0]
                after = [_adding(roles, {**common, "y": y})]
        pieces = weight.panels.view(len(weight.panels), -1, PIECE_BYTES)
        box = (geometry.consumers, geometry.panels * PANEL_PIECES, PIECE_BYTES)
        args = {
            "x": TensorMap(x, (geometry.mma_tokens, roles.line_k), wgmma.ROW_BYTES),
            "weights": TensorMap(pieces, box),
            "y": roles.epilogue.argument(geometry, y),
            **common,
            **extra,
            "n": n,
            "k": self.stretch(k),
            "prefetch_k": self.prefetch_k,
        }
        gemm = Launch(kernel_of(roles), ctas, args, self.dependent, self.cluster, scratch)
        return [*before, gemm, *after]


def _adding(roles: Roles, args: dict[str, Any]) -> Launch:
    assert isinstance(roles.schedule, StreamK)
    tokens, features = roles.geometry.tokens, roles.geometry.features
    eights = ceil_div(min(tokens, args["m"]), 8)
    ctas = ceil_div(args["shared_tiles"] * eights * features // 2, stream_k.THREADS)
    kernel = adding_kernel(Adder(roles.output, Bands(roles.schedule.height)))
    sizes = {"tokens": tokens, "features": features, "eights": eights}
    return Launch(kernel, ctas, {**args, **sizes}, dependent=True)


def _rounding(x: torch.Tensor) -> Launch:
    m, k = x.shape
    rounded, scales = x.new_empty((m, k), dtype=torch.uint8), x.new_empty(m, dtype=torch.float32)
    args = {"x": x, "rounded": rounded, "token_scales": scales, "blocks": k // BLOCK}
    kernel = rounding_kernel(KINDS[x.dtype], k)
    return Launch(kernel, m, args, dependent=True, scratch=(rounded, scales))


def split(
    tokens: int, consumers: int = 2, room: int = WHOLE_SM, fp8: bool = False, **sizes: int
) -> Tiling:
    """For few tiles: a cluster takes one, and splits its K."""
    in_flight = min(4, max(1, tokens // 16))
    geometry = Geometry(tokens, **{**_stage(tokens, fp8), **sizes}, stages=0, consumers=consumers)
    return _filled(geometry, Reduced(in_flight=in_flight), fp8, room)


def persistent(
    tokens: int, fp8: bool = False, rounds: int | None = None, room: int = WHOLE_SM, **sizes: int
) -> Tiling:
    """For many tiles: a CTA on each SM takes one after another, and shares the last wave.

    By default a tile is stored in the fewest rounds that leave room for four stages.
    """
    geometry = Geometry(tokens, **{**_stage(tokens, fp8), **sizes}, stages=0)
    possible = [each for n in range(1, 13) if (each := Staged(n)).divides(geometry)]
    epilogues = possible if rounds is None else [Staged(rounds)]
    options = (_filled(geometry, each, fp8, room) for each in epilogues)
    tiling = max(options, key=lambda each: min(4, each.roles.geometry.stages))
    return replace(tiling, roles=replace(tiling.roles, schedule=StreamK(height=16)))


def _stage(tokens: int, fp8: bool) -> dict[str, int]:
    """The fewer the tokens, the sooner an MMA is over, and the more must share each wait."""
    if fp8:
        return {"stage_k": 256 if tokens <= 176 else 128, "batch": 2 if tokens < 256 else 1}
    stage_k = 256 if tokens <= 32 else 128 if tokens <= 144 else 64
    return {"stage_k": stage_k, "batch": 4 if stage_k > 64 else 2}


def _filled(geometry: Geometry, epilogue: Staged | Reduced, fp8: bool, room: int) -> Tiling:
    roles = Roles(geometry, epilogue, Fp8() if fp8 else Bf16())
    others = sum(buffer.bytes for buffer in epilogue.buffers(geometry, room).values())
    stages = (room - others - 2048) // roles.stage_bytes  # 2 KB for the barriers and alignment.
    prefetch_k = 512 if geometry.tokens <= 32 else 256 if geometry.tokens <= 208 else 0
    return Tiling(replace(roles, geometry=replace(geometry, stages=stages)), prefetch_k=prefetch_k)

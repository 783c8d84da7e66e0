"""The tilings that `linear` chooses from. Each has as many stages as its shared memory holds."""

from __future__ import annotations

from dataclasses import replace

from common.runtime.targets import SM90
from ladder.layer.decoders import Bf16
from ladder.layer.epilogue import Staged
from ladder.layer.fp8 import Fp8
from ladder.layer.geometry import Geometry
from ladder.layer.launches import Tiling
from ladder.layer.reduction import Reduced
from ladder.layer.roles import Roles

WHOLE_SM = SM90.shared_bytes
HALF_AN_SM = (WHOLE_SM - 1024) // 2
"""Two CTAs then fit, and the next launch's can start beside this one's."""


def split(
    tokens: int, consumers: int = 2, room: int = WHOLE_SM, fp8: bool = False, **sizes: int
) -> Tiling:
    """For few tiles: a cluster takes one, and splits its K."""
    in_flight = min(4, max(1, tokens // 16))
    geometry = Geometry(tokens, **{**_stage(tokens, fp8), **sizes}, stages=0, consumers=consumers)
    tiling = _filled(geometry, Reduced(in_flight=in_flight), fp8, room)
    return replace(tiling, prefetch_k=512 if tokens <= 32 else 256 if tokens <= 128 else 0)


def persistent(tokens: int, fp8: bool = False, rounds: int = 1, **sizes: int) -> Tiling:
    """For many tiles: a CTA on each SM takes one after another."""
    geometry = Geometry(tokens, **{**_stage(tokens, fp8), **sizes}, stages=0)
    return _filled(geometry, Staged(rounds), fp8, WHOLE_SM)


def _stage(tokens: int, fp8: bool) -> dict[str, int]:
    """The fewer the tokens, the sooner an MMA is over, and the more must share each wait."""
    stage_k = 256 if tokens <= 32 else 128 if tokens <= 144 else 64
    batch = 4 if stage_k > 64 else 2
    return (
        {"stage_k": max(stage_k, 128), "batch": 2} if fp8 else {"stage_k": stage_k, "batch": batch}
    )


def _filled(geometry: Geometry, epilogue: Staged | Reduced, fp8: bool, room: int) -> Tiling:
    roles = Roles(geometry, epilogue, Fp8() if fp8 else Bf16())
    others = sum(buffer.bytes for buffer in epilogue.buffers(geometry, room).values())
    stages = (room - others - 2048) // roles.stage_bytes  # 2 KB for the barriers and alignment.
    return Tiling(replace(roles, geometry=replace(geometry, stages=stages)))

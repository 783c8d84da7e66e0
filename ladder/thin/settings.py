"""A thin step's tile for each number of tokens, and when `gemm` runs such a step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from common.limits import rates
from common.limits.structure import k_in_flight
from common.nvfp4.elements import NVFP4_BYTES
from common.runtime.gpu import Gpu
from common.sizes import Shape, ceil_div
from ladder.step import Step
from ladder.thin.roles import ThinGeometry
from ladder.thin.split import MOST_SPLIT, SplitK, most_stretches
from ladder.tuning import winners
from ladder.tuning.space import Round, Setting
from ladder.tuning.tuned_step import TunedStep

WIDTHS = (8, 16, 32, 64, 128)
MOST_TOKENS = WIDTHS[-1]
_WIDEST_THAT_SHARES = 32
"""Half an SM's shared memory leaves a wider tile too short a ring."""
_MOST_ACROSS = 4
_ALWAYS_SPLIT_BYTES = 28e6
"""Larger weights always get every SM. Nobody has timed how much of the memory's rate a few can
draw, and the longer the product, the more it would cost to be wrong."""


@dataclass(frozen=True)
class ByTokens:
    """The narrowest tile that holds every token, with the deepest ring that fits."""

    geometry: ThinGeometry
    ctas_an_sm: int

    @property
    def widths(self) -> list[int]:
        return [width for width in WIDTHS if width >= self.geometry.narrowest]

    def __call__(self, shape: Shape) -> Setting:
        width = next((each for each in self.widths if each >= shape[0]), MOST_TOKENS)
        ctas = self.ctas_an_sm if width <= _WIDEST_THAT_SHARES else 1
        stages = self.geometry.deepest(width, ctas).stages
        return {"geometry.tile_n": width, "geometry.stages": stages}


def by_tokens(step: Step) -> TunedStep:
    """`step` with a tile that follows M, and with its tiles and splits for `tune` to search."""
    roles: Any = step.roles
    rule = ByTokens(roles.geometry, roles.geometry.ctas_an_sm)
    depths = sorted({4, *(rule((width, 0, 0))["geometry.stages"] for width in rule.widths)})
    splits = {"grid.split": range(1, MOST_SPLIT + 1)} if isinstance(roles.grid, SplitK) else {}
    # The best split depends on how many tiles there are, and on how many CTAs an SM holds.
    space: list[Round] = [
        {"geometry.tile_n": rule.widths, **splits},
        {"geometry.stages": depths, **splits},
    ]
    return TunedStep.of(step, space, rule, origin="default")


def every_tile(*steps: TunedStep) -> list[Step]:
    """All that such steps run before they are tuned."""
    return list(dict.fromkeys(step.for_shape((m, 0, 0)) for step in steps for m in WIDTHS))


def choose(
    shape: Shape,
    gpu: Gpu,
    whole: TunedStep,
    split: TunedStep,
    large: Step,
    large_time: float | None,
) -> Step:
    """A thin step for few tokens and else `large`, unless tuning has timed both at this shape.

    `whole` walks all of K, and `split` splits it. `large_time` is in µs, or None if it is untuned.
    """
    suits = is_thin(shape, gpu.sm_count)
    if timed := {step: won for step in (whole, split) if (won := winners.recall(step, shape, gpu))}:
        best = min(timed, key=lambda step: timed[step].microseconds)
        wins = suits if large_time is None else timed[best].microseconds < large_time
        return best.with_setting(timed[best].setting) if wins else large
    if not suits:
        return large
    before, after = whole.for_shape(shape), split.for_shape(shape)
    return after if split_pays(shape, gpu, before.roles.geometry, after.roles.geometry) else before


def is_thin(shape: Shape, sm_count: int) -> bool:
    """One tile holds every token, or a few do and the thin tiles still make only one wave."""
    m, n, _ = shape
    across = ceil_div(m, MOST_TOKENS)
    one_wave = across <= _MOST_ACROSS and across * ceil_div(n, ThinGeometry.tile_m) <= sm_count
    return across <= 1 or one_wave


def split_pays(shape: Shape, gpu: Gpu, whole: ThinGeometry, split: ThinGeometry) -> bool:
    """Whether shorter stretches of K would save more time than their adding up costs."""
    _, n, k = shape
    if (weight_bytes := n * k * NVFP4_BYTES) > _ALWAYS_SPLIT_BYTES:
        return True
    assert gpu.target
    known = rates.named(gpu) or rates.choose(None, [gpu.target], "a thin step")
    # Only mma.sync is slow enough to outlast the wait for memory.
    macs = 0 if gpu.target.has_tmem else whole.tile_m * whole.tile_n * k
    multiplying = macs / rates.MACS_A_CYCLE / known.loaded_mhz
    streaming = weight_bytes / known.dram_tb_s / 1e6

    def microseconds(geometry: ThinGeometry, stretches: int) -> float:
        waiting = k / k_in_flight(geometry.shared, geometry.stage_k) * known.round_trip_us
        waves = ceil_div(ceil_div(n, geometry.tile_m), gpu.sm_count)
        return max(streaming, waves * max(waiting, multiplying) / stretches)

    return microseconds(whole, 1) > microseconds(split, most_stretches(k)) + known.split_us

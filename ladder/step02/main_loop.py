"""The main loop, unrolled over K=768: three operand stages, four scale stages and eight MMAs."""

from __future__ import annotations

from common.device import dsl
from common.device.ring import Cursor
from common.sizes import round_up
from ladder.step00.roles import PairCta
from ladder.step02.group import Group, Mma, even_mmas


def multiply_groups(
    cta: PairCta,
    d: dsl.Int32,
    scale_tmem: dsl.Int32,
    operands: Cursor,
    scales: Cursor,
    accumulator: Cursor,
) -> tuple[Cursor, Cursor]:
    extent = cta.roles.k_extent(cta.roles.geometry, cta.args.k)
    return run_groups(cta, d, scale_tmem, operands, scales, extent, accumulator)


@dsl.jit
def run_groups(
    cta: PairCta,
    d: dsl.Int32,
    scale_tmem: dsl.Int32,
    operands: Cursor,
    scales: Cursor,
    extent: dsl.Int32,
    accumulator: Cursor,
) -> tuple[Cursor, Cursor]:
    for k in range(0, extent, cta.roles.geometry.group_k):
        group = Group(cta, d, scale_tmem, operands, scales, k > 0, accumulator)
        operands, scales = issue_group(group)
    return operands, scales


def issue_group(group: Group, mmas: list[Mma] | None = None) -> tuple[Cursor, Cursor]:
    """Wait for each stage as late as possible, and free it as soon as possible."""
    geometry = group.cta.roles.geometry
    mmas = mmas or even_mmas(geometry.group_k, geometry.mma_k, geometry.scale_k)
    take_scales(group, 0)
    for mma, following in zip(mmas, [*mmas[1:], None], strict=True):
        group.multiply(mma)
        # The next scales go before the release, so that no commit stands between MMA and copy.
        if following and following.window != mma.window:
            take_scales(group, following.window)
        # The last MMA frees its stage, even if it stops short of the end.
        end = mma.end if following else round_up(mma.end, group.operands.stage_k)
        group.operands.release(mma.start, end)
    return group.operands.after(mmas[-1].end), group.scales.after(mmas[-1].end)


def take_scales(group: Group, k: int) -> None:
    group.copy_scales(k)
    group.scales.release(k, k + group.scales.stage_k)

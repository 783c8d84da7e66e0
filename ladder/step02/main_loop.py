"""The main loop, unrolled over K=768: three operand stages, four scale stages and eight MMAs."""

from __future__ import annotations

from common.device import dsl
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step00.roles import Roles
from ladder.step02.group import Group, even_mmas


def multiply_groups(
    cta: Cta[Roles], d: dsl.Int32, scale_tmem: dsl.Int32, operands: Cursor, scales: Cursor
) -> tuple[Cursor, Cursor]:
    extent = cta.roles.k_extent(cta.roles.geometry, cta.args.k)
    return run_groups(cta, d, scale_tmem, operands, scales, extent)


@dsl.jit
def run_groups(
    cta: Cta[Roles],
    d: dsl.Int32,
    scale_tmem: dsl.Int32,
    operands: Cursor,
    scales: Cursor,
    extent: dsl.Int32,
) -> tuple[Cursor, Cursor]:
    group_k = cta.roles.geometry.group_k
    for k in range(0, extent, group_k):
        group = Group(cta, d, scale_tmem, operands, scales, accumulate=k > 0)
        issue_group(group)
        operands, scales = group.operands.at(group_k), group.scales.at(group_k)
    return operands, scales


def issue_group(group: Group) -> None:
    """Wait for each stage as late as possible, and free it as soon as possible."""
    geometry = group.cta.roles.geometry
    take_scales(group, 0)
    for mma in even_mmas(geometry.group_k, geometry.mma_k, geometry.scale_k):
        group.multiply(mma)
        # The next scales go before the release, so that no commit stands between MMA and copy.
        if mma.end % geometry.scale_k == 0 and mma.end < geometry.group_k:
            take_scales(group, mma.end)
        group.operands.release(mma.start, mma.end)


def take_scales(group: Group, k: int) -> None:
    group.copy_scales(k)
    group.scales.release(k, k + group.scales.stage_k)

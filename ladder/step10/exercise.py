"""The exercise of notebook 10: read A's fragments without ldmatrix."""

from __future__ import annotations

from collections.abc import Callable

from common.device import dsl
from common.device.cta import Cta
from common.device.mma import Fragment
from ladder.exercise import NotYetError, checker, run, with_speed, words
from ladder.step10 import STEP, fragments, sass
from ladder.step10.geometry import Geometry, corner
from ladder.step10.roles import Fragments, Roles

_SHAPE = (128, 128, 256)


@checker
def check(a_codes: Callable[[Geometry, dsl.Int32, dsl.Int32, int], list[dsl.Int32]]) -> str:
    def read(cta: Cta[Roles], warp: dsl.Int32, slot: dsl.Int32, k: int) -> Fragments:
        geometry, (first_row, first_column), a = cta.roles.geometry, corner(warp), []
        for row in fragments.band_rows(geometry, first_row):
            codes = words(a_codes(geometry, cta.shared.a[slot], row, k), 4)
            a.append(Fragment(codes, fragments.a_scales(cta, slot, row, k)))
        return Fragments(a, fragments.b_fragments(cta, slot, first_column, k))

    step = STEP.but(read=read)
    passes = run(step, *_SHAPE)["shared_wavefronts"]
    before, after = sass.main_loop(STEP.sass), sass.main_loop(step.sass)
    tile = STEP.roles.geometry
    for_b = sass.total(before, "LDSM") * tile.stripes // (tile.stripes + tile.bands)
    if sass.total(after, "LDSM") > for_b:
        raise NotYetError("The result is right, but some of A's codes still come through ldmatrix.")
    found = (
        f"The result is right. A stage takes {sass.total(after, 'LDS')} loads where it took "
        f"{sass.total(before, 'LDS')}, and shared memory makes "
        f"{passes / STEP.count(*_SHAPE)['shared_wavefronts']:.2f} times as many passes."
    )
    return with_speed(found, STEP, step)

"""The exercise of notebook 14: no conflicts, and no repack either."""

from __future__ import annotations

from collections.abc import Callable

from common.device import dsl
from common.device.cta import Cta
from common.device.mma import Fragment
from ladder import step13
from ladder.exercise import NotYetError, checker, line_of, run, with_speed, words
from ladder.step10 import fragments
from ladder.step10.geometry import corner
from ladder.step10.roles import Fragments, Roles


@checker
def check(both_bands: Callable[[Cta[Roles], dsl.Int32, dsl.Int32, int], list[dsl.Int32]]) -> str:
    def read(cta: Cta[Roles], warp: dsl.Int32, slot: dsl.Int32, k: int) -> Fragments:
        geometry, (first_row, first_column) = cta.roles.geometry, corner(warp)
        scales = words(both_bands(cta, slot, first_row, k), geometry.bands)
        a = [
            Fragment(fragments.a_codes(geometry, cta.shared.a[slot], row, k), dsl.Int32(word))
            for row, word in zip(fragments.band_rows(geometry, first_row), scales, strict=True)
        ]
        return Fragments(a, fragments.b_fragments(cta, slot, first_column, k))

    counters = run(step := step13.STEP.but(read=read), 128, 128, 256)
    if excess := counters["excess_shared_wavefronts"]:
        (worst, _), *_ = counters.by_site["excess_shared_wavefronts"].most_common()
        raise NotYetError(
            f"The result is right, but two stages take {excess} excess wavefronts:{line_of(worst)}"
        )
    before = step13.STEP.count(128, 128, 256)
    least = before["shared_wavefronts"] - before["excess_shared_wavefronts"]
    if (extra := counters["shared_wavefronts"] - least) > 0:
        raise NotYetError(f"No load has a conflict, but more loads take {extra} more wavefronts.")
    found = "The result is right, with no excess wavefront, straight from cuBLASLt's layout."
    return with_speed(found, step13.STEP, step)

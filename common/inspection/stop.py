"""A breakpoint: the line of source before which a run stops."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from common.emulator.decoder import Op
from common.emulator.faults import Party, Site
from common.emulator.warp import Warp

_HAS_EFFECT = re.compile(r"ld(?!\.param)|st|cp\.|m?bar|fence|atom|red\.|(wg)?mma|tcgen05")


class Stopped(Exception):
    """It unwinds the emulator, whose memories and barriers stay as they were."""

    def __init__(self, party: Party) -> None:
        self.party = party


class Stop:
    """Before a warp runs a line for the `hit`th time.

    `line` is a piece of the line's text, "file.py:12", or the number alone.
    """

    def __init__(self, line: str | int, hit: int = 1) -> None:
        if not isinstance(line, str | int) or not str(line).strip():
            raise TypeError(f"stop_at is a piece of a line's text, or its number, and not {line!r}")
        if not isinstance(hit, int) or hit < 1:
            raise ValueError(f"hit counts from 1, and is {hit!r}")
        self._line, self._hit = line, hit
        self._sites: Sequence[Site] = ()
        self._chosen: set[Site] = set()
        self._found = False
        self._hits = Counter[Warp]()

    def is_at(self, op: Op) -> bool:
        if op.program.sites is not self._sites:
            self._sites = op.program.sites
            self._chosen = self._choose(self._sites)
            self._found |= bool(self._chosen)
        return op.site in self._chosen

    def reached(self, warp: Warp, site: Site) -> None:
        self._hits[warp] += 1
        if self._hits[warp] == self._hit:
            raise Stopped(Party(warp.name, site))

    def missed(self, cta: int) -> ValueError:
        if not self._found:
            return ValueError(
                f"no instruction of the kernel comes from a line like {self._line!r}. Choose a "
                "line that loads, stores, waits or multiplies: the compiler merges the others"
            )
        most = max(self._hits.values(), default=0)
        return ValueError(
            f"hit is {self._hit}, and no warp of CTA {cta} runs {self._line!r} over {most} times"
        )

    def _choose(self, sites: Sequence[Site]) -> set[Site]:
        """The compiler moves arithmetic, so a line's loads, stores and waits stand for it."""
        on_line = [site for site in sites if self._matches(site)]
        places = {site.place: site.source for site in on_line}
        if len(places) > 1:
            lines = "".join(f"\n    {place}: {source}" for place, source in places.items())
            raise ValueError(
                f"{self._line!r} fits {len(places)} lines. Give more of one line's text, or its "
                f"place:{lines}"
            )
        return {site for site in on_line if _HAS_EFFECT.match(site.opcode)} or {*on_line[:1]}

    def _matches(self, site: Site) -> bool:
        if isinstance(self._line, int):
            return self._line == (site.line if site.file else site.ptx_line)
        if re.search(r"(\.py:|, line )\d+$", self._line):
            return site.place.endswith(self._line)
        return self._line.strip() in site.source

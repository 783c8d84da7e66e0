"""Rules of ordering that the puzzles teach, and that the emulator's race checks do not ask for."""

from __future__ import annotations

from typing import NamedTuple

from common.emulator.decoder import Op
from common.emulator.faults import Site
from common.emulator.lanes import Lanes
from common.emulator.observer import Observer, Probe
from common.emulator.warp import Warp
from ladder.exercise import line_of

CTA_BARRIERS = ("bar.sync", "barrier.sync", "bar.cta", "barrier.cta", "barrier.cluster")


class Rule(NamedTuple):
    """A thread that has run `after` must run `needs` before it runs `before`. They are opcodes."""

    after: str
    needs: tuple[str, ...]
    before: tuple[str, ...]
    text: str


_START = ""
"""As an `after`, the kernel's first instruction."""

_RULES = (
    Rule(
        "mbarrier.init",
        ("fence.mbarrier_init", "fence.proxy.async"),
        (*CTA_BARRIERS, "cp.async.bulk", "tcgen05.commit"),
        "nothing publishes this barrier's init. Call `mbarrier.fence_inits()` after the inits",
    ),
    Rule(
        "mbarrier.try_wait",
        ("tcgen05.fence::after_thread_sync",),
        ("tcgen05.mma", "tcgen05.cp", "tcgen05.ld", "tcgen05.st"),
        "a wait alone does not hold back the `tcgen05` instructions after it. Put "
        "`tcgen05.fence_after_wait()` between these two",
    ),
    Rule(
        _START,
        ("barrier.cluster.wait",),
        ("tcgen05.alloc.cta_group::2",),
        "a pair may allocate only once both CTAs are known to run. They must meet first",
    ),
)
_OTHER_LANES = Rule(
    "mbarrier.init",
    (*CTA_BARRIERS, "bar.warp.sync"),
    ("mbarrier.try_wait", "mbarrier.arrive"),
    "the other lanes of a warp may come to this barrier before one has set it up. Put "
    "`thread.sync_cta()` between these two",
)
"""Here `before` is forbidden to the rest of the warp."""


class Rules(Observer):
    def __init__(self) -> None:
        self.broken: list[str] = []
        """What is missing, with its lines."""
        self._owed: dict[tuple[Rule, Warp], tuple[int, Site | None]] = {}
        """The lanes, as bits, that have yet to run a rule's `needs`, and since where."""

    def probe(self, op: Op) -> Probe | None:
        site = op.site
        rules = [
            rule
            for rule in (*_RULES, _OTHER_LANES)
            if site.opcode.startswith((*filter(None, [rule.after]), *rule.needs, *rule.before))
        ]

        def probe(warp: Warp, lanes: Lanes) -> None:
            for rule in rules:
                owing, since = self._owed.get((rule, warp), (-(rule.after == _START), None))
                if site.opcode.startswith(rule.needs):
                    self._owed[rule, warp] = owing & ~lanes.bits, since
                elif not site.opcode.startswith(rule.before):
                    self._owed[rule, warp] = owing | lanes.bits, site
                elif owing and lanes.bits & (~owing if rule is _OTHER_LANES else owing):
                    lines = "".join(map(line_of, filter(None, [since, site])))
                    self.broken.append(f"{rule.text}.{lines}")

        return probe if rules else None

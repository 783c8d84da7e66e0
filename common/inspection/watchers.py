"""Observers for a second run of a kernel that has gone wrong. Each answers one question."""

from __future__ import annotations

import re
from typing import NamedTuple

from common.emulator import spaces
from common.emulator.decoder import Op
from common.emulator.faults import Party, Site
from common.emulator.lanes import WARP, Lanes
from common.emulator.observer import Observer, Probe
from common.emulator.syntax import Address
from common.emulator.warp import Warp
from common.inspection.recorder import box_reader


class LastStore(Observer):
    """Who stored last to one byte of global memory, by a thread's own store or by TMA."""

    def __init__(self, address: int) -> None:
        self._address = address
        self.party: Party | None = None

    def __str__(self) -> str:
        return str(self.party or "  Nothing stored to it.")

    def probe(self, op: Op) -> Probe | None:
        if op.name in ("st", "red", "atom"):
            return self._by_threads(op)
        return self._by_tma(op) if "bulk_group" in op.modifiers else None

    def _by_threads(self, op: Op) -> Probe | None:
        if (space := spaces.take_space(op)) not in ("global", "generic"):
            return None
        read, opcode = op.lane_address(_address_in(op)), op.site.opcode
        count, (bits, pair) = re.search(r"\.v(\d)", opcode), re.findall(r"(\d+)(x2)?$", opcode)[0]
        size = int(bits) // 8 * (2 if pair else 1) * int(count[1] if count else 1)

        def probe(warp: Warp, lanes: Lanes) -> None:
            for lane in lanes.ids:
                at = read(warp, lane)
                where, at = spaces.resolve_generic(at) if space == "generic" else (space, at)
                if where == "global" and at <= self._address < at + size:
                    self._note(warp, lane, op.site, "stored it")

        return probe

    def _by_tma(self, op: Op) -> Probe:
        destination, _, *rest = op.operands(2, 4)
        read_box = box_reader(op, destination) if op.name.endswith("tensor") else None

        def reaches(warp: Warp, lane: int) -> bool:
            if not read_box:
                start = op.lane_address(destination)(warp, lane)
                return start <= self._address < start + op.lane_value(rest[0])(warp, lane)
            tiled, at = read_box(warp, lane)
            if not (found := tiled.clip(warp.machine.memory, at)):
                return False
            offset = self._address - found.address
            for side, stride in zip(found.data.shape, found.data.strides, strict=True):
                offset -= min(max(offset, 0) // stride, side - 1) * stride
            return offset == 0

        def probe(warp: Warp, lanes: Lanes) -> None:
            for lane in lanes.ids:
                if reaches(warp, lane):
                    self._note(warp, lane, op.site, "had TMA store it")

        return probe

    def _note(self, warp: Warp, lane: int, site: Site, did: str) -> None:
        self.party = Party(f"{warp.cta.name} thread {warp.index * WARP + lane} {did}", site)


class TmemAccess(NamedTuple):
    """A warp's tcgen05.ld or tcgen05.st. Its column counts from the CTA's allocation."""

    site: Site
    warp: int
    lane: int
    column: int


class TmemAccesses(Observer):
    """The address that each warp's first thread gives to each of its loads and stores of TMEM."""

    def __init__(self) -> None:
        self.seen: list[TmemAccess] = []
        self._start = 0

    def probe(self, op: Op) -> Probe | None:
        if op.name not in ("tcgen05.ld", "tcgen05.st"):
            return None
        read = op.lane_address(_address_in(op))

        def probe(warp: Warp, lanes: Lanes) -> None:
            self._start = min(warp.cta.allocations, default=self._start)
            lane, column = divmod(read(warp, lanes.first), 1 << 16)
            self.seen.append(TmemAccess(op.site, warp.index, lane, column - self._start))

        return probe


def _address_in(op: Op) -> Address:
    return next(each for each in op.operands(2, 5) if isinstance(each, Address))

"""From an instruction's addresses to the memories that they lie in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from common.emulator.barriers import MBarrier
from common.emulator.cta import Cta
from common.emulator.decoder import Op
from common.emulator.faults import KernelFault, Site
from common.emulator.footprints import footprint
from common.emulator.lanes import WARP, Lanes, lanes_of
from common.emulator.memory import (
    OFFSET_MASK,
    POISON,
    RANK_SHIFT,
    WINDOW_BITS,
    WINDOWS,
    Region,
    check_aligned,
)
from common.emulator.numerics import Array
from common.emulator.syntax import Operand
from common.emulator.warp import Warp

SHARED = ("shared", "shared::cta", "shared::cluster")
_ALIASES = {"const": "global", "param::entry": "param", "shared": "shared::cta"}
_BY_WINDOW = {window >> WINDOW_BITS: space for space, window in WINDOWS.items()}
_ALL = slice(None)
_WITHIN_WINDOW = (1 << WINDOW_BITS) - 1


class Kind(NamedTuple):
    name: str
    writes: bool
    atomic: bool
    whole: bool = False
    """The warp makes the access as one, as in ldmatrix."""
    counts: bool = True
    touches: bool = True
    """A vector with unused elements is counted whole, and touches only the others."""


LOAD, STORE = Kind("load", False, False), Kind("store", True, False)
UPDATE = Kind("atomic", True, True)
Piece = tuple[Any, Array, Array]
"""Some of the active lanes (as an index among them), an array of cells, and their cells in it."""


def take_space(op: Op) -> str:
    space = op.take("global", "local", "param", *SHARED, *_ALIASES) or "generic"
    return _ALIASES.get(space, space)


def resolve_generic(address: int) -> tuple[str, int]:
    space = _BY_WINDOW.get(address >> WINDOW_BITS)
    if space is None:
        raise KernelFault("out of bounds", f"generic address {address:#x} is in no state space")
    return "shared::cluster" if space == "shared" else space, address & _WITHIN_WINDOW


def shared_place(op: Op, operand: Operand, space: str) -> Callable[[Warp, int], tuple[Cta, int]]:
    """A reader of the CTA and the offset that one lane's shared address names."""
    read = op.lane_address(operand)

    def place(warp: Warp, lane: int) -> tuple[Cta, int]:
        where, address = space, read(warp, lane)
        if space == "generic":
            where, address = resolve_generic(address)
        if where not in SHARED:
            raise KernelFault("out of bounds", f"address {address:#x} is not in shared memory")
        # A 64-bit register may hold a shared address, of which the hardware takes the low half.
        return warp.cta.owner_of(address % 2**32, where), address & OFFSET_MASK

    return place


def mbarrier_at(warp: Warp, cta: Cta, offset: int) -> MBarrier:
    barrier = cta.mbarrier(offset)
    barrier.check_initialised_for(warp)
    return barrier


def word_at(warp: Warp, space: str, address: int) -> Hashable:
    """The same for every address of one place in memory."""
    if space == "generic":
        space, address = resolve_generic(address)
    if space in SHARED:
        return warp.cta.owner_of(address % 2**32, space).index, address & OFFSET_MASK
    return address if space == "global" else (warp.name, space, address)


def locate(
    warp: Warp,
    lanes: Lanes,
    site: Site,
    space: str,
    addresses: Array,
    size: int,
    kind: Kind,
    rows: Array | None = None,
) -> Iterator[Piece]:
    """Check and count an access by each active lane, and find the cells that it touches.

    `rows` is what a store is about to write.
    """
    if kind.writes:
        warp.machine.activity += 1
    if space != "generic":
        yield from _locate_in(warp, lanes, site, space, addresses, size, kind, rows)
        return
    for chosen in _split(addresses >> WINDOW_BITS):
        space, _ = resolve_generic(int(addresses[chosen][0]))
        inner, some = addresses[chosen] & _WITHIN_WINDOW, None if rows is None else rows[chosen]
        for part, cells, index in _locate_in(
            warp, _subset(lanes, chosen), site, space, inner, size, kind, some
        ):
            yield np.arange(len(addresses))[chosen][part], cells, index


def _locate_in(
    warp: Warp,
    lanes: Lanes,
    site: Site,
    space: str,
    addresses: Array,
    size: int,
    kind: Kind,
    rows: Array | None,
) -> list[Piece]:
    machine = warp.machine
    base, shape = footprint(addresses, size, lanes)
    if not shape.aligned:
        check_aligned(int(addresses[addresses % size != 0][0]), size, f"this {kind.name}")
    if kind.counts and kind != UPDATE and space == "global":
        machine.counters.by_site[f"global_{kind.name}_instructions"][site] += 1
        machine.counters.by_site[f"global_{kind.name}_sectors"][site] += shape.sectors
    elif kind.counts and space in SHARED:
        (passes, fewest), counts = shape.wavefronts, machine.counters.by_site
        counts["shared_wavefronts"][site] += passes
        counts["excess_shared_wavefronts"][site] += passes - fewest
    if not kind.touches:
        return []
    if space == "local":
        frame = machine.program.layout.local_bytes
        Region("a thread's local memory", 0, np.empty(frame, np.uint8)).cells_at(base, shape)
        if "local" not in warp.state:
            warp.state["local"] = Region("local memory", 0, np.full(WARP * frame, POISON, np.uint8))
        local: Region = warp.state["local"]
        return [(_ALL, *local.cells(addresses + lanes.index * frame, size))]
    if space == "param":
        if kind.writes:
            raise KernelFault("out of bounds", "a kernel's parameters are read-only")
        return [(_ALL, *machine.parameters.cells_at(base, shape))]

    low, last = base + shape.low, base + shape.high - size
    parts: list[Any] = [_ALL]
    if space == "global":
        machine.watchdog.note_access(base, kind.writes)
        if last >= machine.memory.region(low).end:
            starts = [machine.memory.region(address).start for address in addresses.tolist()]
            parts = _split(np.array(starts))
    elif (low ^ last) >> RANK_SHIFT:
        parts = _split(addresses >> RANK_SHIFT)

    pieces, whole = [], shape
    if kind.whole:
        warp.meet()
    for part in parts:
        some = lanes
        if part is not _ALL:
            some = _subset(lanes, part)
            base, shape = footprint(addresses[part], size, some)
        access = warp.access(site, some.bits, kind.atomic)
        if space == "global":
            region = machine.memory.region(base + shape.low)
            cells, index = region.cells_at(base, shape)
        else:
            cta, base = warp.cta.owner_of(base % 2**32, space), base & OFFSET_MASK
            cells, index = cta.shared.cells_at(base, shape)
            if cta is not warp.cta:
                cta.visit(access)
                if access:
                    cta.check_started(access)
        if access:
            idle = None if rows is None else partial(_holds, cells, index, rows[part])
            if space == "global":
                machine.shadows.touch(region, base, shape, access, kind.writes, idle)
            else:
                cta.shared.touch(base, shape, access, kind.writes, kind.whole, idle)
        pieces.append((part, cells, index))
    if kind.whole:
        warp.meet()
    elif whole.repeats and rows is not None and not kind.atomic:
        _check_agreed(warp, lanes, site, addresses, rows)
    return pieces


def _holds(cells: Array, index: Array, rows: Array) -> bool:
    return cells.take(index).tobytes() == rows.tobytes()


def _check_agreed(warp: Warp, lanes: Lanes, site: Site, addresses: Array, rows: Array) -> None:
    """Lanes that store one value to one address have each written it, and may each read it."""
    warp.meet(lanes.bits)
    if not warp.order:
        return
    first: dict[int, tuple[int, bytes]] = {}
    for lane, address, value in zip(lanes.ids, addresses.tolist(), rows.tolist(), strict=True):
        other, theirs = first.setdefault(address, (lane, value))
        if theirs != value:
            detail = f"lanes {other} and {lane} store different values to one address"
            warp.machine.report(KernelFault("race between lanes", detail), site)


def load(
    warp: Warp, lanes: Lanes, site: Site, space: str, addresses: Array, size: int, kind: Kind = LOAD
) -> Array:
    """[active lane, byte]."""
    result = None
    for chosen, cells, index in locate(warp, lanes, site, space, addresses, size, kind):
        if chosen is _ALL:
            result = cells.take(index)
            continue
        if result is None:
            result = np.empty(len(addresses), cells.dtype)
        result[chosen] = cells.take(index)
    assert result is not None
    data: Array = result.view(np.uint8)
    return data.reshape(-1, size)


def load_elements(
    warp: Warp, lanes: Lanes, site: Site, space: str, addresses: Array, size: int, used: list[bool]
) -> Array:
    """As `load`, for a vector that the compiler has widened over bytes which nothing reads."""
    list(locate(warp, lanes, site, space, addresses, size, LOAD._replace(touches=False)))
    data, each = np.full((len(addresses), size), POISON, np.uint8), size // len(used)
    for at in (index * each for index, is_used in enumerate(used) if is_used):
        kind = LOAD._replace(counts=False)
        data[:, at : at + each] = load(warp, lanes, site, space, addresses + at, each, kind)
    return data


def store(
    warp: Warp,
    lanes: Lanes,
    site: Site,
    space: str,
    addresses: Array,
    data: Array,
    kind: Kind = STORE,
) -> None:
    """`data` has one row for each active lane."""
    size = data.nbytes // len(addresses)
    rows = np.ascontiguousarray(data).reshape(-1).view(f"V{size}")
    for chosen, cells, index in locate(warp, lanes, site, space, addresses, size, kind, rows):
        cells.put(index, rows[chosen])


def _split(keys: Array) -> list[Any]:
    """Indices that sort lanes into groups with equal keys."""
    if len(set(keys.tolist())) == 1:
        return [_ALL]
    return [keys == key for key in np.unique(keys)]


def _subset(lanes: Lanes, chosen: Any) -> Lanes:
    return lanes_of(sum(1 << lane for lane in lanes.index[chosen].tolist()))


def note_store_width(op: Op, space: str, size: int) -> None:
    if space == "generic" or space in SHARED:
        op.program.store_grain = min(op.program.store_grain, size)
    if space in ("generic", "global"):
        op.program.global_store_grain = min(op.program.global_store_grain, size)

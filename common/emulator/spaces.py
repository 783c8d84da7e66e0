"""From an instruction's addresses to the memories that they lie in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from common.emulator import counters
from common.emulator.barriers import MBarrier
from common.emulator.cta import Cta
from common.emulator.decoder import Op
from common.emulator.faults import KernelFault, Site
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
_WITHIN_WINDOW = (1 << WINDOW_BITS) - 1


class Kind(NamedTuple):
    name: str
    writes: bool
    atomic: bool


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


def locate(
    warp: Warp, lanes: Lanes, site: Site, space: str, addresses: Array, size: int, kind: Kind
) -> Iterator[Piece]:
    """Check and count an access by each active lane, and find the cells that it touches."""
    if np.count_nonzero(addresses & size - 1):
        check_aligned(int(addresses[addresses % size != 0][0]), size, f"this {kind.name}")
    if kind.writes:
        warp.machine.activity += 1
    if space != "generic":
        yield from _locate_in(warp, lanes, site, space, addresses, size, kind)
        return
    for chosen in _split(addresses >> WINDOW_BITS):
        space, _ = resolve_generic(int(addresses[chosen][0]))
        inner = addresses[chosen] & _WITHIN_WINDOW
        for part, cells, index in _locate_in(
            warp, _subset(lanes, chosen), site, space, inner, size, kind
        ):
            yield np.arange(len(addresses))[chosen][part], cells, index


def _locate_in(
    warp: Warp, lanes: Lanes, site: Site, space: str, addresses: Array, size: int, kind: Kind
) -> Iterator[Piece]:
    machine = warp.machine
    if space == "global":
        if kind != UPDATE:
            counts = {
                f"global_{kind.name}_instructions": 1,
                f"global_{kind.name}_sectors": counters.sectors(addresses),
            }
            machine.counters.add(site, **counts)
        listed = addresses.tolist()
        region = machine.memory.region(min(listed))
        if max(listed) < region.end:
            yield slice(None), *region.cells(addresses, size)
        else:
            for lane, address in enumerate(listed):
                one = slice(lane, lane + 1)
                yield one, *machine.memory.region(address).cells(addresses[one], size)
    elif space in SHARED:
        passes, fewest = counters.wavefronts(addresses, size, lanes)
        machine.counters.add(
            site, shared_wavefronts=passes, excess_shared_wavefronts=passes - fewest
        )
        for chosen in _split(addresses >> RANK_SHIFT):
            cta = warp.cta.owner_of(int(addresses[chosen][0]) % 2**32, space)
            offsets, access = addresses[chosen] & OFFSET_MASK, warp.access(site)
            cells = cta.shared.cells(offsets, size)
            if cta is not warp.cta:
                cta.visit(access)
            cta.shared.note(offsets, size, access, kind.writes, kind.atomic)
            yield chosen, *cells
    elif space == "local":
        frame = machine.program.layout.local_bytes
        Region("a thread's local memory", 0, np.empty(frame, np.uint8)).cells(addresses, size)
        if "local" not in warp.state:
            warp.state["local"] = Region("local memory", 0, np.full(WARP * frame, POISON, np.uint8))
        local: Region = warp.state["local"]
        yield slice(None), *local.cells(addresses + lanes.index * frame, size)
    elif not kind.writes:
        yield slice(None), *machine.parameters.cells(addresses, size)
    else:
        raise KernelFault("out of bounds", "a kernel's parameters are read-only")


def load(
    warp: Warp, lanes: Lanes, site: Site, space: str, addresses: Array, size: int, kind: Kind = LOAD
) -> Array:
    """[active lane, byte]."""
    result = np.empty(len(addresses), f"V{size}")
    for chosen, cells, index in locate(warp, lanes, site, space, addresses, size, kind):
        result[chosen] = cells.take(index)
    return result.view(np.uint8).reshape(-1, size)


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
    for chosen, cells, index in locate(warp, lanes, site, space, addresses, size, kind):
        cells.put(index, rows[chosen])


def _split(keys: Array) -> list[Any]:
    """Indices that sort lanes into groups with equal keys."""
    if len(set(keys.tolist())) == 1:
        return [slice(None)]
    return [keys == key for key in np.unique(keys)]


def _subset(lanes: Lanes, chosen: Any) -> Lanes:
    return lanes_of(sum(1 << lane for lane in lanes.index[chosen].tolist()))


def note_store_width(op: Op, space: str, size: int) -> None:
    if space == "generic" or space in SHARED:
        op.program.store_grain = min(op.program.store_grain, size)

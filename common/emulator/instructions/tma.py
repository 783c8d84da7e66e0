"""Bulk copies: TMA's tiled loads and stores, and their one-dimensional forms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from common.emulator import spaces, tensor_maps
from common.emulator.barriers import MBarrier
from common.emulator.cta import Cta
from common.emulator.decoder import Op, instruction, nothing
from common.emulator.faults import KernelFault, Site
from common.emulator.footprints import block
from common.emulator.instructions.tensor_map import check_acquired
from common.emulator.lanes import EVERY_LANE, Lanes
from common.emulator.memory import CHUNK, Chunks, check_aligned
from common.emulator.numerics import S32, U16, Array
from common.emulator.queues import later, queue_of
from common.emulator.races import Access, Clock, Timeline
from common.emulator.races.shadows import Idle
from common.emulator.syntax import Address, Operand, Vector
from common.emulator.tensor_maps import Overlap
from common.emulator.warp import Outcome, Run, Warp

_LATENCY, _BYTES_A_CYCLE = 600, 128
_STORES = "TMA store queue"
_COMPLETE_TX = "mbarrier::complete_tx::bytes"


class Box(NamedTuple):
    """The far end of a copy, and the shape that it takes in shared memory."""

    key: Hashable
    size: int
    chunks: Callable[[int], Chunks]
    read: Callable[[], Array]
    write: Callable[[Array], None]
    overlap: Overlap | None = None
    shape: tuple[int, ...] = ()


BoxReader = Callable[[Warp, int], Box]


def _tiled_box(op: Op, operand: Operand) -> BoxReader:
    rank = int(op.need("1d", "2d", "3d", "4d", "5d")[0])
    op.ignore("tile")
    vector = op.expect(op.expect(operand, Address).coordinates, Vector)
    coordinates = [op.lane_value(item, S32) for item in op.items(vector, rank)]
    map_address = op.lane_address(operand)

    def read_box(warp: Warp, lane: int) -> Box:
        memory = warp.machine.memory
        space, address = spaces.resolve_generic(map_address(warp, lane))
        if space not in ("param", "global"):
            raise KernelFault("illegal descriptor", f"a tensor map cannot be in {space} memory")
        check_aligned(address, 64, "a tensor map")
        region = warp.machine.parameters if space == "param" else memory.region(address)
        raw = region.slice(address, tensor_maps.BYTES)[:64].tobytes()
        if space == "global":
            check_acquired(warp, op.site, region, address)
        tiled = tensor_maps.decode(raw)
        if len(tiled.box) != rank:
            raise KernelFault(
                "illegal descriptor", f"the map has {len(tiled.box)} dimensions, not {rank}"
            )
        at = tuple(coordinate(warp, lane) for coordinate in coordinates)
        overlap = tiled.clip(memory, at)

        def chunks(offset: int) -> Chunks:
            check_aligned(offset, 128, "a box in shared memory")
            return tiled.chunks(offset)

        def read() -> Array:
            box = np.zeros(tiled.box_shape, np.uint8)
            if overlap:
                box[overlap.within] = overlap.data
            return box

        def write(data: Array) -> None:
            if min(at) < 0:
                raise KernelFault("illegal instruction", f"a store cannot start at {at}")
            if overlap:
                overlap.data[...] = data.reshape(tiled.box_shape)[overlap.within]

        return Box((tiled, at), tiled.box_bytes, chunks, read, write, overlap, tiled.box_shape)

    return read_box


def _linear_box(op: Op, operand: Operand, length: Operand) -> BoxReader:
    read_address, read_size = op.lane_address(operand), op.lane_value(length)

    def read_box(warp: Warp, lane: int) -> Box:
        address, size = read_address(warp, lane), read_size(warp, lane)
        check_aligned(address, CHUNK, "a bulk copy")
        if size % CHUNK or not size:
            raise KernelFault("misaligned access", f"a bulk copy's {size} bytes must be whole 16s")
        region = warp.machine.memory.region(address)
        data = region.slice(address, size)
        overlap = Overlap(region, address, data, (slice(0, size),))

        def write(values: Array) -> None:
            data[:] = values.reshape(-1)

        return Box(
            (address, size),
            size,
            lambda at: linear_chunks(at, size),
            data.copy,
            write,
            overlap,
            (size,),
        )

    return read_box


@functools.lru_cache(maxsize=1024)
def linear_chunks(offset: int, size: int) -> Chunks:
    check_aligned(offset, CHUNK, "a bulk copy")
    return Chunks(np.arange(offset, offset + size, CHUNK)[None], swizzle=0)


def deliver(
    warp: Warp,
    site: Site,
    time: float,
    targets: list[tuple[Cta, MBarrier]],
    chunks: Chunks,
    read: Callable[[], Array],
    lanes: int = EVERY_LANE,
    source: Overlap | None = None,
) -> None:
    """At `time`, write `read()` to each CTA and count its bytes on that CTA's barrier."""
    clock: Clock | None = warp.release(lanes)
    for _, barrier in targets:
        barrier.copies_in_flight += 1

    def land() -> None:
        data = read()
        _, own = next((target for target in targets if target[0] is warp.cta), targets[0])
        _touch(warp, source, own.delivery(clock, site), writes=False)
        for cta, barrier in targets:
            barrier.copies_in_flight -= 1
            barrier.issuers.add(warp)
            access = barrier.delivery(clock, site)
            cta.visit(access)
            barrier.cta.visit(access)
            cta.shared.write_chunks(chunks, data, access)
            barrier.deliver(data.nbytes, clock, time)

    later(warp, site, time, land)


def _touch(
    warp: Warp, overlap: Overlap | None, access: Access | None, writes: bool, idle: Idle = None
) -> None:
    if overlap:
        warp.machine.watchdog.note_access(overlap.address, writes)
    if overlap and access:
        shape = block(overlap.data.shape, overlap.data.strides)
        warp.machine.shadows.touch(overlap.region, overlap.address, shape, access, writes, idle)


def _landings(warp: Warp) -> Timeline | None:
    """When a warp's stores have been written, which is later than when they have been read."""
    if _landings not in warp.state and (timelines := warp.cta.cluster.timelines):
        name = f"a TMA store of {warp.name}"
        warp.state[_landings] = timelines.new(name, ordered=False, cta=warp.cta.index)
    return warp.state.get(_landings)


def _stored_chunks(box: Box, chunks: Chunks) -> Chunks | None:
    """Those that a store does not clip, in whole or in part. The rest may hold anything."""
    if not box.overlap or box.overlap.data.size == box.size:
        return chunks if box.overlap else None
    *rows, along = box.overlap.within
    places = chunks.index.reshape(*box.shape[:-1], -1)[(*rows, slice(along.stop // CHUNK))]
    return Chunks(places.reshape(1, -1) * CHUNK, swizzle=0) if places.size else None


def _transfer(warp: Warp, site: Site, size: int, is_load: bool = False) -> float:
    """When a copy that starts now will have finished."""
    start, end = warp.cta.occupy("TMA", warp.time, size / _BYTES_A_CYCLE)
    warp.machine.record(warp.cta, "TMA", start, end, site)
    return end + warp.machine.latency(_LATENCY, is_load)


@instruction("cp.async.bulk", "cp.async.bulk.tensor")
def copy(op: Op) -> Run:
    tiled = op.name.endswith("tensor")
    to = op.need("global", "shared::cta", "shared::cluster")
    op.need("shared::cta" if to == "global" else "global")
    multicast, hint = bool(op.take("multicast::cluster")), bool(op.take("L2::cache_hint"))
    count = 2 + (not tiled) + (to != "global") + multicast + hint
    destination, source, *rest = op.operands(count)
    far = destination if to == "global" else source
    box = _tiled_box(op, far) if tiled else _linear_box(op, far, rest.pop(0))
    if to == "global":
        op.need("bulk_group")
        return _store(op, box, source)
    op.need(_COMPLETE_TX)
    return _load(op, box, destination, to, rest[0], rest[1] if multicast else None)


def _load(
    op: Op,
    read_box: BoxReader,
    destination: Operand,
    space: str,
    mbar: Operand,
    mask: Operand | None,
) -> Run:
    pair = op.take("cta_group::1", "cta_group::2") == "cta_group::2"
    place, barrier_place = (spaces.shared_place(op, where, space) for where in (destination, mbar))
    read_mask = op.lane_value(mask, U16) if mask else None

    def run(warp: Warp, lanes: Lanes) -> None:
        cluster = warp.cta.cluster
        for lane in lanes.ids:
            box, (home, offset) = read_box(warp, lane), place(warp, lane)
            named, barrier_offset = barrier_place(warp, lane)
            if not read_mask and named.rank >> pair != home.rank >> pair:
                raise KernelFault(
                    "barrier misuse", f"a load into {home.name} cannot signal {named.name}"
                )
            targets = []
            for cta in cluster.ctas_in(read_mask(warp, lane)) if read_mask else [home]:
                signalled = cluster.cta(cta.rank & ~1 | named.rank & 1) if pair else cta
                targets.append((cta, spaces.mbarrier_at(warp, signalled, barrier_offset)))
            warp.machine.counters.add(op.site, tma_loads=1, tma_load_bytes=box.size)
            time = _transfer(warp, op.site, box.size, is_load=True)
            deliver(
                warp, op.site, time, targets, box.chunks(offset), box.read, 1 << lane, box.overlap
            )

    return run


def _store(op: Op, read_box: BoxReader, source: Operand) -> Run:
    place = spaces.shared_place(op, source, "shared::cta")

    def start(warp: Warp, lane: int, box: Box, offset: int) -> None:
        chunks = box.chunks(offset)

        def complete(access: Access | None) -> None:
            warp.cta.visit(access)
            stored = _stored_chunks(box, chunks)
            data = warp.cta.shared.read_chunks(chunks, access if stored is chunks else None)
            if stored and stored is not chunks:
                warp.cta.shared.read_chunks(stored, access)
            if overlap := box.overlap:
                values = data.reshape(box.shape)[overlap.within]
                idle = functools.partial(np.array_equal, overlap.data, values)
                landings = _landings(warp)
                landing = access._replace(timeline=landings) if access and landings else None
                _touch(warp, overlap, landing, True, idle)
            box.write(data)

        warp.machine.counters.add(op.site, tma_stores=1, tma_store_bytes=box.size)
        time = _transfer(warp, op.site, box.size)
        queue_of(warp, _STORES).issue(warp, op.site, time, warp.release(1 << lane), complete)

    def run(warp: Warp, lanes: Lanes) -> None:
        queue, started = queue_of(warp, _STORES), set()
        for lane in lanes.ids:
            box, (_, offset) = read_box(warp, lane), place(warp, lane)
            if (box.key, offset) not in started:
                started.add((box.key, offset))
                start(warp, lane, box, offset)
            elif warp.order:
                detail = "several lanes issue the same TMA store. Elect one"
                warp.machine.report(KernelFault("race", detail, tolerated=True), op.site)
            queue.include(lane, queue.issued)

    return run


def commit_by_lane(what: str, generic: bool = False) -> Run:
    def run(warp: Warp, lanes: Lanes) -> None:
        queue = queue_of(warp, what, generic)
        for lane in lanes.ids:
            queue.commit(lane)

    return run


@instruction("cp.async.bulk.commit_group")
def commit(op: Op) -> Run:
    op.operands(0)
    return commit_by_lane(_STORES)


@instruction("cp.async.bulk.wait_group")
def wait(op: Op) -> Run:
    only_read = op.take("read")
    pending = op.immediate(op.operands(1)[0])

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        queue, owners = queue_of(warp, _STORES), list[object](lanes.ids)
        if not (park := queue.wait(warp, owners, pending, lanes.bits)) and not only_read:
            warp.learn(_landings(warp), queue.due(owners, pending), lanes.bits)
        return park

    return run


@instruction("cp.async.bulk.prefetch")
def prefetch(op: Op) -> Run:
    op.ignore("tensor", "1d", "2d", "3d", "4d", "5d", "L2", "global", "tile", "L2::cache_hint")
    op.operands(1, 3)
    return nothing

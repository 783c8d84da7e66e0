"""cp.async: each thread copies a few bytes from global to shared memory, asynchronously."""

from __future__ import annotations

import numpy as np

from common.emulator import spaces
from common.emulator.decoder import Op, instruction
from common.emulator.footprints import footprint
from common.emulator.instructions.load_store import CACHE_HINTS
from common.emulator.instructions.tma import commit_by_lane
from common.emulator.lanes import Lanes, lanes_of
from common.emulator.memory import check_aligned
from common.emulator.numerics import PRED
from common.emulator.queues import queue_of
from common.emulator.races import Access
from common.emulator.warp import Outcome, Run, Warp

_COPIES = "cp.async queue"
_LATENCY = 500


@instruction("cp.async")
def copy(op: Op) -> Run:
    op.ignore(*CACHE_HINTS)
    op.need("shared", "shared::cta")
    op.need("global")
    hint = bool(op.take("L2::cache_hint"))
    destination, source, length, *rest = op.operands(3 + hint, 4 + hint)
    size = op.immediate(length)
    if size not in (4, 8, 16):
        raise op.error("copies 4, 8 or 16 bytes")
    spaces.note_store_width(op, "shared", size)
    place, address = spaces.shared_place(op, destination, "shared::cta"), op.lane_address(source)
    # An optional operand gives how many bytes to read, or says to read none. The rest are zeros.
    limit = rest[0] if len(rest) > hint else length
    variable = op.variable(limit)
    skips = bool(variable and variable.type == "pred")
    read_limit = op.lane_value(limit, PRED) if skips else op.lane_value(limit)

    def run(warp: Warp, lanes: Lanes) -> None:
        offsets = np.array([place(warp, lane)[1] for lane in lanes.ids])
        sources, reads = [], []
        for lane, offset in zip(lanes.ids, offsets.tolist(), strict=True):
            at, limit = address(warp, lane), read_limit(warp, lane)
            count = size * (not limit) if skips else min(limit, size)
            check_aligned(offset, size, "a cp.async")
            check_aligned(at if count else 0, size, "a cp.async")
            region = warp.machine.memory.region(at) if count else None
            sources.append(region.slice(at, count) if region else b"")
            if region and count == size:
                reads.append((region, at))

        def complete(access: Access | None) -> None:
            cells, index = warp.cta.shared.cells(offsets, size)
            warp.cta.shared.note(offsets, size, access, writes=True, atomic=False)
            for region in {region for region, _ in reads} if access else ():
                assert access
                addresses = np.array([at for other, at in reads if other is region])
                base, shape = footprint(addresses, size, lanes_of((1 << len(addresses)) - 1))
                warp.machine.shadows.touch(region, base, shape, access, writes=False)
            data = b"".join(bytes(source).ljust(size, b"\0") for source in sources)
            cells.put(index, np.frombuffer(data, cells.dtype))

        queue = queue_of(warp, _COPIES, generic=True)
        time = warp.time + warp.machine.latency(_LATENCY, of_load=True)
        queue.issue(warp, op.site, time, warp.release(lanes.bits), complete)
        for lane in lanes.ids:
            queue.include(lane, queue.issued)

    return run


@instruction("cp.async.commit_group")
def commit(op: Op) -> Run:
    op.operands(0)
    return commit_by_lane(_COPIES, generic=True)


@instruction("cp.async.wait_group", "cp.async.wait_all")
def wait(op: Op) -> Run:
    everything = op.name.endswith("all")
    pending = 0 if everything else op.immediate(op.operands(1)[0])
    commit_all = commit_by_lane(_COPIES, generic=True)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        if everything:
            commit_all(warp, lanes)
        return queue_of(warp, _COPIES, generic=True).wait(warp, [*lanes.ids], pending, lanes.bits)

    return run

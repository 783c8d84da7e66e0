"""Tensor maps that a kernel edits, and the fences through which TMA sees the edits."""

from __future__ import annotations

import numpy as np

from common.emulator import spaces, tensor_maps
from common.emulator.decoder import Op, instruction, nothing
from common.emulator.faults import KernelFault, Site
from common.emulator.footprints import block
from common.emulator.instructions.atomic import SCOPES
from common.emulator.lanes import Lanes, lanes_of
from common.emulator.memory import CHUNK, Region, check_aligned
from common.emulator.numerics import U32, U64, Array
from common.emulator.warp import Run, Warp

_PIECES = np.arange(0, tensor_maps.BYTES, CHUNK)
_COPIERS = lanes_of((1 << len(_PIECES)) - 1)
_LOAD, _STORE = (kind._replace(whole=True) for kind in (spaces.LOAD, spaces.STORE))


def _read(warp: Warp, site: Site, space: str, address: int) -> Array:
    check_aligned(address, 64, "a tensor map")
    return spaces.load(warp, _COPIERS, site, space, address + _PIECES, CHUNK, _LOAD)


@instruction("tensormap.replace")
def replace(op: Op) -> Run:
    op.need("tile")
    op.need("b1024")
    field, space = op.need(*tensor_maps.EDITABLE), spaces.take_space(op)
    dtype = op.dtype(("b32", "b64"))
    location, *dimension, new = op.operands(2, 3)
    address, value = op.lane_address(location), op.lane_value(new, U64 if dtype == U64 else U32)
    axis = op.immediate(dimension[0]) if dimension else 0
    if axis >= 5 - (field == "global_stride"):
        raise op.error(f"has no dimension {axis}")

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids:
            at = address(warp, lane)
            raw = _read(warp, op.site, space, at).tobytes()
            edited = tensor_maps.edit(raw, field, axis, value(warp, lane))
            data = np.frombuffer(edited, np.uint8).reshape(-1, CHUNK)
            spaces.store(warp, _COPIERS, op.site, space, at + _PIECES, data, _STORE)

    return run


@instruction("tensormap.cp_fenceproxy")
def copy(op: Op) -> Run:
    op.converged()
    for required in ("global", "shared::cta", "tensormap::generic", "release"):
        op.need(required)
    op.need(*SCOPES)
    destination, source = map(op.lane_address, op.operands(3)[:2])

    def run(warp: Warp, lanes: Lanes) -> None:
        data = _read(warp, op.site, "shared::cta", source(warp, lanes.first))
        addresses = destination(warp, lanes.first) + _PIECES
        spaces.store(warp, _COPIERS, op.site, "global", addresses, data, _STORE)

    return run


@instruction("fence.proxy.tensormap::generic")
def fence(op: Op) -> Run:
    op.need(*SCOPES)
    if op.need("release", "acquire") == "release":
        op.operands(0)
        return nothing
    address = op.lane_address(op.operands(2)[0])

    def run(warp: Warp, lanes: Lanes) -> None:
        for at in {address(warp, lane) for lane in lanes.ids}:
            space, at = spaces.resolve_generic(at)
            if space == "global":
                raw = warp.machine.memory.region(at).slice(at, tensor_maps.BYTES)
                warp.cta.state["tensor map", at] = raw.tobytes()

    return run


def check_acquired(warp: Warp, site: Site, region: Region, address: int) -> None:
    """TMA caches maps, so a CTA must acquire each edit that this launch has made."""
    shadows, shape = warp.machine.shadows, block((tensor_maps.BYTES,), (1,))
    if not warp.order or not shadows.has_written(region, address, shape):
        return
    raw = region.slice(address, tensor_maps.BYTES).tobytes()
    if warp.cta.state.get(("tensor map", address)) != raw:
        detail = "no fence.proxy.tensormap::generic.acquire follows the edit of this tensor map"
        warp.machine.report(KernelFault("missing proxy fence", detail), site)

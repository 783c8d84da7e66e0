"""DRAM traffic under each order of tiles: Nsight Compute's count beside the L2 model's."""

from __future__ import annotations

import dataclasses
import json
from itertools import product
from pathlib import Path
from typing import Any

import torch

from common.bench import l2_model, nsight, records, sides
from common.limits import rates, traffic
from common.nvfp4.cases import gaussian_case
from common.runtime.gpu import Gpu
from common.runtime.operands import count_tiles
from ladder import step23
from ladder.benchmark import variants
from ladder.step09 import orders

SHIPPED = records.SHIPPED / "traffic" / "tile-orders.json"
SIDES = (4096, 8192, 16384)
"""Of the cubes that are measured."""
_METRICS = {
    "dram__bytes_read.sum": "dram_read_bytes",
    "dram__bytes_write.sum": "dram_written_bytes",
    "lts__t_sectors_srcunit_ltcfabric.sum": "fabric_sectors",
}


def measure(gpu: Gpu) -> dict[str, Any]:
    """One launch of step23's GEMM for each cube and order. Nsight Compute empties the L2 first."""
    counted = zip(product(SIDES, orders.ORDERS), nsight.profile(launch_all, _METRICS), strict=True)
    launches = [
        {"shape": [side] * 3, "order": order.__name__} | {key: int(n) for key, n in counts.items()}
        for (side, order), counts in counted
    ]
    second = sum(sides.sides_of(gpu))
    return {
        "gpu": gpu.name,
        "l2_bytes": gpu.l2_bytes,
        "sms_by_side": [gpu.sm_count - second, second],
        "step": step23.STEP.name,
        "launches": launches,
    }


def launch_all() -> None:
    for side in SIDES:
        case = gaussian_case(side, side, side, device="cuda")
        for order in orders.ORDERS:
            step = variants.routed(order)
            step(case.a, case.b)
    torch.cuda.synchronize()


def simulate(measured: dict[str, Any], launch: dict[str, Any], sides: int = 2) -> l2_model.Traffic:
    """The model's account of one of the measured launches."""
    (m, n, k), tile = launch["shape"], step23.STEP.roles.geometry
    first, second = (sms // tile.cluster for sms in measured["sms_by_side"])
    routes = getattr(orders, launch["order"])(
        orders.Grid(*count_tiles(m, n, tile), (first, second))
    )
    packed = l2_model.Footprint.nvfp4(tile.tile_m, tile.tile_n, k)
    footprint = packed._replace(b=tile.tile_n * k * 2)
    gpu = dataclasses.replace(
        rates.known()["H100"], l2_megabytes=measured["l2_bytes"] / 2**20, l2_sides=sides
    )
    cycles = tile.cta_rows * tile.tile_n * k / rates.MACS_A_CYCLE
    return traffic.of_routes(routes, first, footprint, cycles, gpu)


def load(path: Path = SHIPPED) -> dict[str, Any]:
    """What `measure` returned, with `simulated_dram_bytes` added to each launch."""
    measured: dict[str, Any] = json.loads(path.read_bytes())
    for launch in measured["launches"]:
        launch["simulated_dram_bytes"] = round(simulate(measured, launch).dram)
    return measured

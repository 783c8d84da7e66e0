"""A step's work at one shape, from its launches, its counters and its SASS."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

from common.bench.l2_model import NVFP4_BYTES, Footprint
from common.device import thread, wgmma
from common.limits import issue, sass, traffic
from common.limits.model import Work
from common.limits.rates import MACS_A_CYCLE, Rates
from common.nvfp4.scale_layout import ATOM_BYTES
from common.runtime.launch import Launch
from common.runtime.operands import Problem, count_tiles
from common.runtime.tensor_map import TensorMap
from common.runtime.toolchain import Build
from common.sizes import Shape, ceil_div, round_up
from ladder.limits import counting
from ladder.limits.counting import Counts

if TYPE_CHECKING:
    from ladder.step import Step

_SHARED_BYTES_A_CYCLE, _SECTOR = 128, 32
_CONSUMER_WARPS = 8
"""They issue the MMAs, unless the geometry has `mma_warps`."""
_BAND = 32
"""The columns of TMEM that an epilogue reads at a time."""
_MOST_TILES = 2**16
"""A larger product is planned as a part of itself, and scaled up."""


def of(step: Step, shape: Shape, gpu: Rates) -> Work:
    """`step` is already the variant for `gpu`."""
    roles: Any = step.roles
    geometry, build, (m, n, k) = roles.geometry, step.build(), shape
    swapped = counting.is_swapped(step)
    m, n = (n, m) if swapped else (m, n)
    part_m, part_n = _part(m, n, geometry)
    part = (part_n, part_m, k) if swapped else (part_m, part_n, k)
    problem = counting.blank_problem(part, step.dtype, gpu.sm_count)
    *passes, gemm = roles.plan(problem)

    # A launch that passes a shorter K has split each tile's K between that many CTAs.
    tile_k = min(k, gemm.args.get("k", k))
    split = ceil_div(k, tile_k)
    rows, columns = count_tiles(m, n, geometry)
    down, across = _patch(roles, problem, gemm)
    tiles = round_up(rows, down) * round_up(columns, across) * split
    clusters = max(1, min(gemm.ctas, gpu.sm_count) // geometry.cluster)
    waves = ceil_div(tiles, clusters)

    counted = counting.of_one_tile(step, tile_k)
    counts, tile_values = counted[gemm.kernel], geometry.tile_m * geometry.tile_n
    tensor_cycles = _tensor_cycles(counts, geometry, gpu)
    stages = ceil_div(tile_k, counting.stage_k(geometry))
    a_row, b_row = _row_bytes(gemm, "a", part_m, k), _row_bytes(gemm, "b", part_n, k)
    # Past the edge of an operand, TMA supplies zeros and reads nothing.
    # A panel that a patch of tiles shares is read once for them all.
    inside = (m / rows * a_row / across + n / columns * b_row / down) / (
        geometry.tile_m * a_row + geometry.tile_n * b_row
    )
    loaded = counts["tma_load_bytes"] + _SECTOR * counts["global_load_sectors"]
    stored = counts["tma_store_bytes"] + _SECTOR * counts["global_store_sectors"]
    schedule = roles.schedule
    reads = traffic.simulate(
        schedule.for_shape(part) if hasattr(schedule, "for_shape") else schedule,
        count_tiles(part_m, part_n, geometry),
        Footprint(m / rows * a_row, n / columns * b_row, 2 * m * n / rows / columns),
        max(1, clusters // split),
        tensor_cycles,
        gpu,
    ).dram
    is_persistent = gemm.ctas <= gpu.sm_count or "try_cancel" in step.ptx
    return Work(
        waves=waves,
        wave_fill=tiles * geometry.cluster / (waves * gpu.sm_count),
        useful_share=m * n * k / (tiles * counts["mma_macs"] or m * n * k),
        tensor_cycles=tensor_cycles,
        issue=_issue(build, counts, geometry, stages),
        shared_cycles=_shared_cycles(build, counts, geometry),
        round_trips=_round_trips(geometry, counts["mma_macs"] / tile_values or tile_k),
        drain_cycles=issue.drain_cycles(build),
        drain_bytes=stored / geometry.cluster,
        exposed_drain=_exposed_drain(roles),
        starts=1 if is_persistent else waves,
        launches=sum(not launch.dependent for launch in (*passes, gemm)),
        loaded_bytes=tiles * loaded * inside,
        stored_bytes=stored * m * n / tile_values,
        dram_bytes=reads * m * n / (part_m * part_n) + 2 * m * n,
        pass_bytes=sum(_pass_bytes(launch, counted[launch.kernel]) for launch in passes),
    )


def _part(m: int, n: int, geometry: Any) -> tuple[int, int]:
    while math.prod(tiles := count_tiles(m, n, geometry)) > _MOST_TILES:
        m, n = (ceil_div(m, 2), n) if tiles[0] > tiles[1] else (m, ceil_div(n, 2))
    return m, n


def _patch(roles: Any, problem: Problem, gemm: Launch) -> tuple[int, int]:
    """The tiles, down and across, of a cluster that is wider than one tile's."""
    if not gemm.preferred_cluster:
        return 1, 1
    patch = roles.schedule.for_problem(problem, roles.geometry)
    return patch.rows, patch.columns


def _row_bytes(gemm: Launch, operand: str, rows: int, k: int) -> float:
    """Of one row of an operand, in the form that the GEMM reads: packed, or expanded by a pass."""
    codes = gemm.args.get(operand)
    expanded = isinstance(codes, TensorMap) and codes.tensor.nbytes >= rows * k
    return codes.tensor.nbytes / rows if codes and expanded else k * NVFP4_BYTES


def _tensor_cycles(counts: Counts, geometry: Any, gpu: Rates) -> float:
    if gpu.target.has_tmem:  # An MMA keeps the tensor cores of both SMs of its pair busy.
        return float(counts["tensor_core_cycles"] * min(2, geometry.cluster) / geometry.cluster)
    return float(counts["mma_macs"] / geometry.cluster / MACS_A_CYCLE)


def _issue(build: Build, counts: Counts, geometry: Any, stages: int) -> issue.Issue | None:
    names = {each.name for each in sass.instructions(build) if each.is_mma}
    if any(name.startswith("UTC") for name in names):  # One warp issues them for a pair of SMs.
        warps, issuers = 1, ceil_div(geometry.cluster, 2)
    else:
        warps = getattr(geometry, "mma_warps", _CONSUMER_WARPS)
        together = thread.WARPGROUP // thread.WARP if any("GMMA" in n for n in names) else 1
        issuers = geometry.cluster * warps // together
    return issue.of_one_tile(build, counts["mma_instructions"] / issuers, warps, stages)


def _shared_cycles(build: Build, counts: Counts, geometry: Any) -> float:
    """Threads' loads and stores, and the tensor cores' reads. TMA's writes take another port."""
    operand_bytes = 2 * ATOM_BYTES * counts["tmem_copies"]
    if counts["tmem_copies"]:  # Each SM of a pair reads its own half of A's rows and of B's.
        operand_bytes += counts["mma_k"] * (geometry.a_rows + geometry.b_rows)
    elif mma := next((each for each in sass.instructions(build) if "GMMA" in each.name), None):
        a_in_registers = re.match(r"R\d+, R\d+", mma.operands)
        operand_bytes += 2 * counts["mma_macs"] / wgmma.M
        operand_bytes += 0 if a_in_registers else 2 * counts["mma_k"] * wgmma.M
    cycles = counts["shared_wavefronts"] + operand_bytes / _SHARED_BYTES_A_CYCLE
    return float(cycles / geometry.cluster)


def _round_trips(geometry: Any, k: float) -> float:
    """One slot of operands is always being read. Scales are copied out at once, so all can fly."""
    rings = geometry.shared.rings
    stage_k = counting.stage_k(geometry)
    slots = rings["operands"].slots if "operands" in rings else 1
    in_flight = max(1, slots - 1) * stage_k
    if "scales" in rings:
        in_flight = min(in_flight, rings["scales"].slots * getattr(geometry, "scale_k", stage_k))
    return float(k / in_flight)


def _exposed_drain(roles: Any) -> float:
    """Warps that keep their sums in registers must store them all before they multiply again."""
    if not hasattr(roles, "accumulators"):
        return 1
    # The release comes between the load of a band and its stores.
    bands = roles.accumulators.bands_before_release(roles.geometry) - 1
    return float(bands * _BAND / roles.geometry.tile_n)


def _pass_bytes(launch: Launch, counts: Counts) -> float:
    sectors = counts["global_load_sectors"] + counts["global_store_sectors"]
    return _SECTOR * sectors / counts["ctas"] * launch.ctas

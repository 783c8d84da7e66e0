"""A program's work at one shape, from its structure, its launches, its counters and its SASS."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from common.bench.l2_model import Footprint
from common.device import thread, wgmma
from common.limits import memo, sass, traffic
from common.limits.model import Work
from common.limits.rates import MACS_A_CYCLE, Rates
from common.limits.structure import Structure
from common.nvfp4.scale_layout import ATOM_BYTES
from common.runtime import cache
from common.runtime.launch import Launch
from common.runtime.operands import count_tiles
from common.runtime.toolchain import Build
from common.sizes import Shape, ceil_div, round_up
from ladder.running import execution
from ladder.running.execution import Options
from ladder.running.program import Program

Counts: TypeAlias = Mapping[str, float]

_SHORTEST_K = 256
_SHARED_BYTES_A_CYCLE, _SECTOR = 128, 32
_MOST_TILES = 2**16
"""A larger product is planned as a part of itself, and scaled up."""


def of(program: Program, shape: Shape, gpu: Rates) -> Work:
    """`program` is already the variant for `gpu`."""
    part = (*_part(*shape[:2], program), shape[2])
    problem = program.blank_problem(part, gpu.sm_count)
    launches, structure = program.launches(problem), program.structure(problem)
    gemm = launches[structure.gemm]
    build, k = cache.build(gemm.kernel, gpu.target), shape[2]
    (m, n), (part_m, part_n) = (
        each[:2][:: -1 if structure.swapped else 1] for each in (shape, part)
    )

    split, (down, across) = structure.split, structure.sharing
    tile_k = min(k, structure.split_k or k)
    rows, columns = count_tiles(m, n, structure)
    tiles = round_up(rows, down) * round_up(columns, across) * split
    clusters = max(1, min(gemm.ctas, gpu.sm_count) // structure.cluster)
    waves = ceil_div(tiles, clusters)

    counted = count_one_tile(program, structure, tile_k)
    counts, tile_values = counted[structure.gemm], structure.tile_m * structure.tile_n
    tensor_cycles = _tensor_cycles(build, counts) / structure.cluster
    a_row, b_row = (k * size for size in structure.value_bytes)
    # Past the edge of an operand, TMA supplies zeros and reads nothing.
    # A panel that a patch of tiles shares is read once for them all.
    inside = (m / rows * a_row / across + n / columns * b_row / down) / (
        structure.tile_m * a_row + structure.tile_n * b_row
    )
    loaded = counts["tma_load_bytes"] + _SECTOR * counts["global_load_sectors"]
    stored = counts["tma_store_bytes"] + _SECTOR * counts["global_store_sectors"]
    reads = traffic.simulate(
        structure.schedule.for_shape(part),
        count_tiles(part_m, part_n, structure),
        Footprint(m / rows * a_row, n / columns * b_row, 2 * m * n / rows / columns),
        max(1, clusters // split),
        tensor_cycles,
        gpu,
    ).dram
    is_persistent = gemm.ctas <= gpu.sm_count or structure.schedule.steals
    walked_k = counts["mma_macs"] / tile_values or tile_k
    passes = [pair for pair in zip(launches, counted, strict=True) if pair[0] is not gemm]
    return Work(
        waves=waves,
        wave_fill=tiles * structure.cluster / (waves * gpu.sm_count),
        useful_share=m * n * k / (tiles * counts["mma_macs"] or m * n * k),
        tensor_cycles=tensor_cycles,
        issue=_issue(build, counts, structure, ceil_div(tile_k, structure.stage_k)),
        shared_cycles=_shared_cycles(build, counts, structure),
        round_trips=walked_k / structure.k_in_flight if structure.k_in_flight else 0,
        drain_cycles=sass.drain_cycles(build),
        drain_bytes=stored / structure.cluster,
        exposed_drain=structure.exposed_drain,
        starts=1 if is_persistent else waves,
        launches=sum(not launch.dependent for launch in launches),
        loaded_bytes=tiles * loaded * inside,
        stored_bytes=stored * m * n / tile_values,
        dram_bytes=reads * m * n / (part_m * part_n) + 2 * m * n,
        pass_bytes=sum(_pass_bytes(*pair) for pair in passes),
    )


def count_one_tile(program: Program, structure: Structure, k: int) -> list[Counts]:
    """For each launch, its counters and the number of its `ctas`. The GEMM's are for one stretch.

    Every count rises by the same amount with each period of the main loop. So two runs that end
    on the same tail as `k` give the counts at `k` exactly.
    """
    period = round_up(_SHORTEST_K, structure.group_k or structure.stage_k)
    short = period + k % period
    if k <= short + period:
        return _emulated(program, structure, k)
    first, second = (_emulated(program, structure, each) for each in (short, short + period))
    periods = (k - short) // period
    return [
        {name: n + (later[name] - n) * periods for name, n in counts.items()}
        for counts, later in zip(first, second, strict=True)
    ]


def _emulated(program: Program, structure: Structure, k: int) -> list[Counts]:
    m, n = (structure.tile_m, structure.tile_n)[:: -1 if structure.swapped else 1]
    sm_count = structure.cluster
    # Some programs split K however few the SMs are, and then each stretch must be `k` long.
    split = program.structure(program.blank_problem((m, n, k), sm_count)).split
    plan = program.plan(program.blank_problem((m, n, k * split), sm_count, "cpu"))

    def run() -> list[Counts]:
        found: list[Counts] = []
        for launch in plan.launches:
            alone = replace(plan, launches=[launch])
            counters = execution.run_in_emulator(alone, Options(sm_count, races=False))
            parts = split if launch is plan.launches[structure.gemm] else 1
            found.append({name: n / parts for name, n in {**counters, "ctas": launch.ctas}.items()})
        return found

    return memo.remembered("counts", (execution.digest(plan), split), run)


def _part(m: int, n: int, program: Program) -> tuple[int, int]:
    while math.prod(tiles := count_tiles(m, n, program.tiling)) > _MOST_TILES:
        m, n = (ceil_div(m, 2), n) if tiles[0] > tiles[1] else (m, ceil_div(n, 2))
    return m, n


def _mma(build: Build) -> sass.Instruction | None:
    return next((each for each in sass.instructions(build) if each.is_mma), None)


def _tensor_cycles(build: Build, counts: Counts) -> float:
    """Summed over the SMs. A pair's MMA keeps the tensor cores of both busy."""
    opcode = mma.opcode if (mma := _mma(build)) else ""
    if opcode.startswith("UTC"):
        return counts["tensor_core_cycles"] * (2 if "2CTA" in opcode else 1)
    return counts["mma_macs"] / MACS_A_CYCLE / (2 if opcode.startswith("QGMMA") else 1)


def _issue(build: Build, counts: Counts, structure: Structure, stages: int) -> sass.Issue | None:
    opcode = mma.opcode if (mma := _mma(build)) else ""
    # One MMA is counted for each warp, warpgroup or pair of CTAs that runs it.
    together = thread.WARPGROUP // thread.WARP if "GMMA" in opcode else 2 if "2CTA" in opcode else 1
    issuers = max(1, structure.cluster * structure.mma_warps // together)
    mmas_a_warp = counts["mma_instructions"] / issuers
    return sass.issue_cycles(build, mmas_a_warp, structure.mma_warps, stages)


def _shared_cycles(build: Build, counts: Counts, structure: Structure) -> float:
    """Threads' loads and stores, and the tensor cores' reads. TMA's writes take another port."""
    operand_bytes = 2 * ATOM_BYTES * counts["tmem_copies"]
    if counts["tmem_copies"]:  # Each row of A and of B is read once, at half a byte a value.
        operand_bytes += counts["mma_k"] * (structure.tile_m + structure.tile_n) / 2
    elif (mma := _mma(build)) and "GMMA" in mma.name:
        size, a_in_registers = (
            1 if mma.name == "QGMMA" else 2,
            re.match(r"R\d+, R\d+", mma.operands),
        )
        operand_bytes += size * counts["mma_macs"] / wgmma.M
        operand_bytes += 0 if a_in_registers else size * counts["mma_k"] * wgmma.M
    cycles = counts["shared_wavefronts"] + operand_bytes / _SHARED_BYTES_A_CYCLE
    return cycles / structure.cluster


def _pass_bytes(launch: Launch, counts: Counts) -> float:
    sectors = counts["global_load_sectors"] + counts["global_store_sectors"]
    return _SECTOR * sectors / counts["ctas"] * launch.ctas

"""A program's work at one shape, from its structure, its launches, its counters and its SASS."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from common.bench.l2_model import Footprint
from common.device import thread, wgmma
from common.limits import memo, model, sass, traffic
from common.limits.model import Work
from common.limits.rates import MACS_A_CYCLE, Rates
from common.limits.structure import Structure
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_BYTES
from common.runtime import cache
from common.runtime.launch import Launch
from common.runtime.operands import count_tiles
from common.runtime.tensor_map import TensorMap
from common.runtime.toolchain import Build
from common.sizes import Shape, ceil_div, round_up
from ladder.running import execution
from ladder.running.execution import Options
from ladder.running.program import Program

Counts: TypeAlias = Mapping[str, float]

_SHORTEST_K = 256
_LAPS = 4
"""A critical path that would set the estimate is timed over this many laps of the ring."""
_SHARED_BYTES_A_CYCLE, _SECTOR = 128, 32
_TCGEN05_BYTES = {"UTCOMMA": 0.5, "UTCQMMA": 1, "UTCHMMA": 2}
"""Of one value of an MMA's operands."""
_UNSEEN = {
    kind: re.compile(opcodes)
    for kind, opcodes in {
        "sleeps": r"NANOSLEEP$",
        "fences": r"MEMBAR|CCTL\.IV",
        "atomics": r"ATOM|RED\b",
        "spills": r"STL|LDL",
        "waits and barriers": r"BAR|UCGABAR|(WARPGROUP\.)?DEPBAR",
        "cache hints": r"(LDG|STG)\..*\b(NA|EF|EL|EFL2|ELL2)\b",
        "prefetches": r"UTMAPF|UBLKPF|UTMACCTL|CCTL\..*PF",
    }.items()
}
_MOST_TILES = 2**16
"""A larger product is planned as a part of itself, and scaled up."""


def of(program: Program, shape: Shape, gpu: Rates) -> Work:
    """`program` is already the variant for `gpu`."""
    part = (*_part(*shape[:2], program), shape[2])
    problem = program.blank_problem(part, gpu.sm_count)
    program = program.settled(problem)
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
    # CTAs that share an SM take turns at its units, but they wait for memory together.
    turns = ceil_div(waves, structure.ctas_an_sm)
    last_turn = min(clusters, tiles - (turns - 1) * clusters * structure.ctas_an_sm)

    counted = count_one_tile(program, structure, tile_k, gpu)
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
    round_trips = turns * walked_k / structure.k_in_flight if structure.k_in_flight else 0
    # A later CTA's start and adding up idle its ring, and the SM too unless that is shared.
    exposed = 1 if structure.ctas_an_sm > 1 else turns
    round_trips += (turns - exposed) * (1 + (split > 1) * gpu.split_us / gpu.round_trip_us)
    passes = [pair for pair in zip(launches, counted, strict=True) if pair[0] is not gemm]
    work = Work(
        waves=waves,
        wave_fill=((turns - 1) * clusters + last_turn) * structure.cluster / (turns * gpu.sm_count),
        useful_share=m * n * k / (tiles * counts["mma_macs"] or m * n * k),
        tensor_cycles=tensor_cycles,
        issue=_issue(build, counts, structure, ceil_div(tile_k, structure.stage_k)),
        shared_cycles=_shared_cycles(build, counts, structure),
        round_trips=round_trips / waves,
        drain_cycles=sass.drain_cycles(build),
        drain_bytes=stored / structure.cluster,
        exposed_drain=structure.exposed_drain,
        starts=1 if is_persistent else exposed,
        launches=sum(not launch.dependent for launch in launches),
        loaded_bytes=tiles * loaded * inside,
        stored_bytes=stored * split * m * n / tile_values,
        dram_bytes=reads * m * n / (part_m * part_n) + 2 * m * n,
        pass_bytes=sum(_pass_bytes(*pair) for pair in passes),
        critical_cycles=_critical_cycles(program, structure, tile_k, turns, gpu),
        reductions=exposed if split > 1 else 0,
    )
    if model.CRITICAL_PATH not in model.bounds(work, gpu):
        return work
    # Cycles rise in stairs, one for each lap of the ring, so one period may have met a steep part.
    span = math.ceil(_LAPS * structure.k_in_flight)
    return replace(
        work, critical_cycles=_critical_cycles(program, structure, tile_k, turns, gpu, span)
    )


def count_one_tile(
    program: Program, structure: Structure, k: int, gpu: Rates, span: int = 0
) -> list[Counts]:
    """For each launch, its counters, `ctas` and `cycles`. The GEMM's are for one stretch of K.

    Every count rises by the same amount with each period of the main loop. So two runs that end
    on the same tail as `k` give the counts at `k` exactly. They are at least `span` apart.
    """
    short, period = _short_k(structure, k)
    span = max(period, round_up(span, period))
    if k <= short + span:
        return _emulated(program, structure, k, gpu)
    first, second = (_emulated(program, structure, each, gpu) for each in (short, short + span))
    spans = (k - short) / span
    return [
        {name: n + (later[name] - n) * spans for name, n in counts.items()}
        for counts, later in zip(first, second, strict=True)
    ]


def _short_k(structure: Structure, k: int) -> tuple[int, int]:
    """The shortest K that is worth counting and has the same tail, and the main loop's period."""
    # Threads may load scales row by row, and below this two such rows share a sector.
    shortest = _SHORTEST_K if structure.k_in_flight else _SECTOR * BLOCK
    period = round_up(shortest, structure.group_k or structure.stage_k)
    return min(k, period + k % period), period


def _critical_cycles(
    program: Program, structure: Structure, k: int, waves: int, gpu: Rates, span: int = 0
) -> float:
    """One SM's tiles on the emulator's steady clock, which sees every loop, sleep and wait.

    A further tile takes at least as long as its main loop, and as a second short tile does.
    """
    short, _ = _short_k(structure, k)
    whole, brief = (count_one_tile(program, structure, each, gpu, span) for each in (k, short))
    whole_cycles, brief_cycles = (each[structure.gemm]["cycles"] for each in (whole, brief))
    if whole[structure.gemm]["ctas"] > structure.cluster:
        return 0  # A fixed grid's idle CTAs have run one after another, as they would not on a GPU.
    if waves == 1:
        return whole_cycles
    two = _emulated(program, structure, short, gpu, tiles=2)[structure.gemm]["cycles"]
    return whole_cycles + (waves - 1) * max(whole_cycles - brief_cycles, two - brief_cycles)


def _emulated(
    program: Program, structure: Structure, k: int, gpu: Rates, tiles: int = 1
) -> list[Counts]:
    m, n = (structure.tile_m * tiles, structure.tile_n)[:: -1 if structure.swapped else 1]
    # Some programs split K however few the SMs are, and then each stretch must be `k` long.
    split = program.structure(program.blank_problem((m, n, k), structure.cluster)).split
    plan = program.plan(program.blank_problem((m, n, k * split), structure.cluster, "cpu"))
    load_cycles = round(gpu.least_round_trip_us * gpu.top_mhz)

    def run() -> list[Counts]:
        found: list[Counts] = []
        for launch in plan.launches:
            parts = split if launch is plan.launches[structure.gemm] else 1
            options = Options(structure.cluster * parts, races=False, load_cycles=load_cycles)
            counters = execution.run_in_emulator(replace(plan, launches=[launch]), options)
            totals = {**counters, "ctas": launch.ctas}
            found.append(
                {name: n / parts for name, n in totals.items()} | {"cycles": counters.cycles}
            )
        return found

    return memo.remembered("counts", (execution.digest(plan), split, load_cycles), run)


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
    if (mma := _mma(build)) and mma.name in _TCGEN05_BYTES:  # It reads each row of A and B once.
        rows = structure.tile_m + structure.tile_n
        operand_bytes += counts["mma_k"] * rows * _TCGEN05_BYTES[mma.name]
    elif mma and "GMMA" in mma.name:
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


def unseen(program: Program, shape: Shape, gpu: Rates) -> frozenset[tuple[str, str]]:
    """What the program does that the model cannot put a time to: each kind, with its detail."""
    problem = program.blank_problem((*_part(*shape[:2], program), shape[2]), gpu.sm_count)
    found = set()
    for launch in program.launches(problem):
        build = cache.build(launch.kernel, gpu.target)
        in_loop = {*loop.instructions} if (loop := sass.main_loop(build)) else set()
        repeated = {each for loop in sass.loops(build) for each in loop.instructions}
        for each in sass.instructions(build):
            text = f"{each.opcode} {each.operands}" if "DEPBAR" in each.opcode else each.opcode
            place = " in the main loop" if each in in_loop else " in a loop" * (each in repeated)
            found |= {(kind, text + place) for kind, form in _UNSEEN.items() if form.match(text)}
        maps = (each for each in launch.args.values() if isinstance(each, TensorMap))
        found |= {("the rows of TMA boxes", f"{m.box[-1] * m.tensor.itemsize} bytes") for m in maps}
        if "desc[" in "".join(e.operands for e in sass.instructions(build) if e.name == "UTMALDG"):
            found.add(("cache hints", "on TMA loads"))
    if program.structure(problem).schedule.knows_sides:
        found.add(("the link between the L2's sides", "tiles placed by side"))
    return frozenset(found)

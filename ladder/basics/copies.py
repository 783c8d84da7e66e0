"""Puzzles 1 to 5, which move data: the launch, TMA, mbarriers, the swizzle and TMEM."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch

from common.emulator.faults import Party, hint
from common.inspection.run import Run
from common.sizes import ceil_div
from ladder.basics.trial import Launcher, Trial, sites
from ladder.exercise import NotYetError, checker, line_of

_TMA = {"cp.async.bulk.tensor": "tma.load"}
_BARRIER = {"mbarrier.init": "mbarrier.init", "mbarrier.try_wait": "mbarrier.wait"}


def _integers(rows: int, columns: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(rows)
    return torch.randint(1, 1000, (rows, columns), generator=generator, dtype=torch.int32)


@checker
def check_launch(launch: Launcher) -> str:
    for rows, columns in ((5, 3), (300, 10)):
        x = _integers(rows, columns).float()
        needs = {"ld.global": "memory.load_global_float"}
        trial = Trial(f"a {rows} × {columns} matrix", (x,), x.sum(1), (), needs, _too_few_threads)
        trial.emulate(launch)
    return f"{trial.where_right(launch)}, for two shapes from one compiled kernel."


def _too_few_threads(run: Run) -> Iterator[str]:
    config = run.cta.cluster.machine.config
    if run.fault:
        yield hint("an address counts bytes, and a thread past the last row must touch nothing")
    elif config.grid[0] * config.threads < 300 and run.counters["global_store_sectors"] > 1:
        threads = config.grid[0] * config.threads
        yield hint(f"grid={config.grid[0]} starts {threads} threads, and each row needs one")


@checker
def check_tma(launch: Launcher) -> str:
    x = _integers(40, 96)
    padded = torch.nn.functional.pad(x, (0, 32, 0, 8))
    for row, column in ((16, 32), (36, 80)):
        expected = padded[row : row + 8, column : column + 32].contiguous()
        about = f"the box at row {row}, column {column} of a 40 × 96 matrix"
        mistakes = partial(_wrong_box, box=(8, 32), corners=[(column, row)])
        trial = Trial(about, (x,), expected, (row, column), _TMA, mistakes)
        run = trial.emulate(launch)
    return (
        f"{trial.where_right(launch)}, also for a box that hangs over the edge. TMA brought "
        f"{run.counters['tma_load_bytes']} bytes, and no thread read global memory."
    )


def _wrong_box(run: Run, box: tuple[int, int], corners: list[tuple[int, int]]) -> Iterator[str]:
    for load, corner in zip(run.record.loads, corners, strict=False):
        party = Party("this load", load.site)
        if (given := load.tiled.box[::-1]) != box:
            yield hint(
                f"the tensor map has box={given}, and the tile is {box[0]} rows of {box[1]}. "
                "`TensorMap` takes its box in torch's order, and in elements",
                party,
            )
        if load.at != corner:
            yield hint(
                f"a box is loaded from {load.at}, and belongs at {corner}. Coordinates count "
                "elements, and start with the contiguous dimension: (column, row)",
                party,
            )


@checker
def check_mbarrier(launch: Launcher) -> str:
    for rows in (8, 44):
        x = _integers(rows, 64)
        mistakes = partial(_wrong_turn, rows=rows)
        trial = Trial(f"{rows} rows", (x,), x.sum(0).int(), (), _BARRIER | _TMA, mistakes)
        run = trial.emulate(launch)
    phases = max(barrier.phase for barrier in run.cta.mbarriers.values())
    if phases < 2:
        raise NotYetError("The sums are right. Now set the barrier up once, before the loop.")
    return f"{trial.where_right(launch)}, with no race. One barrier went through {phases} phases."


def _wrong_turn(run: Run, rows: int) -> Iterator[str]:
    yield from _wrong_box(run, (8, 64), [(0, row) for row in range(0, rows, 8)])
    if not run.fault and len(run.record.loads) < rows / 8:
        yield hint(
            f"{rows} rows take {ceil_div(rows, 8)} boxes, and {len(run.record.loads)} were loaded"
        )
    elif run.fault and any(site.opcode.startswith("ld.shared") for site in run.fault.sites):
        yield hint(
            "every thread must wait for a box before it reads, and all must meet at "
            "`thread.sync_cta()` before the next load overwrites it"
        )


@checker
def check_swizzle(launch: Launcher) -> str:
    x = _integers(32, 32)
    trial = Trial("a 32 × 32 matrix", (x,), x.T.contiguous(), (), _TMA, _wrong_swizzle)
    run = trial.emulate(launch)
    passes, excess = run.counters["shared_wavefronts"], run.counters["excess_shared_wavefronts"]
    if excess:
        [(worst, _)] = run.counters.by_site["excess_shared_wavefronts"].most_common(1)
        raise NotYetError(
            f"The result is right, but the reads take {passes} wavefronts where {passes - excess} "
            f"would do.{line_of(worst)}"
        )
    if not any(load.tiled.swizzle for load in run.record.loads):
        raise NotYetError("That has no conflicts. Now do it with a swizzle, which an MMA needs.")
    return f"{trial.where_right(launch)}. Counted: {passes} wavefronts, and no bank conflict."


def _wrong_swizzle(run: Run) -> Iterator[str]:
    yield from _wrong_box(run, (32, 32), [(0, 0)])
    for load, read in zip(run.record.loads, sites(run, "ld.shared"), strict=False):
        text = (
            "TMA wrote the tile with the 128-byte swizzle, so chunk c of row r is at chunk "
            "c ^ (r % 8) of that row's line, and the threads look for it elsewhere"
            if load.tiled.swizzle
            else "the tensor map has no swizzle, so TMA wrote each row in order, and the threads "
            "read in another. The map and the addresses must agree"
        )
        yield hint(text, Party("they read here", read))


@checker
def check_tmem(launch: Launcher) -> str:
    x = _integers(128, 16).float()
    needs = {
        "tcgen05.alloc": "tcgen05.allocate",
        "tcgen05.st": "tcgen05.store",
        "tcgen05.ld": "tcgen05.load",
    }
    trial = Trial("a 128 × 16 matrix", (x,), x[:, 4:12].contiguous(), (), needs, _wrong_address)
    if not trial.emulate(launch).tmem()[:, :16].equal(x):
        raise NotYetError("The output is right, but columns 0 to 15 of TMEM do not hold `x`.")
    return f"{trial.where_right(launch, needs_tmem=True)}, and TMEM holds a row in each lane."


def _wrong_address(run: Run) -> Iterator[str]:
    if not run.fault or run.fault.kind == "out of bounds":
        yield hint(
            "a TMEM address is `(lane << 16) + column`, with the first lane of the warp and the "
            "column in words. In Python `+` binds more tightly than `<<`, so use brackets",
            *([] if run.fault else [Party("the load", sites(run, "tcgen05.ld")[0])]),
        )
    elif run.fault.kind in ("race", "uninitialised read") and "`tmem_address`" in run.fault.detail:
        yield hint(
            "one warp allocates, and all must pass a `sync_cta` before they read the address"
        )

"""Puzzles 1 to 5, which move data: the launch, TMA, mbarriers, the swizzle and TMEM."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from functools import partial

import torch

from common.emulator.faults import Party, Site, hint
from common.inspection.watchers import TmemAccesses
from common.places import Place
from common.sizes import ceil_div
from ladder.basics.rules import CTA_BARRIERS
from ladder.basics.trial import (
    MOVED_TMEM,
    Failure,
    Launcher,
    Trial,
    is_about_data,
    lacks,
    races,
    reads_unwaited,
    sites,
)
from ladder.exercise import NotYetError, checker, line_of
from ladder.inspection import inspect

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
        mistakes = partial(_wrong_rows, launch=launch, columns=columns)
        trial = Trial(f"a {rows} × {columns} matrix", (x,), x.sum(1), (), needs, mistakes)
        trial.emulate(launch)
    return f"{trial.where_right(launch)}, for two shapes from one compiled kernel."


def _wrong_rows(failure: Failure, launch: Launcher, columns: int) -> Iterator[str]:
    fault, config, rows = (
        failure.run.fault,
        failure.run.cta.cluster.machine.config,
        len(failure.out),
    )
    threads = config.grid[0] * config.threads
    if fault and fault.kind == "misaligned access":
        yield hint("an address counts bytes, so multiply the index of an FP32 value by 4")
    elif fault and fault.kind == "out of bounds" and threads > rows:
        # A row for every thread cures a missing guard, and nothing else.
        x, out = torch.ones(threads, columns), torch.zeros(threads)
        if not inspect(launch, x, out).fault and (out == columns).all():
            yield hint(f"it works with {threads} rows. A thread past the last must touch nothing")
    elif not fault and threads < rows and len({*failure.out[threads:].tolist()}) == 1:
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


def _wrong_box(
    failure: Failure, box: tuple[int, int], corners: list[tuple[int, int]]
) -> Iterator[str]:
    if reads_unwaited(failure.run, "ld.shared"):
        yield hint("every thread must wait for a box before it reads")
    loads = failure.run.record.loads if is_about_data(failure.run) else []
    for load, corner in zip(loads, corners, strict=False):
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


def _wrong_turn(failure: Failure, rows: int) -> Iterator[str]:
    run = failure.run
    yield from _wrong_box(failure, (8, 64), [(0, row) for row in range(0, rows, 8)])
    if not run.fault and len(run.record.loads) < rows / 8:
        yield hint(
            f"{rows} rows take {ceil_div(rows, 8)} boxes, and {len(run.record.loads)} were loaded"
        )
    elif races(run, "ld.shared", "cp.async.bulk"):
        last_read = sites(run, "ld.shared")[-1].index
        if all(site.index < last_read for site in sites(run, CTA_BARRIERS)):
            yield hint(
                "all threads must have read a box, and meet at `thread.sync_cta()`, before the "
                "next load overwrites it"
            )


@checker
def check_swizzle(launch: Launcher) -> str:
    x = _integers(32, 32)
    trial = Trial(
        "a 32 × 32 matrix", (x,), x.T.contiguous(), (), _TMA, partial(_wrong_swizzle, x=x)
    )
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


def _wrong_swizzle(failure: Failure, x: torch.Tensor) -> Iterator[str]:
    yield from _wrong_box(failure, (32, 32), [(0, 0)])
    run, rows = failure.run, torch.arange(32)[:, None]
    # The swizzle is its own inverse, so this is the result if either side lacks it.
    if not failure.out.T.equal(x[rows, torch.arange(32) ^ rows % 8 * 4]):
        return
    for load, read in zip(run.record.loads, sites(run, "ld.shared"), strict=False):
        text = (
            "TMA wrote the tile with the 128-byte swizzle, so chunk c of row r is at chunk "
            "c ^ (r % 8) of that row's line, and the threads read as if it were in order"
            if load.tiled.swizzle
            else "the tensor map has no swizzle, so TMA wrote each row in order, and the threads "
            "read as if it had one. The map and the addresses must agree"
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
    trial.emulate(launch)
    if not trial.emulate(launch, MOVED_TMEM).tmem()[:, :16].equal(x):
        raise NotYetError("The output is right, but columns 0 to 15 of TMEM do not hold `x`.")
    return f"{trial.where_right(launch, needs_tmem=True)}, and TMEM holds a row in each lane."


def _wrong_address(failure: Failure) -> Iterator[str]:
    run = failure.run
    if run.fault and lacks(run, CTA_BARRIERS, after="tcgen05.alloc", before="ld.shared"):
        yield hint("one warp allocates, and all must `meet()` before they read the address")
    accesses = failure.watch(TmemAccesses()).seen if is_about_data(run) else []
    for site, warp, lane, column in accesses:
        if lane != 32 * warp or not 0 <= column < 32:
            text = (
                f"warp {warp} names lane {lane} and column {column}. A TMEM address is "
                f"`tmem + (lane << 16) + column`, and this warp's lanes start at {32 * warp}"
            )
            brackets = ". In Python `+` binds more tightly than `<<`, so use brackets"
            yield hint(text + brackets * _shifts_a_sum(site), Party("here", site))
        elif site.opcode.startswith("tcgen05.ld") and column not in range(4, 12):
            text = f"the load starts at column {column}, and columns 4 to 11 are wanted"
            in_bytes = ". A column is one word, and not one byte"
            yield hint(text + in_bytes * (column == 4 * 4), Party("here", site))
    if run.fault and lacks(run, CTA_BARRIERS, after="tcgen05.ld", before="tcgen05.dealloc"):
        yield hint(
            "no barrier stands between the loads and `free`. All warps must `meet()` there, or "
            "one frees the columns while others still use them",
            Party("the columns are freed here", sites(run, "tcgen05.dealloc")[0]),
        )


def _shifts_a_sum(site: Site) -> bool:
    """Whether the site's cell or file has an `a + b << c` or an `a << b + c`, with no brackets."""
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(Place(site.file or "", 0).lines_of_file))):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.LShift):
                bare = [node.left] * (node.left.col_offset == node.col_offset)
                bare += [node.right] * (node.right.end_col_offset == node.end_col_offset)
                if any(isinstance(getattr(side, "op", None), ast.Add) for side in bare):
                    return True
    return False

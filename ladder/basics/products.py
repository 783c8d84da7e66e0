"""Puzzles 6 to 10, which multiply: one MMA, its scales, a loop, a ring and a pair."""

from __future__ import annotations

from functools import partial

import torch

from common.inspection.events import Record, name_at
from common.inspection.run import Run
from common.nvfp4.cases import exact_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.operands import ATOM_K
from common.sizes import Shape, ceil_div
from ladder.basics.mistakes import STEP_K, in_product, rules_of_a_pair
from ladder.basics.trial import MOVED_TMEM, Launcher, Trial, sites
from ladder.exercise import NotYetError, checker, line_of

_MMA = {"tcgen05.mma": "tcgen05.mma", "tcgen05.commit": "tcgen05.commit"}
_SCALED = {"cp.async.bulk.tensor": "tma.load", "tcgen05.cp": "tcgen05.copy_scales", **_MMA}


def _trial(shape: Shape, block_scales: bool = True, whole: bool = False) -> Trial:
    """On data that FP32 sums exactly. Only the `whole` GEMM has tensor scales and writes FP16."""
    case = exact_case(*shape)
    a, b = (
        NVFP4Tensor(
            each.codes,
            each.scales if block_scales else torch.ones_like(each.scales),
            each.tensor_scale if whole else 1.0,
        )
        for each in (case.a, case.b)
    )
    product = a.dequantize(torch.float64) @ b.dequantize(torch.float64).T
    return Trial(
        "M = {}, N = {} and K = {}".format(*shape),
        (a, b),
        product.to(torch.float16 if whole else torch.float32),
        needs=_SCALED if block_scales else _MMA,
        mistakes=partial(in_product, a=a, b=b),
        rules=rules_of_a_pair,
    )


def _stepped(trial: Trial, launch: Launcher, k: int, seed: int = 0) -> Run:
    """Past K, TMA supplies zeros, so a loop with too many steps still gives the right result."""
    run = trial.emulate(launch, seed)
    if (mmas := len(run.record.mmas)) > (enough := ceil_div(k, STEP_K) * STEP_K // ATOM_K):
        raise NotYetError(
            f"The result is right, but K = {k} takes {enough} MMAs a tile, and the kernel issues "
            f"{mmas}. The rest multiply zeros: a step covers {STEP_K} values."
            + line_of(run.record.mmas[-1].site)
        )
    return run


def _refuse_waits_for_mmas(record: Record) -> None:
    """A consumer needs only the barriers that loads count on, and perhaps one for the very end."""
    first, last = record.mmas[0], record.mmas[-1]
    landings = {load.barrier for load in record.loads}
    for (warp, _, barrier), phases in record.passed.items():
        if warp == first.warp and barrier not in landings and phases > 1:
            stalls = [
                each for each in record.stalls if each.warp == warp and each.start < last.time
            ]
            for_loads = {each.site.place for each in stalls if each.start < first.time}
            others = [each.site for each in stalls if each.site.place not in for_loads]
            raise NotYetError(
                "The result is right, but the consumer waits on "
                f"`{name_at(barrier.cta, barrier.offset)}`, which no load signals. While it waits "
                "for its own MMAs it queues none, and the tensor cores stand idle."
                + "".join(map(line_of, others[:1]))
            )


def _right(trial: Trial, launch: Launcher) -> str:
    return f"{trial.where_right(launch, needs_tmem=True)}, bit for bit"


@checker
def check_mma(launch: Launcher) -> str:
    trial = _trial((128, 128, 64), block_scales=False)
    trial.emulate(launch)
    counters = trial.emulate(launch, MOVED_TMEM).counters
    if (count := counters["mma_instructions"]) > 1:
        raise NotYetError(f"The result is right, but {count} MMAs ran. Let one thread issue one.")
    return f"{_right(trial, launch)}. One instruction did {counters['mma_macs']:,} multiply-adds."


@checker
def check_scales(launch: Launcher) -> str:
    trial = _trial((128, 128, 256))
    counters = (run := trial.emulate(launch)).counters
    for copy in run.record.copies.values():
        if copy.column % 4:
            raise NotYetError(
                f"The result is right, but an atom is copied to column {copy.column}. Each fills "
                f"four columns, so start it at a multiple of 4.{line_of(copy.site)}"
            )
    trial.emulate(launch, MOVED_TMEM)
    return (
        f"{_right(trial, launch)}, from {counters['tmem_copies']} copies of scales and "
        f"{counters['mma_instructions']} MMAs."
    )


@checker
def check_k_loop(launch: Launcher) -> str:
    for k, seed in ((256, 0), (1056, MOVED_TMEM)):
        _stepped(trial := _trial((128, 128, k)), launch, k, seed)
    return f"{_right(trial, launch)}, also when K ends part of the way through a step."


@checker
def check_ring(launch: Launcher) -> str:
    for k, seed in ((256, 0), (2080, MOVED_TMEM)):
        record = (run := _stepped(trial := _trial((128, 128, k)), launch, k, seed)).record
    if {load.warp for load in record.loads} & {mma.warp for mma in record.mmas}:
        raise NotYetError("The result is right, but one warp both loads and multiplies.")
    _refuse_waits_for_mmas(record)
    # A step's loads share a phase of a barrier, and it is under way until that phase ends.
    steps = [
        (record.begun[key], record.ended[key[0]][key[1]])
        for key in {(load.barrier, load.phase) for load in record.loads}
    ]
    most = max(sum(start <= time < end for start, end in steps) for time, _ in steps)
    if most < 2:
        raise NotYetError(
            "The result is right, but the producer never runs ahead: each step has landed before "
            f"it starts the next.{line_of(sites(run, 'cp.async.bulk.tensor')[0])}"
        )
    return f"{_right(trial, launch)}, with up to {most} steps on their way at once."


@checker
def check_pair(launch: Launcher) -> str:
    for shape in ((256, 256, 512), (300, 264, 1312)):
        trial = _trial(shape, whole=True)
        run = _stepped(trial, launch, shape[2])
        if alone := sites(run, "tcgen05.mma.cta_group::1"):
            raise NotYetError(
                f"The result is right, but each CTA still works alone. With {trial.about}, TMA "
                f"loads {run.counters['tma_load_bytes']:,} bytes (counted).{line_of(alone[0])}"
            )
        if shape[0] == 256:
            loaded = f"With {trial.about}, TMA loads {run.counters['tma_load_bytes']:,} bytes"
    return f"{_right(trial, launch)}, also on ragged tiles. {loaded} (counted)."

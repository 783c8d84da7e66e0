"""The kernels of cuda/races.cu: how each is launched, what it computes, and how it breaks.

On a Hopper GPU with CUDA's toolkit, this also shows what the hardware and compute-sanitizer make of
the broken ones, and where a fence stops TMA from overtaking a read:

    python -m tests.emulator.races
"""

import itertools
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from common.runtime import gpu

SOURCE = Path(__file__).parent / "cuda" / "races.cu"
X = torch.arange(1024.0) % 61 + 1
LANES, PROXY = "race between lanes", "missing proxy fence"


class Case(NamedTuple):
    kind: str
    result: torch.Tensor
    block: int = 32
    grid: int = 1
    cluster: int = 1
    tolerated: bool = False
    """Shipped kernels rely on it, so outside strict mode it is a warning."""

    @property
    def launch(self):
        return {"grid": self.grid, "block": self.block, "cluster": self.cluster}


HANDED_OVER = Case("race", X[7].repeat(2), 1, grid=2)
CASES = {
    "lanes_exchange": Case(LANES, X[:32].flip(0)),
    "lanes_shift_in_place": Case(LANES, X[:32].roll(-1)),
    "half_warps_meet": Case(LANES, X[torch.arange(32) ^ 8], tolerated=True),
    "one_lane_signals": Case(LANES, X[:32], 64, tolerated=True),
    "lanes_store_to_one_word": Case(LANES, X[:1]),
    "volatile_for_a_barrier": Case("volatile race", (X[:32] + X[32:64]).repeat(2), 64),
    "volatile_flag": Case("race", X[7:8], 64),
    "warps_share_global_memory": Case("race", X[:64].roll(32), 64),
    "ctas_add_to_one_word": Case("race", X[:4].sum()[None], 1, grid=4),
    "narrow_atomics": Case("race", X[:4].sum()[None], 1, grid=4),
    "read_beside_atomics": Case("race", torch.tensor([64.0]), 64),
    "flag_without_a_release": HANDED_OVER,
    "flag_without_an_acquire": HANDED_OVER,
    "flag_with_a_narrow_fence": HANDED_OVER,
    "unrelated_flag": HANDED_OVER,
    "waits_for_too_few": Case("race", X[:3].sum()[None], 1, grid=4),
    "last_cta_adds_up": Case("race", X[:192].view(3, 64).sum(0), 64, grid=3),
    "spin_lock": Case("race", X[:3].sum()[None], 1, grid=3),
    "relaxed_cluster_barrier": Case("race", X[:64].roll(32), grid=2, cluster=2),
    "narrow_arrival_at_a_peer": Case("race", X[:64].roll(32), grid=2, cluster=2, tolerated=True),
    "global_store_then_tma": Case(PROXY, X[:32]),
    "tma_store_only_read": Case("race", X[:32]),
    "read_then_tma_refill": Case(PROXY, X[:128].view(4, 32).sum(0), 64),
    "shuffle_outside_the_mask": Case("inactive lane", X[:16].roll(8)),
    "barrier_in_each_branch": Case("divergent barrier", X[:64], 64),
    "barrier_in_each_warp": Case("divergent barrier", X[:64], 64, tolerated=True),
    "barrier_skipped": Case("divergent barrier", X[:16]),
}
RUNS = 200
HANGS = "barrier_in_each_branch"
"""When broken, it hung an H100 under compute-sanitizer, so it is never launched."""
ON_GPU = [name for name in CASES if name != HANGS]


def wrong_runs(cubin, name, runs):
    case, x = CASES[name], X.cuda()
    ys = torch.zeros(runs, len(X), device="cuda")
    for y in ys:
        gpu.execute(cubin, name, gpu.current_gpu(), **case.launch, args=[x, y], shared_bytes=0)
    return int((ys[:, : len(case.result)].cpu() != case.result).any(1).sum())


def wrong_reads(cubin, name, clog):
    ctas = gpu.current_gpu().sm_count
    source = torch.arange(2, dtype=torch.int32, device="cuda").repeat_interleave(1024)
    scratch, wrong = source.new_empty(ctas * 256 * 256), source.new_zeros(1)
    launch = {"grid": ctas, "block": 288, "cluster": 1, "shared_bytes": 0}
    args = [source, scratch, wrong, np.int32(clog)]
    gpu.execute(cubin, name, gpu.current_gpu(), **launch, args=args)
    return int(wrong)


def output_of(*command):
    done = subprocess.run(["timeout", "40", *map(str, command)], capture_output=True, text=True)
    return done.stdout + done.stderr


def sanitized(tool, cubin):
    """The kernels that a tool of compute-sanitizer complains of."""
    options = ["--racecheck-report", "analysis"] if tool == "racecheck" else []
    run = [sys.executable, "-m", __spec__.name, cubin]
    text = output_of("compute-sanitizer", "--tool", tool, *options, *run)
    complaints = "\n".join(line for line in text.splitlines() if line.startswith("====="))
    named = [name for name in CASES if re.search(rf"\b{name}\b", complaints)]
    return f"{tool} on {cubin.name}: {named}\n  {complaints.splitlines()[-1:]}\n  {text[-80:]!r}"


def main(folder):
    right, broken, refill = (folder / f"{name}.cubin" for name in ("right", "broken", "refill"))
    builds = [(right, SOURCE, 0), (broken, SOURCE, 1), (refill, SOURCE.with_stem("refill"), 0)]
    nvcc = ["nvcc", "-cubin", "-lineinfo", "-arch=sm_90a"]
    with ThreadPoolExecutor() as pool:
        print(*pool.map(lambda b: output_of(*nvcc, f"-DBUG={b[2]}", "-o", *b[:2]), builds))
        reads, fences = ("ld", "ldmatrix"), ("nowhere", "in_loader", "in_reader", "values_used")
        for name in map("_".join, itertools.product(reads, fences)):
            counts = [wrong_reads(refill.read_bytes(), name, clog) for clog in (0, 8)]
            print(f"{name}: {counts} wrong reads, without and with scattered stores before them")
        for name in ON_GPU:
            counts = [wrong_runs(cubin.read_bytes(), name, RUNS) for cubin in (right, broken)]
            print(f"{name}: {counts} of {RUNS} runs are wrong, when right and when broken")
        jobs = itertools.product(("racecheck", "synccheck"), (right, broken))
        print(*pool.map(lambda job: sanitized(*job), jobs), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        for name in ON_GPU:
            wrong_runs(Path(sys.argv[1]).read_bytes(), name, 1)
            print(name, flush=True)
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(folder))

"""Every benchmark behind the Hopper notebooks and docs: what is timed, and where its record is."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from common.bench import records
from common.bench.protocol import QUICK, STANDARD, Protocol
from common.bench.records import Record
from common.nvfp4.cases import gaussian_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90
from common.sizes import Shape
from ladder import benchmark, catalog, dispatch, step24, step25, step26, step27
from ladder.benchmark import variants
from ladder.step import Step


class _Gemm(Step):
    def __call__(
        self, a: NVFP4Tensor, b: NVFP4Tensor, *, out: torch.Tensor | None = None, **options: Any
    ) -> torch.Tensor:
        return dispatch.gemm(a, b, out=out)


GEMM = _Gemm("The best step", (SM90,), step24.STEP.roles, "ladder.gemm")
"""`ladder.gemm`, in the form that `bench` takes."""

CUBES: list[Shape] = [(side, side, side) for side in (2048, 4096, 8192, 16384)]
THIN: list[Shape] = [(m, 8192, 8192) for m in (1, 16, 128)]
LAYERS = ((4096, 4096), (14336, 4096), (4096, 14336))
"""N and K of a language model's weights."""
# Powers of two, and the worst cases: one row more than fills a tile or a wave.
ROWS = [1, 16, 17, 33, 64, 65, 128, 129, 256, 257, 385, 512, 513, 641, 769, 897, 1024, 1025, 1281]
ROWS += [1537, 1793, 2048, 2049, 2305, 2689, 3073, 3585, 4096, 4481, 5121, 6145, 7169, 8192]

SHORT_RESTS = Protocol("short rests", rounds=9, launches=12, rest_seconds=0.01)
"""For products too brief to warm the GPU."""
SWEEP = Protocol("sweep", rounds=3, launches=12, rest_seconds=0.02)
TRIAL = Protocol("trial", rounds=7, launches=12, rest_seconds=0.1)
BRIEF = Protocol("brief trial", rounds=5, launches=12, rest_seconds=0.03)


class Measurement(NamedTuple):
    steps: Callable[[], list[Step]]
    shapes: Sequence[Shape]
    protocol: Protocol

    def take(self) -> Record:
        return benchmark.bench(self.steps(), self.shapes, self.protocol)

    def shipped(self) -> Record:
        """Our newest record of it."""
        names = {step.name for step in self.steps()}
        for record in reversed(records.load_all(records.SHIPPED)):
            if names <= set(record.arms("step")) and record.shapes == list(self.shapes):
                return record
        raise LookupError(f"no record in {records.SHIPPED} holds {sorted(names)}")

    def live_or_shipped(self) -> Record:
        """A quick run if this GPU is a Hopper, and else our record."""
        if not step24.STEP.runs_on(current_gpu()):
            return self.shipped()
        rest = min(QUICK.rest_seconds, self.protocol.rest_seconds)
        return self._replace(protocol=dataclasses.replace(QUICK, rest_seconds=rest)).take()


def _ladder() -> list[Step]:
    return [*catalog.lineage(step27.STEP), GEMM]


def _thin_steps() -> list[Step]:
    return [step24.STEP, step25.STEP, step26.STEP, step27.STEP, GEMM]


MEASUREMENTS = {
    "cubes": Measurement(_ladder, CUBES, STANDARD),
    "thin": Measurement(_thin_steps, THIN, SHORT_RESTS),
    "sweep": Measurement(lambda: [GEMM], [(m, *nk) for nk in LAYERS for m in ROWS], SWEEP),
    "small-steps": Measurement(variants.small_steps, CUBES[:3], TRIAL),
    "narrow": Measurement(variants.narrow_loops, CUBES[1:2], TRIAL),
    "tile-orders": Measurement(variants.tile_orders, CUBES[1:], TRIAL),
    "widths": Measurement(
        variants.widths, [(m, 4096, 4096) for m in (512, 1025, 1537)], SHORT_RESTS
    ),
    "launches": Measurement(variants.launches, THIN[1:2], SHORT_RESTS),
    "multicast": Measurement(variants.multicasts, CUBES[1:3], BRIEF),
    "kept-operand": Measurement(variants.kept_operands, CUBES[2:], BRIEF),
    "paced-stores": Measurement(variants.paced_stores, [(8192, 8192, 1024), *CUBES[1:3]], BRIEF),
    "early-prefetch": Measurement(
        variants.early_prefetches, [(1024, 1024, 1024), *CUBES[:2]], SHORT_RESTS
    ),
}


def host_microseconds(shape: Shape, calls: int = 100, rounds: int = 15, out: bool = False) -> float:
    """Of an eager `ladder.gemm`, with other weights each call. It allocates C or fills `out`."""
    case = gaussian_case(*shape, device="cuda")
    a, weights = case.a, (case.b, case.b.clone())
    c = dispatch.gemm(a, case.b) if out else None
    return eager_microseconds(lambda turn: dispatch.gemm(a, weights[turn], out=c), calls, rounds)


def eager_microseconds(call: Callable[[int], object], calls: int = 100, rounds: int = 15) -> float:
    """The median time that the host spends in `call`, which is given 0 and 1 in turn."""
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()  # A full queue would make the host wait for the GPU.
        start = time.perf_counter()
        for index in range(calls):
            call(index % 2)
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)

"""Every benchmark behind docs/layer.md and the layer's notebooks, and where its record is."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from common.bench import records
from common.bench.monitor import gpu_turn
from common.bench.protocol import QUICK, Arm, Protocol, Work, time_arms
from common.bench.records import Record, Result
from common.display.tables import markdown
from common.limits.result import shape_label
from common.nvfp4 import quantizer as recipe
from common.nvfp4.cases import Case, VerificationError, gaussian_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90
from common.sizes import Shape
from ladder import nn, step24
from ladder.benchmark import layer_arms
from ladder.benchmark.layer_arms import Layer, activations_for, layer_arm, ours, portable, rivals
from ladder.benchmark.layer_trials import HELD_OUT, REAL, REAL_TOKENS
from ladder.benchmark.measurements import (
    SHORT_RESTS,
    SWEEP,
    TRIAL,
    eager_microseconds,
)
from ladder.benchmark.timing import new_record
from ladder.layer import functional, portable_tilings, tilings
from ladder.layer.program import LayerProgram
from ladder.running.execution import Options
from ladder.running.program import Program

SHIPPED = records.SHIPPED / "linear"
COPY, GIVEN, FITTED = "copy of x", "quantize, scale given", "quantize, scale fitted"


class Measurement(NamedTuple):
    name: str
    arms: Callable[[], list[Arm]]
    shapes: Sequence[Shape]
    protocol: Protocol
    like: Program = step24.STEP
    """It can be taken on the GPUs that run this."""
    recorded_on: str = "h100"

    def take(self) -> Record:
        self.like.target_on(gpu := current_gpu())
        assert gpu
        arms, record = self.arms(), new_record(gpu, self.protocol, None)
        record.data |= {"activations": "standard normal, in BF16", "output": "bfloat16"}
        with gpu_turn(gpu), torch.no_grad():
            for shape in self.shapes:
                case = gaussian_case(*shape, device=gpu.device)
                times, sets, launches = time_arms(arms, case, self.protocol, gpu.l2_bytes)
                for arm in arms:
                    rounds = tuple(round(each, 2) for each in times[arm.name])
                    record.results.append(Result(arm.name, arm.kind, shape, rounds, sets, launches))
        return record

    def save(self, results: Path) -> Path:
        return self.take().save(results / SHIPPED.name, holds=self.name)

    def shipped(self, gpu: str | None = None) -> Record:
        return records.load(SHIPPED / f"{gpu or self.recorded_on}-{self.name}.json")

    def live_or_shipped(self) -> Record:
        """A quick run if this GPU can take it, and else our record."""
        if not self.like.runs_on(current_gpu()):
            return self.shipped()
        return self._replace(
            protocol=dataclasses.replace(self.protocol, rounds=QUICK.rounds)
        ).take()


def tiling_arm(name: str, tiling: LayerProgram, few: LayerProgram | None = None) -> Arm:
    """`few` takes its place for up to eight tokens."""

    def make(weight: NVFP4Tensor) -> Layer:
        def forward(x: torch.Tensor) -> torch.Tensor:
            y = x.new_empty((len(x), weight.shape[0]))
            (few if few and len(x) <= 8 else tiling).run(x, weight, y, Options())
            return y

        return forward

    return layer_arm(name, "step", make, "fp8" if tiling.is_fp8 else None)


def _splits() -> list[Arm]:
    narrow, tiling = tilings.split(64), tilings.split(128)
    arms = [tiling_arm(f"128 tokens, split {n}", replace(tiling, split=n)) for n in (1, 2, 3, 4)]
    return [*arms, tiling_arm("64 tokens, split 1", narrow), *rivals()[:1]]


def _overlaps() -> list[Arm]:
    tiling = replace(tilings.split(16, 1, tilings.HALF_AN_SM), split=2)
    return [
        tiling_arm("plain launch", replace(tiling, dependent=False, prefetch_k=0)),
        *(tiling_arm(f"prefetch {k}", replace(tiling, prefetch_k=k)) for k in (0, 512, 4096)),
        *rivals()[:1],
    ]


def _waves() -> list[Arm]:
    persistent, cluster = tilings.persistent(128), tilings.split(128)
    return [
        replace(tiling_arm("whole tiles", persistent), kind="baseline"),
        *(tiling_arm(f"clusters of {n}", replace(cluster, split=n)) for n in (2, 3)),
        tiling_arm("3 pieces a tile", replace(persistent, split=3)),
        tiling_arm("equal shares", replace(persistent, split=None)),
    ]


def _widths() -> list[Arm]:
    def arm(tokens: int, split: int = 1) -> Arm:
        name = f"{tokens} tokens" + f", {split} pieces in the last wave" * (split > 1)
        return tiling_arm(name, replace(tilings.persistent(tokens, fp8=True), split=split))

    return [arm(128), arm(256), arm(256, 4), arm(336), *rivals()[:1]]


def _lessons() -> list[Arm]:
    """From a plain GEMV to the portable kernel, one change at a time."""

    def arm(name: str, strips: int, stages: int, overlaps: bool = False) -> Arm:
        sizes = (portable_tilings.tiling(tokens, strips, 8, stages=stages) for tokens in (16, 8))
        return tiling_arm(name, *(each if overlaps else each.alone() for each in sizes))

    gpu = current_gpu()
    has_pdl = not gpu or gpu.capability >= SM90.capability
    return [
        tiling_arm("GEMV, one warp a strip", portable_tilings.gemv(1).alone()),
        tiling_arm("GEMV, eight warps", portable_tilings.gemv(8).alone()),
        arm("mma.sync", 1, 1),
        arm("two strips a warp", 2, 1),
        arm("a ring of three", 2, 3),
        *[arm("dependent launch", 2, 3, overlaps=True)] * has_pdl,
        *rivals()[:1],
    ]


def table_of_times(record: Record) -> str:
    rows = [
        [arm, *(f"{record.result(arm, shape).median:,.1f}" for shape in record.shapes)]
        for arm in record.arms("step", "baseline")
    ]
    return f"{markdown(['µs', *map(shape_label, record.shapes)], rows)}\n\n{record.provenance}."


def _quantizers() -> list[Arm]:
    def arm(name: str, scale: float | None) -> Arm:
        def bind(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
            x = activations_for(a)
            given = None if scale is None else x.new_full((), scale, dtype=torch.float32)
            return lambda: functional.quantize(x, given).codes.view(torch.float16)  # To take NaNs.

        def check(case: Case, codes: torch.Tensor) -> None:
            expected = recipe.quantize(activations_for(case.a), scale).codes
            if not torch.equal(codes.view(torch.uint8), expected):
                raise VerificationError("Its codes are not the recipe's.")

        return Arm(name, "step", bind, check)

    def check_copy(case: Case, copied: torch.Tensor) -> None:
        if not torch.equal(copied, activations_for(case.a)):
            raise VerificationError("The copy differs from its source.")

    copy = Arm(COPY, "baseline", lambda a, b: activations_for(a).clone, check_copy)
    return [arm(GIVEN, 0.002), arm(FITTED, None), copy]


def quantizer_bandwidth(record: Record) -> dict[str, float]:
    """TB/s of the bytes that each arm must move: 2 a value to read, and 2 or 9/16 to write."""
    ((m, _, k),) = record.shapes
    moved = {GIVEN: 2 + 9 / 16, FITTED: 4 + 9 / 16, COPY: 4}
    return {r.arm: moved[r.arm] * m * k / r.median / 1e6 for r in record.results}


_HEADLINE = [(m, side, side) for side in (4096, 8192) for m in (1, 16, 64, 128, 512)]
_ANYWHERE = portable_tilings.gemv(1)
_BRIEF = Protocol("brief", rounds=5, launches=12, rest_seconds=0.02)
MEASUREMENTS = {
    each.name: each
    for each in (
        Measurement("linear", lambda: [ours(), *rivals()], _HEADLINE, SHORT_RESTS),
        Measurement(
            "real",
            lambda: [ours(), *rivals()],
            [(m, *layer) for layer in REAL for m in REAL_TOKENS],
            _BRIEF,
        ),
        Measurement("others", lambda: [ours(), *rivals()], HELD_OUT, SWEEP),
        Measurement(
            "real-fp8",
            lambda: [ours("fp8"), *rivals()[:1]],
            [(1000, *nk) for nk in REAL],
            _BRIEF,
            recorded_on="h200",
        ),
        Measurement(
            "portable",
            lambda: [portable(), *rivals()],
            [(m, *layer) for layer in REAL for m in (1, 16, 128, 1000)],
            SWEEP,
            _ANYWHERE,
        ),
        Measurement(
            "portable-lessons", _lessons, [(m, 8192, 8192) for m in (1, 16)], _BRIEF, _ANYWHERE
        ),
        Measurement("waves", _waves, [(128, 5120, 17408)], _BRIEF),
        Measurement("fp8-widths", _widths, [(1000, 5120, 17408)], _BRIEF, recorded_on="h200"),
        Measurement(
            "prompts",
            lambda: [ours(), ours("fp8"), ours("nvfp4"), *rivals()],
            [(m, 8192, 8192) for m in (16, 512, 8192)],
            TRIAL,
            recorded_on="h200",
        ),
        Measurement(
            "small", lambda: [ours(), *rivals()[:1]], [(m, 576, 576) for m in (16, 8192)], _BRIEF
        ),
        Measurement("splits", _splits, [(128, 8192, 8192)], _BRIEF),
        Measurement("overlaps", _overlaps, [(16, 4096, 4096), (16, 8192, 8192)], _BRIEF),
        Measurement("quantizer", _quantizers, [(8192, 16, 8192)], _BRIEF),
        Measurement(
            "decoder",
            layer_arms.decoder_arms,
            [(m, layer_arms.WIDTH, layer_arms.WIDTH) for m in (16, 512)],
            _BRIEF,
        ),
    )
}


def host_microseconds(shape: Shape) -> dict[str, float]:
    """Of an eager call of each kind of module, with other weights than the last call's."""
    (_, n, k), case = shape, gaussian_case(*shape, device="cuda")
    x = layer_arms.activations_for(case.a)

    def timed(make: Callable[..., torch.nn.Module], *arguments: object) -> float:
        layers = [make(*arguments).requires_grad_(False) for _ in range(2)]
        return eager_microseconds(lambda turn: layers[turn](x))

    quantized = functools.partial(timed, nn.Linear.from_weight, case.b, None)
    return {
        **{name: quantized(kind) for kind, name in layer_arms.NAMES.items()},
        f"{layer_arms.NVFP4}, scale given": quantized("nvfp4", 0.002),
        "torch.nn.Linear": timed(torch.nn.Linear, k, n, False, x.device, x.dtype),
    }

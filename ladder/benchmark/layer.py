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
from common.nvfp4 import quantizer as recipe
from common.nvfp4.cases import Case, VerificationError, gaussian_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90
from common.sizes import Shape
from ladder import nn, step24
from ladder.benchmark import layer_arms
from ladder.benchmark.layer_arms import Layer, activations_for, layer_arm, ours, rivals
from ladder.benchmark.measurements import (
    LAYERS,
    ROWS,
    SHORT_RESTS,
    SWEEP,
    TRIAL,
    eager_microseconds,
)
from ladder.benchmark.timing import new_record
from ladder.layer import choice, functional, tilings
from ladder.layer.tilings import Tiling
from ladder.running.execution import Options

SHIPPED = records.SHIPPED / "linear"
COPY, GIVEN, FITTED = "copy of x", "quantize, scale given", "quantize, scale fitted"


class Measurement(NamedTuple):
    name: str
    arms: Callable[[], list[Arm]]
    shapes: Sequence[Shape]
    protocol: Protocol

    def take(self) -> Record:
        step24.STEP.target_on(gpu := current_gpu())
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

    def shipped(self, gpu: str = "h100") -> Record:
        return records.load(SHIPPED / f"{gpu}-{self.name}.json")

    def live_or_shipped(self) -> Record:
        """A quick run if this GPU is a Hopper, and else our record."""
        if not step24.STEP.runs_on(current_gpu()):
            return self.shipped()
        return self._replace(
            protocol=dataclasses.replace(self.protocol, rounds=QUICK.rounds)
        ).take()


def tiling_arm(name: str, tiling: Tiling) -> Arm:
    def make(weight: NVFP4Tensor) -> Layer:
        def forward(x: torch.Tensor) -> torch.Tensor:
            y = x.new_empty((len(x), weight.shape[0]))
            tiling.run(x, weight, y, Options())
            return y

        return forward

    return layer_arm(name, "step", make)


def _splits() -> list[Arm]:
    narrow, tiling = tilings.split(64), tilings.split(128)
    arms = [tiling_arm(f"128 tokens, split {n}", replace(tiling, split=n)) for n in (1, 2, 3, 4)]
    return [*arms, tiling_arm("64 tokens, split 1", narrow), *rivals()[:1]]


def _overlaps() -> list[Arm]:
    tiling = choice.best_tiling((16, 8192, 8192), SM90.sm_count)
    return [
        tiling_arm("plain launch", replace(tiling, dependent=False, prefetch_k=0)),
        *(tiling_arm(f"prefetch {k}", replace(tiling, prefetch_k=k)) for k in (0, 512, 4096)),
        *rivals()[:1],
    ]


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
_BRIEF = Protocol("brief", rounds=5, launches=12, rest_seconds=0.02)
MEASUREMENTS = {
    each.name: each
    for each in (
        Measurement("linear", lambda: [ours(), *rivals()], _HEADLINE, SHORT_RESTS),
        Measurement(
            "prompts",
            lambda: [ours(), ours("fp8"), ours("nvfp4"), *rivals()],
            [(m, 8192, 8192) for m in (16, 512, 8192)],
            TRIAL,
        ),
        Measurement(
            "linear-sweep",
            lambda: [ours(), *rivals()],
            [(m, *layer) for layer in LAYERS for m in ROWS],
            SWEEP,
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

"""The trials behind the choices of `linear` and `gemm` on a Hopper: many candidates at many shapes.

The cost models are fitted to some layers, and judged on others that are drawn at random.
"""

from __future__ import annotations

import functools
import itertools
import json
import math
import random
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from common import files
from common.bench import records
from common.bench.monitor import gpu_turn
from common.bench.protocol import QUICK, copies_and_launches
from common.nvfp4.cases import VerificationError, gaussian_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import gpu as runtime
from common.runtime.gpu import Gpu
from common.runtime.operands import Problem
from common.sizes import Shape
from ladder.benchmark.layer_arms import activations_for
from ladder.benchmark.timing import new_record
from ladder.families import hopper_choice
from ladder.layer import choice, portable_tilings
from ladder.running.program import Program

SHIPPED = records.SHIPPED / "choices" / "h100-trials.json"

REAL = ((5120, 17408), (34816, 5120), (5376, 21504), (7168, 2048), (6144, 5120), (2688, 4096))
"""N and K of six layers of real models. The first two are Qwen3.6-27B's MLP."""
REAL_TOKENS = (1, 16, 48, 128, 200, 400, 1000)
_MODELS = {
    # The hidden size, the MLP's, and that of the fused queries, keys and values.
    "Llama 3.2 1B": (2048, 8192, 3072),
    "Llama 3.2 3B": (3072, 8192, 5120),
    "Llama 3 70B": (8192, 28672, 10240),
    "Qwen3 1.7B": (2048, 6144, 4096),
    "Qwen3 4B": (2560, 9728, 6144),
    "Qwen2.5 7B": (3584, 18944, 4608),
    "Qwen3 32B": (5120, 25600, 10240),
    "Gemma 3 12B": (3840, 15360, 8192),
    "Phi-4": (5120, 17920, 7680),
    "Mistral Small 24B": (5120, 32768, 6144),
}
_LIKELY, _MOST = 1.35, 16
"""Up to so many candidates are tried: those estimated to be within this factor of the best."""
_LONG = 5e10
"""A product of so many multiply-adds gets one round, since more would heat the GPU."""


def drawn(count: int, seed: int) -> list[tuple[int, int]]:
    """N and K of so many of each kind of layer: attention's input, and the MLP's two."""
    models = [
        ((qkv, width), (2 * mlp, width), (width, mlp)) for width, mlp, qkv in _MODELS.values()
    ]
    draw, kinds = random.Random(seed), zip(*models, strict=True)
    return [each for kind in kinds for each in draw.sample(sorted({*kind} - {*REAL}), count)]


def at_random_tokens(layers: Iterable[tuple[int, int]], seed: int = 0) -> list[Shape]:
    """For each layer, one M from each of seven stretches between 1 and 4096."""
    draw, ends = random.Random(seed), (1, 9, 33, 97, 257, 641, 1537, 4097)
    return [(draw.randrange(*ends[i : i + 2]), *layer) for layer in layers for i in range(7)]


HELD_OUT = at_random_tokens(drawn(2, seed=1))
FITTED = [(m, *layer) for layer in (*REAL, (4096, 4096), (8192, 8192)) for m in REAL_TOKENS]
FITTED += at_random_tokens([(14336, 4096), (4096, 14336), (1024, 4096), (4096, 1024)], seed=1)
FITTED += [(m, side, side) for side in (4096, 8192) for m in (32, 64, 96, 512, 2048)]
FITTED += [(side, side, k) for side in (2048, 4096, 8192) for k in (256, side)]


class Trials(NamedTuple):
    sm_count: int
    room: choice.Room
    microseconds: dict[Shape, dict[str, float]]
    """Of each candidate that was tried, by its name."""


def measure(gpu: Gpu, path: Path, shapes: Sequence[Shape] = (*FITTED, *HELD_OUT)) -> None:
    """Time the likely candidates at each shape, each checked against torch, and save as it goes."""
    header, room = new_record(gpu, QUICK, None), choice.room_of(gpu)
    content: dict[str, Any] = {"created": header.created, "gpu": header.gpu, "room": room}
    content |= {"versions": header.versions, "microseconds": {}}
    with gpu_turn(gpu), torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for m, n, k in shapes:
            weights = _copies(n, k, gpu)
            a = gaussian_case(m, 0, k, device=gpu.device).a
            times = content["microseconds"][f"{m}x{n}x{k}"] = {}
            for x, programs in _likely((m, n, k), a, gpu):
                values = x.dequantize() if x is a else x.float()
                expected = values[:16] @ weights[0].dequantize().T
                for program in programs:
                    times[program.name] = _time(program, x, weights, expected, gpu)
            files.write_text(path, json.dumps(content, ensure_ascii=False).replace("}, ", "},\n"))


@functools.lru_cache(maxsize=1)
def _copies(n: int, k: int, gpu: Gpu) -> list[NVFP4Tensor]:
    weight = gaussian_case(0, n, k, device=gpu.device).b
    copies, _ = copies_and_launches(weight.nbytes, QUICK, gpu.l2_bytes)
    return [weight, *(weight.clone() for _ in range(copies - 1))]


def _likely(shape: Shape, a: NVFP4Tensor, gpu: Gpu) -> Iterator[tuple[Any, list[Program]]]:
    """Each kind of x, with the programs to try on it."""

    def best(estimates: dict[Any, float]) -> list[Program]:
        ranked = sorted(estimates, key=estimates.__getitem__)[:_MOST]
        return [each for each in ranked if estimates[each] < _LIKELY * estimates[ranked[0]]]

    sms, room = gpu.sm_count, choice.room_of(gpu)
    for fp8 in (False, True):
        tilings = choice.options(shape, sms, fp8, room)
        yield (
            activations_for(a),
            best({t: choice.microseconds(t, shape, sms, room) for t in tilings}),
        )
    if math.prod(shape) < _LONG:
        portable = portable_tilings.candidates()
        yield (
            activations_for(a),
            best({t: portable_tilings.microseconds(t, shape, sms) for t in portable}),
        )
    yield a, best({c.step: c.microseconds(shape, sms) for c in hopper_choice.allowed(shape)})


def _time(
    program: Program, x: Any, weights: list[NVFP4Tensor], expected: torch.Tensor, gpu: Gpu
) -> float:
    """As the quick protocol, less the rests, which would take most of the time."""
    y = expected.new_full((x.shape[0], expected.shape[1]), torch.nan, dtype=program.dtype)
    plans = [program.plan(Problem(x, weight, y, gpu.sm_count)) for weight in weights]
    calls = [[runtime.encode(launch, gpu) for launch in plan.launches] for plan in plans]
    graph, launches = torch.cuda.CUDAGraph(), max(QUICK.launches, len(plans))
    graph.capture_begin()
    for turn in range(launches):
        for call in calls[turn % len(calls)]:
            call.start(runtime.current_stream(gpu.index))
    graph.capture_end()

    rounds = QUICK.rounds if y.numel() * x.shape[1] < _LONG else 1
    events = [torch.cuda.Event(enable_timing=True) for _ in range(rounds + 1)]  # type: ignore[no-untyped-call]
    for event in events:
        graph.replay()
        event.record()
    if not (y[:16] - expected).norm() < 0.05 * expected.norm() or y.isnan().any():
        raise VerificationError(f"{program.name} is wrong at {len(y)}×{y.shape[1]}")
    each = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    return round(1000 * float(statistics.median(each)) / launches, 2)


def load(path: Path = SHIPPED) -> Trials:
    content = json.loads(path.read_bytes())
    times: Any = {tuple(map(int, k.split("x"))): v for k, v in content["microseconds"].items()}
    return Trials(content["gpu"]["sm_count"], choice.Room(*map(tuple, content["room"])), times)

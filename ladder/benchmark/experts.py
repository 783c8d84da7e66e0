"""Every benchmark behind docs/experts.md and the experts' notebooks, and where its record is.

Our arms compute the whole block. The baselines do its two GEMMs alone, on rows that were routed
beforehand. A result's shape is (tokens, intermediate, hidden).
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from common.bench import records
from common.bench.monitor import gpu_turn
from common.bench.protocol import Graph, Protocol, round_order
from common.bench.records import Record, Result
from common.nvfp4.cases import VerificationError
from common.runtime.gpu import current_gpu
from common.runtime.targets import UnsupportedGPUError
from ladder.benchmark.timing import new_record
from ladder.experts import block as blocks
from ladder.experts import reference, rungs, weights
from ladder.experts.rungs import Rung, Work
from ladder.experts.weights import Call, Weights

SHIPPED = records.SHIPPED / "experts"
OURS, PORTABLE, TORCH = "ladder.nn.Experts", "ladder.nn.Experts, portable", "torch BF16"
HUMMING = ("Humming, grouped", "Humming, indexed")
PROTOCOL = Protocol("changing routing", rounds=5, launches=12, rest_seconds=0.01)
_LONG_LAUNCHES = 4
"""In a graph for over 1024 tokens."""
_CHECKED_TOKENS = 4
_ALLOWED_ERROR = 0.012
"""Of a token's norm. BF16's roundings cost up to 0.6%."""


class Model(NamedTuple):
    experts: int
    top_k: int
    hidden: int
    intermediate: int

    def weights(self, device: torch.device | str) -> Weights:
        """A gate and its `up` share a tensor scale, which Humming needs."""
        block = reference.random_weights(self.experts, self.hidden, self.intermediate, device)
        block.gate_up.scales[:, 1] = block.gate_up.scales[:, 0]
        return block

    def shape(self, tokens: int) -> tuple[int, int, int]:
        return tokens, self.intermediate, self.hidden


MODELS = {
    "Qwen3.6-35B": Model(256, 8, 2048, 512),
    "Qwen3-235B": Model(128, 8, 4096, 1536),
    "DeepSeek V4 Flash": Model(256, 6, 4096, 2048),
    "Gemma 4 26B": Model(128, 8, 2816, 704),
    "Nemotron 3.5 Lightning": Model(128, 6, 2688, 1856),
}
QWENS = tuple(MODELS)[:2]
TOKENS = (1, 16, 128, 1024, 8192)

Gemm = Callable[[torch.Tensor, torch.Tensor, bool], Work]
"""From x, the index and whether x has a row for each token, to a baseline's untimed set-up."""


class Baseline:
    """Both projections in a rival's own form. Its work is checked one GEMM at a time."""

    def __init__(self, make: Callable[[list[Any]], Gemm], block: Weights, hidden: int) -> None:
        self._sizes = (2 * block.intermediate, hidden), (hidden, block.intermediate)
        self._gemms, self._projections = [], (block.gate_up, block.down)
        for projection, (n, k) in zip(self._projections, self._sizes, strict=True):
            matrices = [
                weights.unpack(projection, expert, n, k, gated=False)[0]
                for expert in range(len(projection.panels))
            ]
            self._gemms.append(make(matrices))

    def __call__(self, call: Call, block: Weights) -> Work:
        h = torch.randn_like(call.x.new_empty((call.index.numel(), block.intermediate)))
        first, second = (
            gemm(x, call.index, x is call.x)
            for gemm, x in zip(self._gemms, (call.x, h), strict=True)
        )
        return lambda: (first(), second())[1]

    def check(self, call: Call) -> None:
        """With every row alike, the results depend on the experts and not on the rows' order."""
        expert, rows = int(call.index.min()), call.index.numel()
        for turn, (n, k) in enumerate(self._sizes):
            x = torch.randn_like(call.x.new_empty(k)).repeat(rows if turn else len(call.x), 1)
            y = self._gemms[turn](x, call.index, not turn)().float()
            expected = reference.matrix(self._projections[turn], expert, n, k, False) @ x[0].float()
            right = (y - expected).norm(dim=1) < _ALLOWED_ERROR * expected.norm()
            if right.sum() != (call.index == expert).sum():
                raise VerificationError("A baseline's GEMM differs from the reference.")


def _sorted_rows(x: torch.Tensor, index: torch.Tensor, of_tokens: bool) -> torch.Tensor:
    return x[index.flatten().argsort() // index.shape[1]] if of_tokens else x


def _torch(matrices: list[Any]) -> Gemm:
    values = torch.stack([each.dequantize(torch.bfloat16) for each in matrices]).transpose(1, 2)

    def gemm(x: torch.Tensor, index: torch.Tensor, of_tokens: bool) -> Work:
        ends = index.flatten().bincount(minlength=len(values)).cumsum(0).int()
        return functools.partial(torch._grouped_mm, _sorted_rows(x, index, of_tokens), values, ends)

    return gemm


def humming(form: str, matrices: list[Any]) -> Gemm:
    """It repacks the weights once, as we do, and compiles the kernel that it picks for a size."""
    modules = (
        importlib.import_module(f"humming.{name}") for name in ("layer", "tune", "testing.data")
    )
    layers, tune, data = modules
    (n, k), experts = matrices[0].shape, len(matrices)
    codes, scales, tensor_scales = map(
        torch.stack, zip(*(m.parts() for m in matrices), strict=True)
    )
    layer = layers.HummingLayer(
        shape_n=n,
        shape_k=k,
        num_experts=experts,
        torch_dtype=torch.bfloat16,
        weight_config={"quant_method": "modelopt", "quant_algo": "nvfp4"},
    ).to(codes.device)
    scales = scales.view(torch.float8_e4m3fn)
    layer.load_from_tensors(
        {"weight": codes, "weight_scale": scales, "weight_scale_2": tensor_scales}
    )
    layer.transform()

    def gemm(x: torch.Tensor, index: torch.Tensor, of_tokens: bool) -> Work:
        config = tune.get_heuristics_config(layer.humming_config, index.numel(), gemm_type=form)
        tables = data.generate_moe_tensors(index, experts, form, config["block_shape"][0])
        if form == "indexed":
            routed = dict(
                zip(("sorted_ids", "expert_ids", "num_tokens_padded"), tables[2:], strict=True)
            )
            routed["top_k"] = index.shape[1] if of_tokens else 1
        else:
            x, routed = _sorted_rows(x, index, of_tokens), {"expert_layout": tables[1]}
        settings = {"compute_config": {"gemm_type": form}, "tuning_config": config}
        return functools.partial(layer, x, **routed, **settings)

    return gemm


def baselines(block: Weights, hidden: int) -> dict[str, Baseline]:
    """torch on weights that are already BF16, and Humming if `humming-kernels` is installed."""
    makers = {TORCH: _torch}
    if importlib.util.find_spec("humming"):
        for name, form in zip(HUMMING, ("grouped_contiguous", "indexed"), strict=True):
            makers[name] = functools.partial(humming, form)
    return {name: Baseline(make, block, hidden) for name, make in makers.items()}


def time_arms(
    arms: Mapping[str, Rung], block: Weights, calls: Sequence[Call], protocol: Protocol = PROTOCOL
) -> dict[str, list[float]]:
    """The µs of one call in each round. A graph makes all the calls, each with its own routing."""
    last = calls[-1]
    tokens = torch.linspace(0, len(last.x) - 1, _CHECKED_TOKENS).long().to(last.x.device)
    expected = reference.reference(Call(*(part[tokens] for part in last)), block)
    graphs = {}
    for name, arm in arms.items():
        works = [arm(call, block) for call in calls]
        works[0]()  # Builds and loads.
        graph = graphs[name] = Graph(works)
        graph.result.fill_(torch.nan)
        graph.replay()
        if isinstance(arm, Baseline):
            arm.check(last)
        elif (
            graph.result.isnan().any()
            or reference.worst_error(graph.result[tokens], expected) > _ALLOWED_ERROR
        ):
            raise VerificationError(f"{name} differs from the reference, so it was not timed")

    microseconds: dict[str, list[float]] = {name: [] for name in graphs}
    for turn in range(protocol.rounds):
        for name in round_order(list(graphs), turn):
            time.sleep(protocol.rest_seconds)
            microseconds[name].append(round(graphs[name].microseconds(graphs[name].replay), 2))
    return microseconds


def calls_for(model: Model, tokens: int, device: torch.device, skew: float = 0) -> list[Call]:
    seeds = range(PROTOCOL.launches if tokens <= 1024 else _LONG_LAUNCHES)
    return [
        reference.random_call(tokens, model[:3], device, skew=skew, seed=seed) for seed in seeds
    ]


class Measurement(NamedTuple):
    arms: Mapping[str, Rung]
    models: Sequence[str]
    tokens: Sequence[int] = TOKENS
    skew: float = 0

    def take(self) -> Record:
        if not (gpu := current_gpu()):
            raise UnsupportedGPUError("a benchmark needs a GPU, and this machine has none")
        record = new_record(gpu, PROTOCOL, None)
        record.data = {
            "activations": "standard normal, in BF16",
            "weights": "random codes",
            "skew": self.skew,
            "models": {name: MODELS[name]._asdict() for name in self.models},
        }
        with gpu_turn(gpu), torch.no_grad():
            for model in map(MODELS.__getitem__, self.models):
                block = model.weights(gpu.device)
                arms: dict[str, Rung] = {**self.arms, **baselines(block, model.hidden)}
                for tokens in self.tokens:
                    calls, shape = (
                        calls_for(model, tokens, gpu.device, self.skew),
                        model.shape(tokens),
                    )
                    for name, times in time_arms(arms, block, calls).items():
                        kind = "step" if name in self.arms else "baseline"
                        record.results.append(
                            Result(name, kind, shape, tuple(times), 1, len(calls))
                        )
        return record


def _portable(call: Call, block: Weights) -> Work:
    return functools.partial(blocks.experts, call, block, portable=True)


MEASUREMENTS = {
    "models": Measurement({OURS: rungs.finished, PORTABLE: _portable}, tuple(MODELS)),
    "skewed": Measurement({OURS: rungs.finished}, QWENS, TOKENS[1:], skew=1),
    "rungs": Measurement(rungs.RUNGS, QWENS[:1]),
    "trials": Measurement({n: rungs.by(m) for n, m in rungs.TRIALS.items()}, QWENS, TOKENS[-1:]),
}


def save(name: str, results: Path) -> Path:
    return MEASUREMENTS[name].take().save(results / SHIPPED.name, holds=f"experts-{name}")


def shipped(name: str) -> Record:
    return records.load(SHIPPED / f"h100-experts-{name}.json")

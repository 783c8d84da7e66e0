"""The measured tables of the README and the docs, written from the records."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from common.bench.baselines import CUBLAS_FP16, EXPAND_AND_CUBLAS
from common.bench.records import Record
from common.display import throughput
from common.display.tables import markdown
from common.limits.result import shape_label
from common.sizes import Shape
from ladder.benchmark import layer, traffic
from ladder.benchmark.layer import COPY, quantizer_bandwidth
from ladder.benchmark.layer_arms import CUBLAS_BF16, FP8, HUMMING, LINEAR
from ladder.benchmark.measurements import GEMM, LAYERS, MEASUREMENTS
from ladder.families import hopper_choice as choice
from ladder.hopper import experts_figures
from ladder.show import judgement


def headline() -> str:
    cubes, thin = (MEASUREMENTS[name].shipped() for name in ("cubes", "thin"))
    header = ["M × N × K", "Step", "µs", "TFLOP/s", f"× {EXPAND_AND_CUBLAS}", f"× {CUBLAS_FP16}"]
    rows = [_headline_row(record, shape) for record in (cubes, thin) for shape in record.shapes]
    return f"{markdown(header, rows)}\n\n{cubes.provenance}, of `ladder.gemm` with its decoding."


def _headline_row(record: Record, shape: Shape) -> list[str]:
    result = record.result(GEMM.name, shape)
    ratios = (record.speedup(GEMM.name, arm, shape) for arm in (EXPAND_AND_CUBLAS, CUBLAS_FP16))
    return [
        shape_label(shape),
        choice.best_step(shape, record.gpu["sm_count"]).name,
        f"{result.median:,.1f}",
        f"{result.teraflops():.0f}",
        *(f"{ratio:.2f}" for ratio in ratios),
    ]


def cubes() -> str:
    return throughput.table(MEASUREMENTS["cubes"].shipped())


def sweep() -> str:
    record, rows = MEASUREMENTS["sweep"].shipped(), []
    for n_and_k in LAYERS:
        shapes = (shape for shape in record.shapes if shape[1:] == n_and_k)
        ratios = sorted((record.speedup(GEMM.name, EXPAND_AND_CUBLAS, s), s[0]) for s in shapes)
        extremes = (f"{ratio:.2f}× at M = {m}" for ratio, m in (ratios[0], ratios[-1]))
        rows.append([*map(str, n_and_k), *extremes])
    table = markdown(["N", "K", "Lowest", "Highest"], rows)
    return f"{table}\n\n{record.provenance}. Ratios are to {EXPAND_AND_CUBLAS}."


def dram() -> str:
    measured, rows = traffic.load(), []
    for launch in measured["launches"]:
        real, model = launch["dram_read_bytes"], launch["simulated_dram_bytes"]
        sizes = (f"{size / 1e6:,.0f}" for size in (real, model))
        shape = shape_label(launch["shape"])
        rows.append([shape, launch["order"].replace("_", "-"), *sizes, f"{model / real - 1:+.1%}"])
    return markdown(["Shape", "Order", "Measured, MB", "Simulated, MB", "Error"], rows)


_RIVALS = (CUBLAS_BF16, HUMMING)
_HEADER = ["M × N × K", "µs", *(f"× {rival}" for rival in _RIVALS)]


def _layer_row(record: Record, shape: Shape, arm: str = LINEAR) -> list[str]:
    label = shape_label(shape) + (", with FP8 activations" if arm == FP8 else "")
    ratios = (f"{record.speedup(arm, rival, shape):.2f}" for rival in _RIVALS)
    return [label, f"{record.result(arm, shape).median:,.1f}", *ratios]


def _against_rivals(gpu: str, shapes: Sequence[Shape] | None = None) -> str:
    thin, prompts = (layer.MEASUREMENTS[name].shipped(gpu) for name in ("linear", "prompts"))
    rows = [_layer_row(thin, shape) for shape in shapes or thin.shapes]
    rows += [_layer_row(prompts, prompts.shapes[-1], arm) for arm in (LINEAR, FP8)]
    cube = f"{prompts.protocol['rounds']} for the last two rows"
    return f"{markdown(_HEADER, rows)}\n\n{thin.provenance}, and of {cube}."


def _layer_times(name: str, first_column: str = "M × N × K") -> str:
    record = layer.MEASUREMENTS[name].shipped()
    arms = record.arms("step", "baseline")
    rows = [
        [
            str(shape[0]) if name == "decoder" else shape_label(shape),
            *(f"{record.result(arm, shape).median:,.1f}" for arm in arms),
        ]
        for shape in record.shapes
    ]
    return f"{markdown([first_column, *arms], rows)}\n\n{record.provenance}, in µs."


def _layer_sweep() -> str:
    record, rows = layer.MEASUREMENTS["linear-sweep"].shipped(), []
    for n_and_k in LAYERS:
        shapes, cells = [shape for shape in record.shapes if shape[1:] == n_and_k], []
        for rival in _RIVALS:
            (low, m), *_, (high, _) = sorted(
                (record.speedup(LINEAR, rival, s), s[0]) for s in shapes
            )
            cells.append(f"{low:.2f} (at M = {m}) to {high:.2f}")
        rows.append([*map(str, n_and_k), *cells])
    return f"{markdown(['N', 'K', *_HEADER[2:]], rows)}\n\n{record.provenance}."


def _quantizer() -> str:
    record = layer.MEASUREMENTS["quantizer"].shipped()
    rates = quantizer_bandwidth(record)
    rows = [
        [r.arm, f"{r.median:.1f}", f"{rates[r.arm]:.2f}", f"{rates[r.arm] / rates[COPY]:.0%}"]
        for r in record.results
    ]
    table = markdown(["8192 × 8192 in BF16", "µs", "TB/s", "Of a copy's"], rows)
    return f"{table}\n\n{record.provenance}."


TABLES: dict[str, Callable[[], str]] = {
    "hopper": headline,
    "cubes": cubes,
    "sweep": sweep,
    "dram": dram,
    "layer": lambda: _against_rivals("h100", [(m, 8192, 8192) for m in (1, 16, 64, 128, 512)]),
    "layer-h100": lambda: _against_rivals("h100"),
    "layer-h200": lambda: _against_rivals("h200"),
    "layer-kinds": lambda: _layer_times("prompts"),
    "layer-sweep": _layer_sweep,
    "layer-quantizer": _quantizer,
    "layer-decoder": lambda: _layer_times("decoder", "Tokens"),
    "experts-models": lambda: experts_figures.table("models"),
    "experts-skewed": lambda: experts_figures.table("skewed"),
    "scores": lambda: judgement.scores()._repr_markdown_(),
    "signs": lambda: judgement.signs()._repr_markdown_(),
    "b200": lambda: judgement.on_a_b200()._repr_markdown_(),
    "profiles": lambda: judgement.profiles()._repr_markdown_(),
    "traffic": lambda: judgement.traffic()._repr_markdown_(),
    "rates": lambda: judgement.rates("H100", "GB300", "RTX PRO 6000")._repr_markdown_(),
}


def filled(text: str) -> str:
    """`text`, with each table between `<!-- NAME table -->` and `<!-- end of NAME table -->`."""
    markers = rf"(<!-- ({'|'.join(TABLES)}) table -->).*?(<!-- end of \2 table -->)"
    new, count = re.subn(markers, lambda m: f"{m[1]}\n{TABLES[m[2]]()}\n{m[3]}", text, flags=re.S)
    if not count:
        raise ValueError("it has no <!-- hopper table --> and <!-- end of hopper table -->")
    return new


def write(path: Path) -> None:
    path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")

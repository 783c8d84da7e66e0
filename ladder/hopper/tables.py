"""The measured tables of the README and the docs, written from the records."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean

from common.bench.baselines import CUBLAS_FP16, EXPAND_AND_CUBLAS
from common.bench.records import Record
from common.display import throughput
from common.display.tables import markdown
from common.limits.result import shape_label
from common.sizes import Shape
from ladder.benchmark import layer, layer_fit, layer_trials, traffic
from ladder.benchmark.layer import COPY, quantizer_bandwidth
from ladder.benchmark.layer_arms import CUBLAS_BF16, FP8, HUMMING, LINEAR, PORTABLE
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


def _squares() -> str:
    thin, prompts = (layer.MEASUREMENTS[name].shipped("h100") for name in ("linear", "prompts"))
    rows = [_layer_row(thin, shape) for shape in thin.shapes]
    rows += [_layer_row(prompts, prompts.shapes[-1], arm) for arm in (LINEAR, FP8)]
    cube = f"{prompts.protocol['rounds']} for the last two rows"
    return f"{markdown(_HEADER, rows)}\n\n{thin.provenance}, and of {cube}."


def _by_layer(record: Record) -> dict[str, list[Shape]]:
    layers = dict.fromkeys(shape[1:] for shape in record.shapes)
    return {f"{n} × {k}": [s for s in record.shapes if s[1:] == (n, k)] for n, k in layers}


def _layer_grid(name: str, arm: str, *rivals: str) -> str:
    """A row for each layer, and a column for each M."""
    record = layer.MEASUREMENTS[name].shipped()

    def cell(shape: Shape) -> str:
        ratios = ", ".join(f"{record.speedup(arm, rival, shape):.2f}×" for rival in rivals)
        return f"{record.result(arm, shape).median:,.1f} ({ratios})"

    rows = [[label, *map(cell, shapes)] for label, shapes in _by_layer(record).items()]
    header = ["N × K", *dict.fromkeys(f"M = {m}" for m, _, _ in record.shapes)]
    note = f"in µs, with the speed-up over {' and over '.join(rivals)}"
    return f"{markdown(header, rows)}\n\n{record.provenance}, {note}."


def _layer_ranges(name: str) -> str:
    """Each layer's worst and best ratio to each rival."""
    record = layer.MEASUREMENTS[name].shipped()

    def ratios(rival: str, shapes: Sequence[Shape]) -> list[tuple[float, int]]:
        return sorted((record.speedup(LINEAR, rival, shape), shape[0]) for shape in shapes)

    rows = []
    for label, shapes in _by_layer(record).items():
        ends = [(each[0], each[-1]) for each in (ratios(rival, shapes) for rival in _RIVALS)]
        rows.append(
            [label, *(f"{a:.2f} (M = {m}) to {b:.2f} (M = {n})" for (a, m), (b, n) in ends)]
        )
    means = (geometric_mean(r for r, _ in ratios(rival, record.shapes)) for rival in _RIVALS)
    rows.append([f"Geometric mean of {len(record.shapes)}", *(f"{mean:.2f}" for mean in means)])
    return f"{markdown(['N × K', *_HEADER[2:]], rows)}\n\n{record.provenance}."


def _choices() -> str:
    rows = [
        [f"`{name}`", str(count), *(f"{share:.1%}" for share in shares)]
        for name, (count, *shares) in layer_fit.scores(layer_trials.load()).items()
    ]
    return markdown(["Model", "Timings", "Median error", "Mean loss", "Worst loss"], rows)


def _layer_kinds() -> str:
    """As ratios, since the table above it has the times with 16-bit activations."""
    record = layer.MEASUREMENTS["prompts"].shipped()
    kinds = [arm for arm in record.arms("step") if arm != LINEAR]
    rows = [
        [shape_label(shape), *(f"{record.speedup(arm, LINEAR, shape):.2f}×" for arm in kinds)]
        for shape in record.shapes
    ]
    table = markdown(["M × N × K", *kinds], rows)
    return f"{table}\n\n{record.provenance}, as speed-ups over 16-bit activations."


def _decoder() -> str:
    record = layer.MEASUREMENTS["decoder"].shipped()
    arms = record.arms("step", "baseline")
    rows = [
        [
            str(shape[0]),
            *(f"{record.result(arm, shape).median:,.1f}" for arm in arms),
        ]
        for shape in record.shapes
    ]
    return f"{markdown(['Tokens', *arms], rows)}\n\n{record.provenance}, in µs."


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
    "layer": lambda: _layer_ranges("real"),
    "layer-real": lambda: _layer_grid("real", LINEAR, HUMMING),
    "layer-others": lambda: _layer_ranges("others"),
    "layer-fp8": lambda: _layer_grid("real-fp8", FP8, CUBLAS_BF16),
    "layer-portable": lambda: _layer_grid("portable", PORTABLE, HUMMING, CUBLAS_BF16),
    "layer-choices": _choices,
    "layer-h100": _squares,
    "layer-kinds": _layer_kinds,
    "layer-quantizer": _quantizer,
    "layer-decoder": _decoder,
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

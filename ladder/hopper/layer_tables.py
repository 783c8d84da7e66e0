"""The layer's tables in the README and in docs/layer.md, written from the records."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from common.bench.records import Record
from common.display.tables import markdown
from common.display.throughput import shape_label
from common.sizes import Shape
from ladder.hopper.layer import COPY, MEASUREMENTS, quantizer_bandwidth
from ladder.hopper.layer_arms import CUBLAS_BF16, FP8, HUMMING, LINEAR
from ladder.hopper.measurements import LAYERS

_RIVALS = (CUBLAS_BF16, HUMMING)
_HEADER = ["M × N × K", "µs", *(f"× {rival}" for rival in _RIVALS)]


def _row(record: Record, shape: Shape, arm: str = LINEAR) -> list[str]:
    label = shape_label(shape) + (", with FP8 activations" if arm == FP8 else "")
    ratios = (f"{record.speedup(arm, rival, shape):.2f}" for rival in _RIVALS)
    return [label, f"{record.result(arm, shape).median:,.1f}", *ratios]


def _against_rivals(gpu: str, shapes: Sequence[Shape] | None = None) -> str:
    thin, prompts = (MEASUREMENTS[name].shipped(gpu) for name in ("linear", "prompts"))
    rows = [_row(thin, shape) for shape in shapes or thin.shapes]
    rows += [_row(prompts, prompts.shapes[-1], arm) for arm in (LINEAR, FP8)]
    cube = f"{prompts.protocol['rounds']} for the last two rows"
    return f"{markdown(_HEADER, rows)}\n\n{thin.provenance}, and of {cube}."


def _times(name: str, first_column: str = "M × N × K") -> str:
    record = MEASUREMENTS[name].shipped()
    arms = record.arms("step", "baseline")
    rows = [
        [
            str(shape[0]) if name == "decoder" else shape_label(shape),
            *(f"{record.result(arm, shape).median:,.1f}" for arm in arms),
        ]
        for shape in record.shapes
    ]
    return f"{markdown([first_column, *arms], rows)}\n\n{record.provenance}, in µs."


def _sweep() -> str:
    record, rows = MEASUREMENTS["linear-sweep"].shipped(), []
    for layer in LAYERS:
        shapes, cells = [shape for shape in record.shapes if shape[1:] == layer], []
        for rival in _RIVALS:
            (low, m), *_, (high, _) = sorted(
                (record.speedup(LINEAR, rival, s), s[0]) for s in shapes
            )
            cells.append(f"{low:.2f} (at M = {m}) to {high:.2f}")
        rows.append([*map(str, layer), *cells])
    return f"{markdown(['N', 'K', *_HEADER[2:]], rows)}\n\n{record.provenance}."


def _quantizer() -> str:
    record = MEASUREMENTS["quantizer"].shipped()
    rates = quantizer_bandwidth(record)
    rows = [
        [r.arm, f"{r.median:.1f}", f"{rates[r.arm]:.2f}", f"{rates[r.arm] / rates[COPY]:.0%}"]
        for r in record.results
    ]
    table = markdown(["8192 × 8192 in BF16", "µs", "TB/s", "Of a copy's"], rows)
    return f"{table}\n\n{record.provenance}."


TABLES: dict[str, Callable[[], str]] = {
    "layer": lambda: _against_rivals("h100", [(m, 8192, 8192) for m in (1, 16, 64, 128, 512)]),
    "layer-h100": lambda: _against_rivals("h100"),
    "layer-h200": lambda: _against_rivals("h200"),
    "layer-kinds": lambda: _times("prompts"),
    "layer-sweep": _sweep,
    "layer-quantizer": _quantizer,
    "layer-decoder": lambda: _times("decoder", "Tokens"),
}

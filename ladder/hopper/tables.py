"""The Hopper tables of the README and the docs, written from the records."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from common.bench.baselines import CUBLAS_FP16, EXPAND_AND_CUBLAS
from common.bench.records import Record
from common.display import throughput
from common.display.tables import markdown
from common.sizes import Shape
from ladder.families import hopper_choice as choice
from ladder.hopper import layer_tables, limit_tables, traffic
from ladder.hopper.measurements import GEMM, LAYERS, MEASUREMENTS


def headline() -> str:
    cubes, thin = (MEASUREMENTS[name].shipped() for name in ("cubes", "thin"))
    header = ["M × N × K", "Step", "µs", "TFLOP/s", f"× {EXPAND_AND_CUBLAS}", f"× {CUBLAS_FP16}"]
    rows = [_headline_row(record, shape) for record in (cubes, thin) for shape in record.shapes]
    return f"{markdown(header, rows)}\n\n{cubes.provenance}, of `ladder.gemm` with its decoding."


def _headline_row(record: Record, shape: Shape) -> list[str]:
    result = record.result(GEMM.name, shape)
    ratios = (record.speedup(GEMM.name, arm, shape) for arm in (EXPAND_AND_CUBLAS, CUBLAS_FP16))
    return [
        throughput.shape_label(shape),
        choice.best_step(shape, record.gpu["sm_count"]).name,
        f"{result.median:,.1f}",
        f"{result.teraflops():.0f}",
        *(f"{ratio:.2f}" for ratio in ratios),
    ]


def cubes() -> str:
    return throughput.table(MEASUREMENTS["cubes"].shipped())


def sweep() -> str:
    record, rows = MEASUREMENTS["sweep"].shipped(), []
    for layer in LAYERS:
        shapes = (shape for shape in record.shapes if shape[1:] == layer)
        ratios = sorted((record.speedup(GEMM.name, EXPAND_AND_CUBLAS, s), s[0]) for s in shapes)
        extremes = (f"{ratio:.2f}× at M = {m}" for ratio, m in (ratios[0], ratios[-1]))
        rows.append([*map(str, layer), *extremes])
    table = markdown(["N", "K", "Lowest", "Highest"], rows)
    return f"{table}\n\n{record.provenance}. Ratios are to {EXPAND_AND_CUBLAS}."


def dram() -> str:
    measured, rows = traffic.load(), []
    for launch in measured["launches"]:
        real, model = launch["dram_read_bytes"], launch["simulated_dram_bytes"]
        sizes = (f"{size / 1e6:,.0f}" for size in (real, model))
        shape = throughput.shape_label(launch["shape"])
        rows.append([shape, launch["order"].replace("_", "-"), *sizes, f"{model / real - 1:+.1%}"])
    return markdown(["Shape", "Order", "Measured, MB", "Simulated, MB", "Error"], rows)


TABLES: dict[str, Callable[[], str]] = {"hopper": headline, "cubes": cubes, "sweep": sweep}
TABLES |= {"dram": dram, **layer_tables.TABLES}
TABLES |= limit_tables.TABLES


def filled(text: str) -> str:
    """`text`, with each table between `<!-- NAME table -->` and `<!-- end of NAME table -->`."""
    markers = rf"(<!-- ({'|'.join(TABLES)}) table -->).*?(<!-- end of \2 table -->)"
    new, count = re.subn(markers, lambda m: f"{m[1]}\n{TABLES[m[2]]()}\n{m[3]}", text, flags=re.S)
    if not count:
        raise ValueError("it has no <!-- hopper table --> and <!-- end of hopper table -->")
    return new


def write(path: Path) -> None:
    path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")

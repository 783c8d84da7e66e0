"""The speed of `ladder.gemm` at a layer's shapes, where each shape may get another step."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from common.bench import records
from common.bench.protocol import QUICK, Protocol
from common.bench.records import Record
from common.display import throughput
from common.display.style import Picture
from common.runtime.gpu import Gpu, current_gpu
from common.sizes import Shape
from ladder import benchmark, catalog
from ladder.dispatch import best_step

ARM = "ladder.gemm"
SHIPPED = records.SHIPPED / "layers"


def can_time() -> bool:
    return bool(catalog.steps_for(current_gpu()))


def measure(shapes: Sequence[Shape], gpu: Gpu, protocol: Protocol = QUICK) -> Record:
    first, *others = (
        benchmark.bench([dataclasses.replace(best_step(shape, gpu), name=ARM)], [shape], protocol)
        for shape in dict.fromkeys(shapes)
    )
    first.results += [result for record in others for result in record.results]
    return first


def picture(shapes: Sequence[Shape]) -> Picture:
    """Measured now if this GPU runs a step, and else from our record of these shapes."""
    if (gpu := current_gpu()) and can_time():
        return throughput.measured(measure(shapes, gpu), [ARM])
    for record in reversed(records.load_all(SHIPPED)):
        if set(shapes) == set(record.shapes):
            return throughput.measured(record, [ARM])
    raise LookupError(f"we have no record of {list(shapes)}, and timing them takes a GPU")

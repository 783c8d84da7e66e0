"""How fast the emulator is, beside torch on the same cores."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from common.limits.result import shape_label
from common.nvfp4.cases import exact_case
from common.sizes import Shape
from ladder.running.execution import Options
from ladder.step import Step

DEFAULT_SHAPES: tuple[Shape, ...] = ((2048, 2048, 2048),)


def _seconds(work: Callable[..., object], *args: object, **options: object) -> float:
    start = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - start


def measure(steps: Sequence[Step], shapes: Sequence[Shape]) -> Iterator[str]:
    """One line for each figure, as it is measured."""
    yield f"Measured on this CPU, where torch uses {torch.get_num_threads()} threads."
    for step in steps:
        step.verify(1, 1, 16, on="emulator")  # Builds and decodes the kernels.
        verifying = _seconds(step.verify, on="emulator")
        yield f"{step.name}: verify() with race checks takes {verifying:.1f} s"
        for shape in shapes:
            step.check_emulation_size(shape, Options(races=False))
            case, c = exact_case(*shape), torch.empty(shape[:2], dtype=torch.float16)
            a, b = case.a.dequantize(), case.b.dequantize()
            native = statistics.median(_seconds(torch.matmul, a, b.T) for _ in range(7))
            emulated = _seconds(step, case.a, case.b, out=c, races=False)
            case.check(c)
            yield (
                f"{step.name} at {shape_label(shape)} without them takes {emulated:.1f} s: "
                f"{emulated / native:.0f}× the {native:.3f} s of torch.matmul in FP32"
            )

"""The process that verifies and times one step of a report. It leaves its news in a folder."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common.bench.monitor import gpu_turn
from common.bench.protocol import Protocol
from common.bench.records import Outcome, Record
from common.emulator import KernelFault
from common.nvfp4.cases import VerificationError
from common.runtime import gpu as runtime
from common.sizes import Shape
from ladder import benchmark, catalog
from ladder.benchmark.timing import Watch

LOG = "log"
STARTING, WAITING = "starting", "waiting for the GPU"

_LARGE_SHAPE: Shape = (4100, 4112, 4112)
"""Ragged, and too large for the emulator: it gives every SM several tiles."""


@dataclass
class Progress:
    """Written before each stage, so that a process that dies has said where."""

    stage: str = STARTING
    verified: bool = False
    outcome: Outcome = "not run"
    cause: str = ""
    warnings: list[str] = field(default_factory=list)
    logged: int = 0
    """The bytes that the process had printed when this stage began."""
    rival: str = ""
    """The baseline that is being tried, and so is to blame if the process ends now."""

    @staticmethod
    def read(folder: Path) -> Progress:
        file = folder / "progress"
        lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []  # The whole ones.
        return Progress(**json.loads(lines[-1])) if lines else Progress()

    def update(self, folder: Path, **changes: Any) -> None:
        vars(self).update(changes, logged=(folder / LOG).stat().st_size)
        with (folder / "progress").open("ab") as file:
            file.write(json.dumps(dataclasses.asdict(self)).encode() + b"\n")


def main(folder: Path, order: dict[str, Any]) -> None:
    threading.Thread(target=_leave_with, args=(os.getppid(),), daemon=True).start()
    progress = Progress()
    warnings.showwarning = lambda message, *_: progress.warnings.append(str(message))
    try:
        _verify_and_time(folder, order, progress).save(folder)
    except Exception as error:
        cause = f"{type(error).__name__} while {progress.stage}: {str(error).strip()}"
        progress.update(folder, outcome=_outcome(error), cause=cause)
    else:
        progress.update(folder, outcome="timed")


def _verify_and_time(folder: Path, order: dict[str, Any], progress: Progress) -> Record:
    def begin(activity: str, shapes: Sequence[Shape]) -> None:
        if shapes:
            progress.update(folder, stage=f"{activity} at {'×'.join(map(str, shapes[0]))}")

    progress.update(folder, stage="building")
    step, gpu = catalog.load(order["step"]), runtime.current_gpu()
    target = step.target_on(gpu)
    for kernel in step.kernels:
        step.build(kernel, target)

    progress.update(folder, stage=WAITING)
    assert gpu
    with gpu_turn(gpu):
        progress.update(folder, stage="verifying at its default shape")
        step.verify(on="gpu")
        begin("verifying", [_LARGE_SHAPE])
        step.verify(*_LARGE_SHAPE, on="gpu")
        progress.verified = True

        shapes = [tuple(shape) for shape in order["shapes"]]
        begin("timing", shapes)
        return benchmark.bench(
            [step],
            shapes,
            Protocol(**order["protocol"]),
            lambda record: begin("timing", shapes[shapes.index(record.shapes[-1]) + 1 :]),
            watch=Watch(lambda name: progress.update(folder, rival=name), order.get("barred")),
        )


def _outcome(error: Exception) -> Outcome:
    if isinstance(error, VerificationError | KernelFault):
        return "wrong"
    return "crashed" if re.search("CUDA error|CUDA_ERROR", str(error)) else "failed"


def _leave_with(parent: int) -> None:
    """Or a report that is killed would leave a hung kernel holding the GPU."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))

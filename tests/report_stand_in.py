"""A report's worker on a pretend GPU, with the faults that the variable PLANTED asks for."""

import contextlib
import json
import os
import signal
import sys
import time
import warnings
from pathlib import Path

from common.bench.records import Record, Result
from common.runtime import gpu as runtime
from ladder import Step, VerificationError, benchmark
from ladder.benchmark import report_worker

GPU = runtime.Gpu(0, "NVIDIA Pretend", (9, 0), 132, 2**25)
STEP_MICROSECONDS = 8.0
BASELINE_MICROSECONDS = {"step20": 10.0, "step21": 12.0, "step22": 20.0}
"""As if the GPU slowed down between processes."""


def new_record(gpu, protocol, tensor_scale):
    return Record(
        "2026-01-02T03:04:05+00:00",
        gpu={"name": gpu.name, "target": gpu.target.name},
        versions={"cublas": "13.1.0", "source": benchmark.timing.SOURCE_DIGEST[:12]},
        protocol={"rounds": protocol.rounds},
        data={},
    )


def spring(step, stage):
    match json.loads(os.environ["PLANTED"]).get(f"{step.name} {stage}"):
        case "hang":
            Path(os.environ["PLANTED_PID"]).write_text(str(os.getpid()))
            time.sleep(600)
        case "crash":
            print("last words", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        case "wrong":
            raise VerificationError("3 outputs are wrong")
        case "illegal":
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        case "baseline":
            raise VerificationError("cuBLAS is wrong, so it was not timed")
        case "busy":
            warnings.warn("the GPU is busy", stacklevel=1)


@contextlib.contextmanager
def turn(gpu):
    time.sleep(json.loads(os.environ["PLANTED"]).get("wait", 0))
    yield


def bench(steps, shapes, protocol, after_shape):
    (step,), record = steps, new_record(GPU, protocol, None)
    for shape in shapes:
        spring(step, shape[0])
        record.results += [
            Result(step.name, "step", shape, (STEP_MICROSECONDS,), 2, 12),
            Result("cuBLAS", "baseline", shape, (BASELINE_MICROSECONDS[step.name],), 2, 12),
        ]
        after_shape(record)
    return record


if __name__ == "__main__":
    runtime.current_gpu = lambda: GPU
    Step.build = lambda *args: None
    Step.verify = lambda step, *shape, on: spring(step, "verify")
    benchmark.bench = bench
    report_worker.gpu_turn = turn
    report_worker.main(Path(sys.argv[1]), json.loads(sys.argv[2]))

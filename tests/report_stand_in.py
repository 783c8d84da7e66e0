"""A report's worker on a pretend GPU, with the faults that the variable PLANTED asks for."""

import contextlib
import json
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import torch

from common.bench import memory
from common.bench.monitor import Monitor
from common.bench.protocol import Arm
from common.bench.records import Record
from common.runtime import gpu as runtime
from ladder import Step, VerificationError, catalog, families
from ladder.benchmark import report_worker, timing

GPU = runtime.Gpu(0, "NVIDIA Pretend", (9, 0), 132, 2**25)
STEP_MICROSECONDS = 8.0
BASELINE_MICROSECONDS = {"step20": 10.0, "step21": 12.0, "step22": 20.0}
"""As if the GPU slowed down between processes."""


def new_record(gpu, protocol, tensor_scale):
    return Record(
        "2026-01-02T03:04:05+00:00",
        gpu={"name": gpu.name, "target": gpu.target.name},
        versions={"cublas": "13.1.0", "source": timing.SOURCE_DIGEST[:12]},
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
        case "refused":
            raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED\nwhen calling cublasLtMatmul")
        case "busy":
            warnings.warn("the GPU is busy", stacklevel=1)


@contextlib.contextmanager
def turn(gpu):
    time.sleep(json.loads(os.environ["PLANTED"]).get("wait", 0))
    yield


def time_arms(arms, case, protocol, l2_bytes, guard):
    """It is `case` that names the shape. A fault of the baseline is planted as "step20 cuBLAS"."""
    step, times = catalog.load(arms[0].name), {}
    for arm in arms:
        with guard(arm):
            spring(step, case[0] if arm.kind == "step" else arm.name)
            slow = BASELINE_MICROSECONDS[step.name]
            times[arm.name] = [STEP_MICROSECONDS if arm.kind == "step" else slow]
    return times, 2, 12


if __name__ == "__main__":
    runtime.current_gpu = lambda: GPU
    Step.build = lambda *args: None
    Step.verify = lambda step, *shape, on: spring(step, "verify")
    report_worker.gpu_turn = turn
    object.__setattr__(families.HOPPER, "baselines", lambda: [Arm("cuBLAS", "baseline", None)])
    Monitor.warn_if_busy = torch.cuda.synchronize = lambda *args: None
    memory.free_bytes = lambda gpu: 2**36
    timing.gpu_turn, timing.new_record = contextlib.nullcontext, new_record
    timing.gaussian_case, timing.time_arms = lambda *args: args, time_arms
    report_worker.main(Path(sys.argv[1]), json.loads(sys.argv[2]))

"""Time steps beside cuBLAS on this machine's GPU.

A rival that fails, is wrong or does not fit is dropped, and the steps keep their times.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import platform
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from common.bench import baselines, memory, sides
from common.bench.monitor import Monitor, gpu_turn
from common.bench.protocol import STANDARD, Arm, Protocol, time_arms
from common.bench.records import Dropped, Record, Result
from common.limits.result import shape_label
from common.nvfp4.cases import exact_case, gaussian_case
from common.runtime import gpu as runtime
from common.runtime.diagnosis import why_no_gpu
from common.runtime.fingerprint import SOURCE_DIGEST
from common.runtime.gpu import Gpu
from common.runtime.targets import UnsupportedGPUError
from common.runtime.toolchain import PINNED
from common.sizes import Shape
from common.version import VERSION
from ladder import catalog, families
from ladder.arms import step_arm
from ladder.running.execution import Options
from ladder.running.verification import checked_shape
from ladder.step import Step


@dataclass(frozen=True)
class Watch:
    """How a report deals with a rival that takes its whole process down."""

    trying: Callable[[str], object] = lambda name: None
    """Gets a rival's name before it first runs at a shape, and "" once it has been survived."""
    barred: Mapping[str, str] | None = None
    """The rivals not to try, each with the reason."""


@dataclass(frozen=True)
class Lineup:
    """The arms at one shape. `record` gets the cause for each one that is dropped."""

    record: Record
    shape: Shape
    watch: Watch

    def admit(self, arms: Sequence[Arm], protocol: Protocol, gpu: Gpu) -> list[Arm]:
        """The steps, which must fit, and the rivals that then do. The main rival comes first."""
        kept = [arm for arm in arms if arm.kind == "step"]
        memory.check_fits(kept, self.shape, protocol, gpu)
        rivals = [arm for arm in reversed(arms) if arm.kind != "step"]
        for arm in sorted(rivals, key=lambda arm: arm.kind != "baseline"):
            if cause := (self.watch.barred or {}).get(arm.name):
                self._drop(arm, cause)
                continue
            try:
                memory.check_fits([*kept, arm], self.shape, protocol, gpu)
            except memory.DoesNotFitError as error:
                self._drop(arm, f"with the arms before it, {error}")
            else:
                kept.append(arm)
        return [arm for arm in arms if arm in kept]

    @contextlib.contextmanager
    def guard(self, arm: Arm) -> Iterator[None]:
        if arm.kind == "step":
            yield
            return
        self.watch.trying(arm.name)
        try:
            yield
        except Exception as error:  # It is someone else's code, which may raise anything.
            self._drop(arm, f"{type(error).__name__}: {error}")
            torch.cuda.synchronize()  # This raises if the fault has left CUDA unusable.
        self.watch.trying("")

    def _drop(self, arm: Arm, cause: str) -> None:
        line = "".join(char if char.isprintable() else " " for char in cause)
        self.record.drop(dropped := Dropped(arm.name, self.shape, line[:500].strip()))
        warnings.warn(str(dropped), stacklevel=2)


DEFAULT_SHAPES: tuple[Shape, ...] = tuple((side, side, side) for side in (2048, 4096, 8192))
SWEEP: tuple[Shape, ...] = (
    *((side, side, side) for side in (1024, 2048, 4096, 6144, 8192, 16384)),
    (256, 8192, 8192),  # Fewer tiles than SMs.
    (16384, 2048, 8192),
    (2048, 16384, 8192),
    (8192, 8192, 1024),  # Mostly epilogue.
    (2048, 14336, 4096),  # An 8B language model's two widest layers.
    (2048, 4096, 14336),
)
_SEED = 0


def bench(
    steps: Sequence[Step] | None = None,
    shapes: Sequence[Shape] = DEFAULT_SHAPES,
    protocol: Protocol = STANDARD,
    after_shape: Callable[[Record], object] = lambda record: None,
    *,
    rivals: Sequence[Arm] = (),
    watch: Watch | None = None,
) -> Record:
    """Verify and time `steps`, by default all that this GPU runs, and the GPU's baselines.

    `rivals` are further arms to time beside them. A shape that does not fit in the GPU's memory is
    skipped with a warning, and so is a baseline or a rival that fails or does not fit.
    """
    shapes = timeable(shapes)
    gpu = runtime.current_gpu()
    steps = steps or catalog.steps_for(gpu)
    if not gpu or not steps:
        found = f"no step runs on {gpu}" if gpu else why_no_gpu()
        raise UnsupportedGPUError(
            f"a benchmark needs a GPU that runs a step, and {found}. `ladder list` shows which "
            "GPU each step needs, and `ladder verify` checks them all in the emulator"
        )
    (target,) = {step.target_on(gpu) for step in steps}
    if len({step.name for step in steps}) < len(steps):
        raise ValueError("two of the steps have one name. Tell them apart with .but(name=...)")

    family = families.of(target)
    arms, tensor_scale = family.baselines(), family.tensor_scale
    for shape in shapes:
        family.check_shape(shape)
    if protocol.from_article:  # They are slow, and have one rival.
        arms = [arm for arm in arms if arm.kind == "baseline"][-1:]
    arms = [*map(step_arm, steps), *rivals, *arms]
    if len({arm.name for arm in arms}) < len(arms):
        raise ValueError(f"two arms have one name, among {[arm.name for arm in arms]}")

    with gpu_turn(gpu):
        monitor, record = Monitor(gpu), new_record(gpu, protocol, tensor_scale)
        monitor.warn_if_busy()
        if protocol.locked_clock:
            record.protocol["locked_mhz"] = monitor.locked_clock()
        record.protocol["rival"] = [arm.name for arm in arms if arm.kind == "baseline"][-1]
        if any(sides.PROBE.name in step.kernels for step in steps):
            record.gpu |= _l2_split(gpu)
        for shape in shapes:
            lineup = Lineup(record, shape, watch or Watch())
            if results := _time_shape(arms, lineup, protocol, gpu, tensor_scale):
                record.results += results
                after_shape(record)
    if not record.results:
        raise ValueError(f"none of the shapes fits in the free memory of {gpu.name}")
    return record


def timeable(shapes: Sequence[Shape]) -> list[Shape]:
    """Each shape once, or an error for one that no GPU could time."""
    distinct = list(dict.fromkeys(map(checked_shape, shapes)))
    if any(0 in shape for shape in distinct):
        raise ValueError("an empty product cannot be timed. Use sizes above 0")
    return distinct


def _l2_split(gpu: Gpu) -> dict[str, object]:
    """What the steps that probe the L2 will go by. A process probes only once."""
    found = sides.sides_of(gpu)
    return {"l2_sides": [found.count(0), found.count(1)], "l2_fell_back": 1 not in found}


def _time_shape(
    arms: list[Arm], lineup: Lineup, protocol: Protocol, gpu: Gpu, tensor_scale: float | None
) -> list[Result]:
    shape = lineup.shape
    try:
        arms = lineup.admit(arms, protocol, gpu)
        case = gaussian_case(*shape, _SEED, gpu.device, tensor_scale)
        times, sets, launches = time_arms(arms, case, protocol, gpu.l2_bytes, lineup.guard)
    except (memory.DoesNotFitError, torch.OutOfMemoryError) as error:
        foreseen = isinstance(error, memory.DoesNotFitError)
        cause = error if foreseen else f"{gpu.name} ran out of memory"
        warnings.warn(f"{'×'.join(map(str, shape))} was skipped: {cause}", stacklevel=3)
        return []
    rounded = {name: tuple(round(time, 2) for time in rounds) for name, rounds in times.items()}
    timed = [arm for arm in arms if arm.name in times]
    return [Result(arm.name, arm.kind, shape, rounded[arm.name], sets, launches) for arm in timed]


def new_record(gpu: Gpu, protocol: Protocol, tensor_scale: float | None) -> Record:
    assert gpu.architecture
    return Record(
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        gpu={
            "name": gpu.name,
            "target": gpu.architecture.name,
            "sm_count": gpu.sm_count,
            "l2_bytes": gpu.l2_bytes,
        },
        versions={
            "nvfp4-ladder": VERSION,
            "source": SOURCE_DIGEST[:12],
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "cublas": baselines.cublas_version(),
            "driver_cuda": "{}.{}".format(*runtime.driver_version()),
            **PINNED,
        },
        protocol=dataclasses.asdict(protocol),
        data={
            "distribution": "standard normal, quantised",
            "tensor_scale": "fitted" if tensor_scale is None else tensor_scale,
            "seed": _SEED,
            "output": "float16",
        },
    )


def _seconds(work: Callable[..., object], *args: object, **options: object) -> float:
    start = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - start


def emulator_speed(steps: Sequence[Step], shapes: Sequence[Shape]) -> Iterator[str]:
    """Time the emulator beside torch on the same cores, and yield a line for each figure."""
    yield f"Measured on this CPU, where torch uses {torch.get_num_threads()} threads."
    for step in steps:
        step.verify(1, 1, 16, on="emulator")  # Builds and decodes the kernels.
        verifying = _seconds(step.verify, on="emulator")
        yield f"{step.name}: verify() with race checks takes {verifying:.1f} s"
        for shape in shapes or DEFAULT_SHAPES[:1]:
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

"""Carry out a step's plan, on the GPU or in the emulator."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch

from common.device.shared import SharedPlan
from common.emulator import Counters, Stream, emulate
from common.emulator.observer import Names, Observer
from common.emulator.placement import Placement
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.nvfp4.validation import describe
from common.progress import progress_bar
from common.runtime import gpu
from common.runtime.launch import Kernel, Launch
from common.runtime.operands import OUTPUT_COLUMNS, Problem, Tiling, count_tiles
from common.runtime.overlap import overlaps
from common.sizes import Shape, round_up
from ladder.running import fusion

if TYPE_CHECKING:
    from ladder.step import Step

# From emulated runs on two cores with race checks off: multiply-adds a second, and the length of
# K that takes as long as a tile's epilogue. Operands that pass through registers are far slower.
_TCGEN05_SPEED = (3e9, 2048)
_REGISTER_SPEED = (1e8, 128)
_DEFAULT_MINUTES = 15


class TooLargeError(ValueError):
    """An emulated run would take too long."""


@dataclass(frozen=True)
class Options:
    """How to run a step. Only `sm_count` applies on a GPU."""

    sm_count: int | None = None
    """Use this many SMs. With fewer, each CTA takes more tiles."""
    races: bool = True
    """Track what happens before what, and report races. Off is faster."""
    strict: bool = False
    """Also report what the ISA forbids but hardware lets pass."""
    seed: int = 0
    """Varies the order of warps and of completions, and `verify`'s data."""
    trace: bool = False
    """Record when each warp and unit is busy, in the counters' `trace`."""
    observer: Observer | None = None
    """Sees the emulated run as it happens."""
    arguments: fusion.Tensors = field(default_factory=dict)
    """The values of the step's extra arguments."""
    waive: str | Collection[str] = ()
    """Kinds of fault to go on from. `count` lists them in its result's `waived`."""
    placement: Placement = "mixed"
    """From step30 on, which teams run as one cluster: "preferred" is all, and "fallback" none."""

    def __post_init__(self) -> None:
        if self.sm_count is not None and self.sm_count < 1:
            raise ValueError(f"sm_count is {self.sm_count}. Pass 1 or more, or None for all SMs")


def multiply(
    step: Step, a: NVFP4Tensor, b: NVFP4Tensor, out: torch.Tensor | None, options: Options
) -> torch.Tensor:
    m, n, k = product_shape(a, b)
    if out is not None:
        _check_out(out, (m, n), a.device, step.dtype)
    _check_device(step, a.device, (m, n, k), options)
    fusion.check_given(step.arguments, options.arguments, (m, n, k), a.device)
    if out is not None:
        claim_out(out, a, b)

    columns = round_up(n, OUTPUT_COLUMNS)
    if out is not None and columns == n and is_direct(out):
        c = out
    else:
        c = torch.empty((m, columns), dtype=step.dtype, device=a.device)
    run(step, a, b, c, options)
    if out is None:
        return c if columns == n else c[:, :n].contiguous()
    return out if c is out else out.copy_(c[:, :n])


def claim_out(out: torch.Tensor, a: NVFP4Tensor, b: NVFP4Tensor) -> None:
    """Refuse an `out` that is not ours to overwrite, and tell autograd of one that is."""
    if overlaps(out, a.memory() + b.memory()):
        raise ValueError(
            f"out shares memory with {'a' if overlaps(out, a.memory()) else 'b'}, which the kernel "
            "would overwrite while it still reads it. Pass another tensor, or leave out `out`"
        )
    if out.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            "out requires a gradient, and this product has none. Pass a tensor that does not, or "
            "call under torch.no_grad()"
        )
    # A kernel writes through a raw address. A backward pass that saved `out` must now refuse it.
    torch.autograd.graph.increment_version(out)


def is_direct(out: torch.Tensor) -> bool:
    """Whether a kernel can write there itself, given a whole number of OUTPUT_COLUMNS."""
    return out.is_contiguous() and out.data_ptr() % 32 == 0


def run(
    step: Step, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, options: Options
) -> Counters | None:
    """Fill `c`, which is laid out as `Problem` asks. An emulated run returns its counters."""
    if not c.is_cuda:
        return _emulate(step, a, b, c, options)
    device = gpu.gpu_at(c.device.index)
    target = step.target_on(device)
    step.rehearse(target)
    step = step.variant(target)
    for launch in _plan(step, Problem(a, b, c, options.sm_count or device.sm_count), options):
        gpu.run(step.kernels[launch.kernel], step.build(launch.kernel, target), launch, device)
    return None


def check_emulation_size(step: Step, shape: Shape, options: Options) -> None:
    m, n, k = shape
    rate, epilogue_k = _TCGEN05_SPEED if step.targets[0].has_tmem else _REGISTER_SPEED
    minutes = _padded_macs(step, (m, n, k + epilogue_k)) / rate / 60 * (1.5 if options.races else 1)
    setting = os.environ.get("LADDER_EMULATOR_MINUTES", _DEFAULT_MINUTES)
    try:
        limit = float(setting)
    except ValueError:
        raise ValueError(f"LADDER_EMULATOR_MINUTES is {setting!r}. Set it to a number") from None
    if minutes > limit:
        faster = ", pass races=False" if options.races else ""
        raise TooLargeError(
            f"emulating {step.name} at {'×'.join(map(str, shape))} is too large: it would take "
            f"about {minutes:,.0f} minutes, and the limit is {limit:g}. Use a smaller shape"
            f"{faster}, run on a GPU, or raise LADDER_EMULATOR_MINUTES"
        )


def _plan(step: Step, problem: Problem, options: Options) -> list[Launch]:
    if 0 in (problem.m, problem.n, problem.k):
        problem.c.zero_()  # An empty sum. TMA cannot describe an empty tensor.
        return []
    return fusion.with_values(step.roles.plan(problem), options.arguments)


def _emulate(
    step: Step, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, options: Options
) -> Counters:
    problem = Problem(a, b, c, options.sm_count or step.targets[0].sm_count)
    macs = _padded_macs(step, (problem.m, problem.n, problem.k))
    # A first launch that is dependent follows someone else's, which may be writing anything.
    counters, stream = Counters(), Stream(busy=True)
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    with progress_bar(
        desc=f"Emulating {step.name}", total=macs, delay=5, bar_format=bar_format
    ) as bar:
        for launch in _plan(step, problem, options):
            kernel = step.kernels[launch.kernel]
            for tensor in launch.scratch:
                # NaNs, or memory that the last run has just freed could hold the right values.
                tensor.view(torch.uint8).fill_(0xFF)
            counters += emulate(
                step.ptx_of(launch.kernel),
                **kernel.bind(launch),
                seed=options.seed,
                placement=options.placement,
                sm_count=max(problem.sm_count, launch.cluster or kernel.cluster),
                races=options.races,
                strict=options.strict,
                trace=options.trace,
                budget=1_000_000 + macs // 50,
                progress=lambda so_far: bar.update(min(so_far["mma_macs"], macs) - bar.n),
                names=_names(kernel),
                observer=options.observer,
                waive=options.waive,
                dependent=launch.dependent,
                stream=stream,
            )
    return counters


def _names(kernel: Kernel) -> Names:
    """A kernel's constants are its roles, which hold the plan or have a geometry that does."""
    for holder in (kernel.constants, getattr(kernel.constants, "geometry", None)):
        plan = getattr(holder, "shared", None)
        if isinstance(plan, SharedPlan) and plan.bytes == kernel.shared_bytes:
            return Names([*kernel.parameters], plan.parts)
    return Names([*kernel.parameters])


def _padded_macs(step: Step, shape: Shape) -> int:
    """The multiply-adds of whole tiles, which is what a thin shape costs too."""
    m, n, k = shape
    tiling: Tiling = step.roles.geometry
    return math.prod(count_tiles(m, n, tiling)) * tiling.tile_m * tiling.tile_n * round_up(k, 256)


def _check_device(step: Step, device: torch.device, shape: Shape, options: Options) -> None:
    if device.type == "cpu":
        check_emulation_size(step, shape, options)
    elif device.type != "cuda":
        raise ValueError(f'a step cannot run on {device}. Move both operands to "cpu" or "cuda"')


def _check_out(
    out: torch.Tensor, shape: tuple[int, int], device: torch.device, dtype: torch.dtype
) -> None:
    if not isinstance(out, torch.Tensor) or out.dtype != dtype:
        raise TypeError(f"out must be a {dtype} tensor, not {describe(out)}")
    if out.shape != shape or out.device != device:
        raise ValueError(
            f"out must have shape {list(shape)} and be on {device}, but it has shape "
            f"{list(out.shape)} and is on {out.device}"
        )

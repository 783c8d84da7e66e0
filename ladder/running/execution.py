"""The executor: it carries out any plan, on a GPU or in the emulator."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from common.emulator import Counters, KernelFault, Stream, emulate
from common.emulator.lanes import WARP
from common.emulator.observer import Names, Observer
from common.emulator.placement import Placement
from common.emulator.watchdog import DEFAULT_BUDGET
from common.inspection.causes import likely_causes
from common.inspection.recorder import Recorder
from common.progress import progress_bar
from common.runtime import cache, gpu, torch_private
from common.runtime.fingerprint import source_digest
from common.runtime.launch import Launch, Plan
from common.runtime.tensor_map import TensorMap
from common.sizes import ceil_div

Watcher = TypeVar("Watcher", bound=Observer)

INSPECTION: ContextVar[Mapping[str, Any] | None] = ContextVar("inspection", default=None)
"""While `ladder.inspect` calls a launcher, the options that it adds to each emulated launch."""


@dataclass(frozen=True)
class Options:
    """How to run a plan. Only `sm_count` applies on a GPU, and the rest are the emulator's."""

    sm_count: int | None = None
    """Use this many SMs. With fewer, each CTA takes more tiles."""
    races: bool = True
    """Track what happens before what, and report races. Off is faster."""
    strict: bool = False
    """Refuse what the ISA forbids and shipped kernels rely on. Otherwise it is a warning."""
    seed: int = 0
    """Varies the order of warps and of completions, and `verify`'s data."""
    trace: bool = False
    """Record when each warp and unit is busy, in the counters' `trace`."""
    observer: Observer | None = None
    """Sees the emulated run as it happens."""
    waive: str | Collection[str] = ()
    """Kinds of fault to go on from. `count` lists them in its result's `waived`."""
    placement: Placement = "mixed"
    """Which CTAs get a launch's preferred cluster: "preferred" is all, and "fallback" none."""
    load_cycles: float | None = None
    """Run on a steady clock, on which an asynchronous load takes this long."""
    budget: int | None = None
    """Stop a launch after this many warp instructions. By default it grows with the product."""
    progress: Callable[[Counters], object] | None = None
    """Called now and then with a launch's counters so far, in place of a progress bar."""

    @staticmethod
    def for_a_check(**options: Any) -> Options:
        """A verdict is strict unless it is told otherwise, or has no race checks to build on."""
        return Options(**{"strict": options.get("races", True), **options})

    def __post_init__(self) -> None:
        if self.sm_count is not None and self.sm_count < 1:
            raise ValueError(f"sm_count is {self.sm_count}. Pass 1 or more, or None for all SMs")


def run(plan: Plan, options: Options | None = None) -> Counters | None:
    """Launch the plan's kernels on its GPU, or else emulate them and return the counters."""
    if torch_private.makes_a_graph():
        raise RuntimeError(
            f"{plan.name} is no operator of torch's, so this trace would miss it. Trace "
            "ladder.gemm or ladder.linear, or wrap the call with torch.library.custom_op"
        )
    if plan.device.type != "cuda":
        return run_in_emulator(plan, options)
    if INSPECTION.get():
        raise ValueError(f"ladder.inspect runs {plan.name} in the emulator. Pass CPU tensors")
    for launch in plan.launches:
        gpu.run(launch, gpu.gpu_at(plan.device.index))
    return None


def run_in_emulator(plan: Plan, options: Options | None = None) -> Counters:
    chosen = {**vars(options or Options()), **(INSPECTION.get() or {})}
    chosen["budget"] = chosen["budget"] or _budget(plan)
    # A first launch that is dependent follows someone else's, which may be writing anything.
    counters, stream = Counters(), Stream(busy=True)
    with progress_bar(
        desc=f"Emulating {plan.name}",
        total=plan.macs,
        delay=5,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    ) as bar:
        if plan.macs and not chosen["progress"]:
            chosen["progress"] = lambda now: bar.update(min(now["mma_macs"], plan.macs) - bar.n)
        for launch in plan.launches:
            counters += _emulate(launch, plan, {**chosen, "stream": stream})
    return counters


def watch(observer: Watcher, call: Callable[[], object], **options: Any) -> Watcher:
    """Repeat a call that has gone wrong, as far as any fault, with `observer` on its launches."""
    token = INSPECTION.set({"observer": observer, "races": False, "strict": False, **options})
    try:
        with contextlib.suppress(KernelFault):
            call()
    finally:
        INSPECTION.reset(token)
    return observer


def digest(plan: Plan) -> str:
    """A key for what emulating the plan shows: its kernels, their launches and the emulator."""

    def describe(value: Any) -> Any:
        if isinstance(value, TensorMap):
            return describe(value.tensor), value.box, value.swizzle
        return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value

    launches = [
        (cache.ptx_of(launch.kernel, plan.target), {**settings, "args": [*map(describe, args)]})
        for launch in plan.launches
        for settings in [launch.settings()]
        for args in [settings["args"]]
    ]
    return hashlib.sha256(repr((launches, source_digest("common.emulator"))).encode()).hexdigest()


def _budget(plan: Plan) -> int | None:
    """The warp instructions that a product may take before it is called endless."""
    if not plan.macs:
        return None
    # With one token, each warp's start and the decode of each byte cost more than the MMAs.
    warps = max(launch.ctas * ceil_div(launch.kernel.threads, WARP) for launch in plan.launches)
    args = (value for launch in plan.launches for value in launch.args.values())
    tensors = (each.tensor if isinstance(each, TensorMap) else each for each in args)
    besides = 2000 * warps + sum(each.nbytes for each in tensors if isinstance(each, torch.Tensor))
    # A reader's kernel may do without tensor cores, and spend instructions on every product.
    if any(launch.kernel.wants_hints for launch in plan.launches):
        return DEFAULT_BUDGET + besides + 2 * plan.macs
    return 1_000_000 + besides + plan.macs // 50


def _emulate(launch: Launch, plan: Plan, options: dict[str, Any]) -> Counters:
    kernel = launch.kernel
    for tensor in launch.scratch:
        # NaNs, or memory that the last run has just freed could hold the right values.
        tensor.view(-1).view(torch.uint8).fill_(0xFF)
    options["sm_count"] = max(options["sm_count"] or plan.target.sm_count, launch.cluster_ctas)
    recorder = Recorder() if kernel.wants_hints and not options["observer"] else None
    options["observer"] = options["observer"] or recorder
    names = Names(kernel.argument_names or [*kernel.parameters], kernel.shared_parts)
    try:
        ptx = cache.ptx_of(kernel, plan.target)
        return emulate(ptx, **launch.settings(), names=names, **options)
    except KernelFault as fault:
        if recorder:
            fault.hints += likely_causes(recorder.ctas, fault)
        raise

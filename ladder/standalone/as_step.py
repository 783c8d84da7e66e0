"""`ladder.as_step`: a step made of the reader's own `launch(a, b, c)`.

Its plan is the launches that the function makes, noted and not run. Nobody has declared its
structure, so the tile is found from how the grid grows, and the rings from an emulated run.
"""

from __future__ import annotations

import bisect
import contextlib
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from common.emulator.barriers import MBarrier
from common.emulator.decoder import Op
from common.emulator.lanes import Lanes
from common.emulator.observer import Observer, Probe
from common.emulator.warp import Warp
from common.limits import memo, sass
from common.limits.structure import Structure, TileShape
from common.nvfp4.elements import BLOCK, NVFP4_BYTES
from common.runtime import bindings, cache
from common.runtime.gpu import current_gpu
from common.runtime.launch import Kernel, Launch, Plan
from common.runtime.operands import Problem, blank
from common.runtime.targets import TARGETS, Target, UnsupportedGPUError
from common.runtime.tensor_map import TensorMap
from common.sizes import Shape, round_up
from ladder.roles import Roles
from ladder.running import execution, fusion
from ladder.running.execution import Options
from ladder.standalone.kernel import PLANNING, StandaloneKernel
from ladder.step import OUTPUTS, Step

_SMALL: Shape = (8, 16, 256)
"""Less than one tile of any kernel, with rows that TMA and wide stores can address."""
_TILE_SIDES = range(8, 1025, 8)
_LEAST_RING_K = 384
"""What a ring in static shared memory might hold, which a launch does not state."""

# torch's functions by name: those that bring a value to the host, those that touch no value, and
# those that give a view where they can.
_READS = re.compile("item|tolist|numpy|cpu|equal|__(array|bool|float|int|index|repr|format)__")
_LOOKS = re.compile(
    r"__get__|__len__|size|stride|dim|numel|data_ptr|element_size|\w*storage\w*|get_device|is_\w+|"
    r"view(_as)?|narrow|select|t|transpose|permute|(un)?squeeze|expand|detach|new_\w+|\w+_like"
)
_ALLOCATES = re.compile(r"(new_)?empty\w*")
_MAY_COPY = re.compile("__getitem__|reshape|flatten|contiguous|to")


@dataclass(frozen=True)
class Launcher(Roles):
    """The roles of a step that `as_step` has made."""

    launch: Callable[..., object]
    multiples: Shape
    arguments: tuple[tuple[str, Callable[[int, int, int], torch.Tensor]], ...]
    output: str

    @bindings.cached_with("launch")
    def called(self) -> list[StandaloneKernel]:
        """The kernels of a small product, in order."""
        return [kernel for kernel, _ in self._noted(self._blank(*_SMALL))]

    @bindings.cached_with("launch")
    def kernels(self) -> dict[str, Kernel]:
        """The one that multiplies goes by `gemm`, and the others by their own names."""
        launches = self.plan(self._blank(*_SMALL))
        gemm = launches[self._gemm_among(launches)].kernel
        others = (each.kernel for each in launches if each.kernel is not gemm)
        return {**{kernel.name: kernel for kernel in others}, "gemm": gemm}

    @bindings.cached_with("launch")
    def geometry(self) -> TileShape:
        """A tile is the largest part of C that takes no more CTAs than the smallest does."""
        m, n, k = self._allowed(*_SMALL)
        grows = self._ctas(_TILE_SIDES[-1], _TILE_SIDES[-1], k) > self._ctas(m, n, k)
        work = self._ctas if grows else self._stores  # A fixed grid leaves CTAs with no tile.

        def largest(least: int, work_at: Callable[[int], int]) -> int:
            index = bisect.bisect_right(_TILE_SIDES, work_at(least), key=work_at)
            return max(least, _TILE_SIDES[max(0, index - 1)])

        m, n = largest(m, lambda side: work(side, n, k)), largest(n, lambda side: work(m, side, k))
        return TileShape(m, n, work(m, n, k))

    @property
    def default_shape(self) -> Shape:
        """Four ragged tiles, and a K that goes twice round the longest ring that could fit."""
        (m, n, ctas), shared_bytes = self.geometry, self.kernels["gemm"].shared_bytes
        ring_k = max(_LEAST_RING_K, int(shared_bytes * ctas / ((m + n) * NVFP4_BYTES)))
        # Each side is as ragged as `multiples` lets it be.
        m, n, k = self._allowed(m + 3, n + 5, round_up(2 * ring_k, 256) + BLOCK)
        return m, n + self.multiples[1] * (m == n), k  # A square hides M taken for N.

    @property
    def default_shape_note(self) -> str:
        return (
            f"The shape was {'×'.join(map(str, self.default_shape))}. If the kernel is not meant "
            "for such a shape, tell as_step what M, N and K must be `multiples` of."
        )

    def columns(self, n: int) -> int:
        return n

    def plan(self, problem: Problem) -> list[Launch]:
        if self._allowed(*problem.shape) != problem.shape:
            raise ValueError(
                f"M, N and K must be multiples of {self.multiples} for this step, and are "
                f"{problem.shape}"
            )
        return [launch for _, launch in self._noted(problem)]

    def structure(self, problem: Problem) -> Structure:
        gemm = self._gemm_among(launches := self.plan(problem))
        if launches[gemm].kernel is not self.kernels["gemm"]:
            raise ValueError(
                f"at {'×'.join(map(str, problem.shape))} this step launches another kernel than "
                "for one small tile, which is what an estimate counts. Make a step of each kernel"
            )
        (m, n, _), rings = self.geometry, dict(self._rings)
        # A launch may have dequantised the operands, and then its ring takes two bytes a value.
        size = 2 if rings.pop("bytes_a_k") >= 2 * (m + n) else NVFP4_BYTES
        return Structure(*self.geometry, **rings, value_bytes=(size, size), gemm=gemm)

    @bindings.cached_with("launch")
    def _rings(self) -> dict[str, Any]:
        """What the structure says of the rings and the MMAs' warps, counted over one long tile."""
        m, n, _ = self.geometry
        k = round_up(self.default_shape[2], 768)  # Whole stages, whether of 192 or of 256.
        plan = self._emulated_plan(m, n, k)

        def count() -> dict[str, Any]:
            execution.run_in_emulator(plan, Options(races=False, observer=(seen := _Rings())))
            return seen.over(self._allowed(m, n, k)[2])

        return memo.remembered("rings", execution.digest(plan), count)

    def _noted(self, problem: Problem) -> list[tuple[StandaloneKernel, Launch]]:
        name = getattr(self.launch, "__name__", "launch")
        planning = _Planning(name, problem)
        with planning:
            token = PLANNING.set(planning.note)
            try:
                self.launch(problem.a, problem.b, problem.c, **problem.arguments)
            finally:
                PLANNING.reset(token)
        if not planning.launches:
            raise ValueError(
                f"{name}(a, b, c) calls no kernel at {'×'.join(map(str, problem.shape))}. It must "
                "fill c by calling an @ladder.kernel or a ladder.cuda_kernel"
            )
        return planning.launches

    def _gemm_among(self, launches: list[Launch]) -> int:
        """The index of the widest launch that has MMAs, or else of the widest."""
        if len(launches) == 1:
            return 0
        builds = [cache.build(each.kernel, self.called[0].target) for each in launches]
        has_mmas = [any(each.is_mma for each in sass.instructions(build)) for build in builds]
        return max(range(len(launches)), key=lambda i: (has_mmas[i], launches[i].ctas))

    def _allowed(self, *shape: int) -> Shape:
        m, n, k = map(round_up, shape, self.multiples)
        return m, n, k

    def _blank(self, *shape: int, device: str = "meta") -> Problem:
        m, n, k = shape = self._allowed(*shape)
        dtype = next(dtype for dtype, name in OUTPUTS.items() if name == self.output)
        c = torch.empty((m, n), dtype=dtype, device=device)
        extra = fusion.examples(dict(self.arguments), shape, c.device)
        return Problem(blank(m, k, device), blank(n, k, device), c, 1, extra)

    def _emulated_plan(self, *shape: int) -> Plan:
        problem, target = self._blank(*shape, device="cpu"), self.called[0].target
        launches = self.plan(problem)
        launches = launches[: self._gemm_among(launches) + 1]
        macs = problem.m * problem.n * problem.k
        return Plan(self.called[0].name, target, problem.c.device, launches, macs=macs)

    def _ctas(self, *shape: int) -> int:
        launches = self.plan(self._blank(*shape))
        return launches[self._gemm_among(launches)].ctas

    def _stores(self, *shape: int) -> int:
        """The CTAs of all the clusters that store anything, counted in the emulator."""
        plan = self._emulated_plan(*shape)

        def count() -> int:
            execution.run_in_emulator(plan, Options(races=False, observer=(seen := _Storers())))
            return max(1, len(seen.clusters)) * plan.launches[-1].cluster_ctas

        return memo.remembered("storers", execution.digest(plan), count)


def as_step(
    launch: Callable[..., object],
    *,
    name: str | None = None,
    multiples: Shape = (1, 1, BLOCK),
    dtype: torch.dtype = torch.float16,
    reference: fusion.Reference | None = None,
    arguments: fusion.Arguments | None = None,
) -> Step:
    """Make a step of `launch(a, b, c)`, which calls your kernels to fill `c` with `a @ b.T`.

    `a` and `b` are NVFP4Tensors, and `c` is a contiguous [M, N] matrix. The kernels run after
    `launch` has returned, so it may prepare their inputs and may not touch their results.

    Args:
        name: what results call the step. The default is its kernel's name.
        multiples: what M, N and K must be multiples of, if the kernels do not take every shape.
        dtype: the type of `c`.
        reference, arguments: as for `Step.but`. `launch` gets each argument by its name.
    """
    if isinstance(launch, StandaloneKernel) or not callable(launch):
        raise TypeError(
            f"as_step takes a function `launch(a, b, c)` that calls your kernels, not {launch!r}"
        )
    if dtype not in OUTPUTS:
        raise TypeError(f"C can be torch.float16 or torch.bfloat16, and not {dtype}")
    sides = tuple(map(operator.index, multiples))
    if len(sides) != 3 or min(sides) < 1:
        raise ValueError(f"multiples is {multiples}, and must be three sizes above 0: M, N and K")
    roles = Launcher(
        launch, (sides[0], sides[1], sides[2]), (*(arguments or {}).items(),), OUTPUTS[dtype]
    )
    first = roles.called[0]
    if others := [each for each in roles.called if each.target != first.target]:
        raise ValueError(
            f"{first.name} is for {first.target.name}, and {others[0].name} for "
            f"{others[0].target.name}. Give every kernel of a step the same `target`"
        )
    for each in roles.called:
        each.build()  # A kernel's own errors come with its own hints.
    gemm = next(each for each in roles.called if each.kernel is roles.kernels["gemm"])
    return Step(
        "Your own kernel",
        _targets(roles.called),
        roles,
        name or gemm.name,
        reference=reference,
        arguments=arguments or {},
    )


def _targets(kernels: list[StandaloneKernel]) -> tuple[Target, ...]:
    """The kernels' own target, the others of its family, and this GPU's if they build for it."""
    own = kernels[0].target
    found = [own, *(target for target in TARGETS if target.family == own.family)]
    if gpu := current_gpu():
        with contextlib.suppress(UnsupportedGPUError):  # The emulator still runs them.
            found += [kernel.target_on(gpu) for kernel in kernels]
    return (*dict.fromkeys(found),)


class _Planning(TorchFunctionMode):
    """Notes launches, and refuses any use of torch that would need them to have run."""

    def __init__(self, name: str, problem: Problem) -> None:
        super().__init__()
        self.launches: list[tuple[StandaloneKernel, Launch]] = []
        self._name, self._device = name, problem.c.device
        operands = [*problem.a.memory(), *problem.b.memory()]
        self._operands, self._output = {*map(_storage, operands)}, _storage(problem.c)
        self._scales = {_storage(problem.a.tensor_scale), _storage(problem.b.tensor_scale)}
        self._given_to_kernels: set[int] = set()

    def note(self, kernel: StandaloneKernel, launch: Launch) -> None:
        for name, value in zip(kernel.kernel.argument_names, launch.args.values(), strict=True):
            tensor = value.tensor if isinstance(value, TensorMap) else value
            if not isinstance(tensor, torch.Tensor):
                continue
            if self._device.type != "meta" and tensor.device != self._device:
                raise ValueError(
                    f"{kernel.name}'s argument `{name}` is on {tensor.device}, and c is on "
                    f"{self._device}. Make it with device=c.device"
                )
            self._given_to_kernels |= {_storage(tensor)} - self._operands
        self.launches.append((kernel, launch))

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        leaves, verb = _pytree.tree_leaves((args, kwargs)), getattr(func, "__name__", "")
        used = {_storage(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)}
        if _READS.fullmatch(verb) and used & self._scales:
            raise ValueError(
                f"{self._name} waits for a tensor scale's value on the host, which no CUDA graph "
                "can do. Pass the tensor to the kernel, and load it there"
            )
        if _ALLOCATES.fullmatch(verb):
            made = func(*args, **(kwargs or {}))
            if made.is_cpu:  # NaNs, or a kernel that counts on zeros would pass on fresh pages.
                made.untyped_storage().fill_(0xFF)
            return made
        clears_c = verb in ("zero_", "fill_") and not used & self._given_to_kernels
        pending = used & (self._given_to_kernels | {self._output})
        if not pending or _LOOKS.fullmatch(verb) or clears_c:
            return func(*args, **(kwargs or {}))
        if (
            _MAY_COPY.fullmatch(verb)
            and _storage(result := func(*args, **(kwargs or {}))) in pending
        ):
            return result
        problem = "waits for a result" if _READS.fullmatch(verb) else "uses torch on a result"
        raise ValueError(
            f"{self._name} {problem}, in `{verb}`. A step's kernels run only after {self._name} "
            "has returned, so all that touches c or a kernel's tensor must be a kernel too"
        )


def _storage(tensor: torch.Tensor) -> int:
    """What a tensor and its views have in common, on the meta device too."""
    return int(tensor.untyped_storage()._cdata)


class _Storers(Observer):
    """Notes the clusters that store to global memory."""

    def __init__(self) -> None:
        self.clusters: set[int] = set()

    def probe(self, op: Op) -> Probe | None:
        opcode = op.site.opcode
        stores = opcode.startswith(("st.global", "red.global", "atom.global")) or (
            opcode.startswith(("cp.async.bulk", "cp.reduce")) and "bulk_group" in opcode
        )
        return (lambda warp, lanes: self.clusters.add(warp.cta.cluster.index)) if stores else None


class _Rings(Observer):
    """Notes the first CTA's warps that issue MMAs, and its barriers' phases that had bytes."""

    def __init__(self) -> None:
        self._mma_warps: set[int] = set()
        self._fills: dict[int, Counter[MBarrier]] = {}
        """By the bytes of a phase, which tell one ring from another."""

    def probe(self, op: Op) -> Probe | None:
        def note(warp: Warp, lanes: Lanes) -> None:
            if warp.cta.index == 0:
                self._mma_warps.add(warp.index)

        return note if op.name in ("mma", "wgmma.mma_async", "tcgen05.mma") else None

    def phase_ended(self, barrier: MBarrier, time: float) -> None:
        if barrier.cta.index == 0 and barrier.last_bytes:
            self._fills.setdefault(barrier.last_bytes, Counter())[barrier] += 1

    def over(self, k: int) -> dict[str, Any]:
        """One slot of the heaviest ring is always being read. All of the others' slots can fly."""
        by_weight = sorted(self._fills.items(), key=lambda ring: -ring[0] * ring[1].total())
        rings = [(len(fills), k / fills.total()) for _, fills in by_weight if fills.total() > 1]
        ahead = [max(1, slots - (i == 0)) * stage_k for i, (slots, stage_k) in enumerate(rings)]
        return {
            "stage_k": round_up(round(rings[0][1]), BLOCK) if rings else BLOCK,
            "k_in_flight": min(ahead, default=0),
            "bytes_a_k": sum(size * fills.total() for size, fills in by_weight) / k,
            "mma_warps": max(1, len(self._mma_warps)),
        }

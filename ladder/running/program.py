"""What a step and a tiling of the layer share: both plan a product, so one verifier serves them."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from common.emulator import Counters
from common.limits.structure import Structure
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import bindings, cache, diagnosis, targets
from common.runtime.gpu import Gpu, current_gpu, gpu_at
from common.runtime.launch import Launch, Plan
from common.runtime.operands import OUTPUT_COLUMNS, Problem, Tiling, blank, count_tiles
from common.runtime.targets import Target, UnsupportedGPUError
from common.sizes import Shape, round_up
from ladder.running import execution, verification
from ladder.running.execution import Options
from ladder.running.verification import Trial, Verification, checked_shape

# From emulated runs on two cores with race checks off: multiply-adds a second, and the length of
# K that takes as long as a tile's epilogue. Operands that pass through registers are far slower.
_TCGEN05_SPEED = (3e9, 2048)
_REGISTER_SPEED = (1e8, 128)
_DEFAULT_MINUTES = 15
_TILES_A_CLUSTER = 3


class TooLargeError(ValueError):
    """An emulated run would take too long."""


class Program(abc.ABC):
    """Kernels that compute an M×N×K product, with the host code that launches them."""

    name: str
    targets: tuple[Target, ...]
    """The GPUs that it builds for. The emulator runs the first one's PTX."""
    edited: bool = True
    """No test has verified this code, so it is rehearsed in the emulator before a GPU."""
    estimate_error: float = 0
    """The upper quartile of its estimates' error, if they are rougher than a step's."""

    @property
    @abc.abstractmethod
    def dtype(self) -> torch.dtype:
        """The type of C."""

    @property
    @abc.abstractmethod
    def tiling(self) -> Tiling:
        """The tile of C that one cluster computes."""

    @property
    @abc.abstractmethod
    def default_shape(self) -> Shape:
        """What `verify` checks if it is given no shape. It must reach all of the kernel's code."""

    @abc.abstractmethod
    def launches(self, problem: Problem) -> list[Launch]:
        """Those that compute the product on the first target."""

    @abc.abstractmethod
    def structure(self, problem: Problem) -> Structure:
        """What the estimate needs to know of those launches."""

    @abc.abstractmethod
    def trials(self, shape: Shape, seed: int, device: torch.device) -> Iterator[Trial]:
        """The inputs that `verify` runs, each with its check. The first has exact sums."""

    def problem(self, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, sm_count: int) -> Problem:
        """The product of these two, with its operands in the form that `launches` takes."""
        return Problem(a, b, c, sm_count)

    def variant(
        self, target: Target | str | None = None, dtype: torch.dtype | None = None
    ) -> Program:
        """The same program for one of its targets alone, or with another type of output."""
        return self

    def for_shape(self, shape: Shape, gpu: Gpu | str | None = None) -> Program:
        """The program that a call of this shape runs. Only a tuned step has more than one."""
        return self

    def settled(self, problem: Problem) -> Program:
        """With this product's split of K, so that one tile can be counted in its place."""
        return self

    def columns(self, n: int) -> int:
        """The length of C's rows as the kernels write them."""
        return round_up(n, OUTPUT_COLUMNS)

    def blank_problem(self, shape: Shape, sm_count: int, device: str = "meta") -> Problem:
        """A product of zeros. On the default device its tensors have shapes and no memory."""
        m, n, k = shape
        c = torch.empty((m, self.columns(n)), dtype=self.dtype, device=device)
        return self.problem(blank(m, k, device), blank(n, k, device), c, sm_count)

    def plan(self, problem: Problem) -> Plan:
        inputs = (problem.a,) if problem.a is problem.b else (problem.a, problem.b)
        launches = self.launches(problem) if all(problem.shape) else []
        macs = self._padded_macs(problem.shape) if problem.c.is_cpu else 0
        return Plan(self.name, self.targets[0], problem.c.device, launches, inputs, problem.c, macs)

    def runs_on(self, gpu: Gpu | str | None) -> bool:
        return _target_of(gpu) in self.targets

    def target_on(self, gpu: Gpu | str | None) -> Target:
        """The build that `gpu` runs, or an error that says what to do instead."""
        if (target := _target_of(gpu)) and target in self.targets:
            return target
        needs = " or ".join(f"{target.gpus} ({target.name})" for target in self.targets)
        found = f"this GPU is {gpu}" if gpu else diagnosis.why_no_gpu()
        raise UnsupportedGPUError(
            f"{self.name} needs this GPU: {needs}, and {found}. The emulator runs the same kernel "
            'on any CPU: pass tensors moved with .to("cpu"), or verify with on="emulator"'
        )

    def run(
        self, a: Any, b: NVFP4Tensor, c: torch.Tensor, options: Options, **arguments: torch.Tensor
    ) -> tuple[Plan, Counters | None]:
        """Fill `c`, laid out as `Problem` asks. It returns the plan, and any emulated counters."""
        gpu = gpu_at(c.device.index) if c.is_cuda else None
        program, sm_count = (
            self.for_shape((len(c), b.shape[0], b.shape[1]), gpu),
            (gpu or self.targets[0]).sm_count,
        )
        if gpu:
            program.rehearse(target := self.target_on(gpu))
            program = program.variant(target)
        plan = program.plan(Problem(a, b, c, options.sm_count or sm_count, arguments))
        if not plan.launches:
            c.zero_()  # An empty sum. TMA cannot describe an empty tensor.
        return plan, execution.run(plan, options)

    def rehearse(self, target: Target | str | None = None) -> None:
        """Raise if this is edited code that fails in the emulator. Every GPU launch asks."""
        if self.edited and verification.wants_rehearsal():
            self.variant(target)._rehearsed  # noqa: B018 (It runs once for each variant.)

    def check(self) -> None:
        """Verify edited code in the emulator, unless the build cache remembers that it passed."""
        if not self.edited:
            return
        plan = self.plan(self.blank_problem(self.default_shape, self.targets[0].sm_count))
        passed = cache.cache_folder() / f"passed-{execution.digest(plan)[:32]}"
        if not passed.exists():
            self.verify(on="emulator")
            with contextlib.suppress(OSError):
                passed.parent.mkdir(parents=True, exist_ok=True)
                passed.touch()

    def verify(
        self,
        m: int | None = None,
        n: int | None = None,
        k: int | None = None,
        *,
        on: str | None = None,
        **options: Any,
    ) -> Verification:
        """Check the result on each of the program's trials, and raise if it is wrong.

        `on` is "gpu" or "emulator". By default it is the GPU, if that can run the program.
        The default shape is ragged, and large enough to reach all of the code. The emulator is
        strict, unless `strict=False` lets what shipped kernels rely on pass with a warning.
        """
        shape, chosen = self._shape(m, n, k), Options.for_a_check(**options)
        if 0 in shape:
            raise ValueError(
                f"no kernel runs for the empty shape {'×'.join(map(str, shape))}, so there is "
                "nothing to verify. Use sizes above 0"
            )
        if on not in (None, "gpu", "emulator"):
            raise ValueError(f'on is {on!r}. Pass "gpu", "emulator", or None to choose for you')
        gpu = None if on == "emulator" else current_gpu()
        if on == "gpu" or self.runs_on(gpu):
            self.target_on(gpu)
            assert gpu
            device, where, sms = gpu.device, gpu.name, gpu.sm_count
        else:
            self.check_emulation_size(shape, chosen)
            target = self.targets[0]
            device, where, sms = torch.device("cpu"), f"an emulated {target.gpus}", target.sm_count

        # Several tiles a cluster, because most bugs in a persistent kernel lie between two tiles.
        clusters = max(1, math.prod(count_tiles(*shape[:2], self.tiling)) // _TILES_A_CLUSTER)
        sm_count = chosen.sm_count or min(sms, clusters * self.tiling.cluster)
        chosen = dataclasses.replace(chosen, sm_count=sm_count)
        findings = [self._try(each, chosen)[0] for each in self.trials(shape, chosen.seed, device)]
        return Verification(self.name, shape, where, sm_count, tuple(findings))

    def count(self, m: int, n: int, k: int, **options: Any) -> Counters:
        """The emulator's counters for one product of this shape, whose result is checked."""
        chosen = Options.for_a_check(**{"races": False, **options})
        if 0 in (shape := checked_shape((m, n, k))):
            return Counters()  # No kernel runs, so no operands are made, which might be vast.
        self.check_emulation_size(shape, chosen)
        _, counters = self._try(next(self.trials(shape, chosen.seed, torch.device("cpu"))), chosen)
        assert counters is not None
        return counters

    def check_emulation_size(self, shape: Shape, options: Options) -> None:
        """Refuse a product that the emulator would take too long over."""
        m, n, k = shape
        rate, epilogue_k = _TCGEN05_SPEED if self.targets[0].has_tmem else _REGISTER_SPEED
        minutes = self._padded_macs((m, n, k + epilogue_k)) / rate / 60
        minutes *= 1.5 if options.races else 1
        setting = os.environ.get("LADDER_EMULATOR_MINUTES", _DEFAULT_MINUTES)
        try:
            limit = float(setting)
        except ValueError:
            raise ValueError(
                f"LADDER_EMULATOR_MINUTES is {setting!r}. Set it to a number"
            ) from None
        if minutes > limit:
            faster = ", pass races=False" if options.races else ""
            raise TooLargeError(
                f"emulating {self.name} at {'×'.join(map(str, shape))} is too large: it would take "
                f"about {minutes:,.0f} minutes, and the limit is {limit:g}. Use a smaller shape"
                f"{faster}, run on a GPU, or raise LADDER_EMULATOR_MINUTES"
            )

    @bindings.cached_with("roles")
    def _rehearsed(self) -> None:
        with verification.rehearsal(self.name):
            self.check()

    def _try(self, trial: Trial, options: Options) -> tuple[str, Counters | None]:
        def fill(c: torch.Tensor, arguments: Mapping[str, torch.Tensor]) -> Counters | None:
            return self.run(trial.a, trial.b, c, options, **arguments)[1]

        columns = self.columns(trial.b.shape[0])
        return verification.attempt(self.name, trial, fill, columns, self.dtype)

    def _shape(self, *given: int | None) -> Shape:
        if None in given:
            pairs = zip(given, self.default_shape, strict=True)
            given = tuple(usual if side is None else side for side, usual in pairs)
        return checked_shape(given)

    def _padded_macs(self, shape: Shape) -> int:
        """The multiply-adds of whole tiles, which is what a thin shape costs too."""
        (m, n, k), tiling = shape, self.tiling
        tiles = math.prod(count_tiles(m, n, tiling))
        return tiles * tiling.tile_m * tiling.tile_n * round_up(k, 256)


def _target_of(gpu: Gpu | str | None) -> Target | None:
    if isinstance(gpu, str):
        return targets.named(gpu, targets.ARCHITECTURES)
    return gpu.architecture if gpu else None

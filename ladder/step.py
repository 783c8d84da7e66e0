"""A step: one kernel of a ladder, which can be built, run, verified, counted and changed."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from common import files
from common.display.source import Source, describe_roles, diff_roles
from common.emulator import Counters
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import cache, diagnosis, toolchain
from common.runtime.gpu import Gpu
from common.runtime.launch import Kernel
from common.runtime.targets import Target, UnsupportedGPUError
from common.runtime.toolchain import Build
from common.sizes import Shape
from ladder.limits import analysis
from ladder.roles import Roles as Roles
from ladder.roles import declared
from ladder.running import execution, fusion, rehearsal, verification

OUTPUTS = {torch.float16: "f16", torch.bfloat16: "bf16"}
"""The types of C, and their names in PTX."""
EDITED = " (edited)"
"""It ends the name of a changed step that was given no name of its own."""


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """`step(a, b)` is `a @ b.T` in FP16: on the GPU for CUDA tensors, else in the emulator."""

    title: str
    targets: tuple[Target, ...]
    """The GPUs that it builds for. The emulator runs the first one's PTX."""
    roles: Roles
    name: str = "custom"
    """The `STEP` of a folder that gives none is named after the folder."""
    parent: Step | None = None
    edited_ptx: Mapping[str, str] = field(default_factory=dict)
    edited: bool = True
    """No test has verified this code, so it is rehearsed in the emulator before a GPU."""
    reference: fusion.Reference | None = field(default=None, kw_only=True)
    """What the kernel computes, if that is not `a @ b.T`."""
    arguments: fusion.Arguments = field(default_factory=dict, kw_only=True)
    """Tensors that a call passes by name, besides A and B. The kernel may read or write them."""
    _trusted_code: tuple[Roles, Mapping[str, str]] | None = field(default=None, kw_only=True)
    """What `edited=False` was said of. A copy with other code does not inherit the trust."""
    _builds: dict[tuple[str, Target], Build] = field(default_factory=dict, init=False)
    _variants: dict[tuple[Target, torch.dtype], Step] = field(default_factory=dict, init=False)
    _rehearsed: set[Target] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        for name, make in self.arguments.items():
            if not callable(make):
                raise TypeError(
                    f"arguments[{name!r}] must make an example from the shape, such as "
                    "`lambda m, n, k: torch.randn(n)`. The tensor itself goes to the call"
                )
        code = (self.roles, self.edited_ptx)
        edited = self.edited or self._trusted_code not in (None, code)
        object.__setattr__(self, "edited", edited)
        object.__setattr__(self, "_trusted_code", None if edited else code)

    def trusted_like(self, other: Step) -> Self:
        """For a variant of `other` that the tests verify too, and that needs no more rehearsal."""
        return dataclasses.replace(self, edited=other.edited, _trusted_code=None)

    def but(
        self,
        *,
        title: str | None = None,
        name: str | None = None,
        targets: tuple[Target, ...] | None = None,
        reference: fusion.Reference | None = None,
        arguments: fusion.Arguments | None = None,
        **changes: Any,
    ) -> Step:
        """A new step with some roles replaced, and the rest taken from this one."""
        roles: Any = self.roles
        known = [role.name for role in dataclasses.fields(roles)]
        if unknown := [role for role in changes if role not in known]:
            raise TypeError(f"{self.name} has no role {unknown[0]!r}. Choose from {known}")
        return Step(
            title or self.title,
            targets or self.targets,
            dataclasses.replace(roles, **changes),
            name=name or self._edited_name(),
            parent=self,
            reference=reference or self.reference,
            arguments={**self.arguments, **(arguments or {})},
        )

    def with_ptx(self, ptx: str, kernel: str = "gemm") -> Step:
        """A new step that runs edited PTX in place of one kernel's."""
        self._kernel(kernel)
        edits = {**self.edited_ptx, kernel: ptx}
        return dataclasses.replace(self.but(targets=self.targets[:1]), edited_ptx=edits)

    def variant(self, target: Target | None = None, dtype: torch.dtype | None = None) -> Step:
        """The same step for one of its targets alone, or with another type of output."""
        key = (target := target or self.targets[0], dtype := dtype or self.dtype)
        if key == (self.targets[0], self.dtype):
            return self
        if key not in self._variants:
            self._variants[key] = self._adapted(target, dtype)
        return self._variants[key]

    def for_shape(self, shape: Shape, gpu: Gpu | None = None) -> Step:
        """The step that a call of this shape runs. Only a tuned step has more than one."""
        return self

    @property
    def dtype(self) -> torch.dtype:
        """The type of C."""
        return torch.bfloat16 if declared(self.roles).output == "bf16" else torch.float16

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        return fusion.with_parameters(self.roles.kernels(), self.arguments)

    def build(self, kernel: str = "gemm", target: Target | None = None) -> Build:
        """One kernel's PTX, cubin and SASS, from the cache if it is there."""
        key = (kernel, target := target or self.targets[0])
        if key not in self._builds:
            if kernel in self.edited_ptx:
                self._builds[key] = toolchain.assemble(self.edited_ptx[kernel], target)
            else:
                adapted = self.variant(target) if target in self.targets else self
                self._builds[key] = cache.build(adapted._kernel(kernel), target)
        return self._builds[key]

    def ptx_of(self, kernel: str) -> str:
        """Edited PTX is not assembled for this, so the emulator can run it with no tools."""
        return self.edited_ptx.get(kernel) or self.build(kernel).ptx

    @property
    def ptx(self) -> str:
        return self.ptx_of("gemm")

    @property
    def sass(self) -> str:
        return self.build().sass

    def source(self, *roles: str) -> Source:
        """The code of the named roles, or of them all."""
        return describe_roles(self.roles, roles)

    def diff(self, *roles: str) -> Source:
        """What this step changes in the one before. A ladder's first step changes everything."""
        return diff_roles(self.parent.roles if self.parent else None, self.roles, roles)

    def export(self, path: str | Path) -> Path:
        """Write one Python file that compiles, launches and checks this step, on its own."""
        from ladder.exporting.export import export

        files.write_text(Path(path), export(self, Path(path).name))
        return Path(path)

    def runs_on(self, gpu: Gpu | None) -> bool:
        return gpu is not None and gpu.target in self.targets

    def target_on(self, gpu: Gpu | None) -> Target:
        """The build that `gpu` runs, or an error that says what to do instead."""
        if gpu and gpu.target in self.targets:
            assert gpu.target
            return gpu.target
        needs = " or ".join(f"{target.gpus} ({target.name})" for target in self.targets)
        found = f"this GPU is {gpu}" if gpu else diagnosis.why_no_gpu()
        raise UnsupportedGPUError(
            f"{self.name} needs this GPU: {needs}, and {found}. The emulator runs the same kernel "
            'on any CPU: pass tensors moved with .to("cpu"), or verify with on="emulator"'
        )

    def rehearse(self, target: Target | None = None) -> None:
        """Raise if this is an edited step that fails in the emulator. Every GPU launch asks."""
        target = target or self.targets[0]
        if self.edited and target not in self._rehearsed:
            rehearsal.rehearse(self.variant(target, torch.float16))
            self._rehearsed.add(target)

    def __call__(
        self, a: NVFP4Tensor, b: NVFP4Tensor, *, out: torch.Tensor | None = None, **options: Any
    ) -> torch.Tensor:
        """`a @ b.T` in FP16, written to `out` if that is given. See `Options` for the rest."""
        given = {name: options.pop(name) for name in self.arguments if name in options}
        return execution.multiply(self, a, b, out, execution.Options(**options, arguments=given))

    def verify(
        self,
        m: int | None = None,
        n: int | None = None,
        k: int | None = None,
        *,
        on: str | None = None,
        reference: fusion.Reference | None = None,
        **options: Any,
    ) -> verification.Verification:
        """Check the result on exact and on Gaussian data, and raise if it is wrong.

        `on` is "gpu" or "emulator". By default it is the GPU, if that can run this step.
        The default shape is ragged, and large enough to reach all of the step's code.
        A step with a `reference` of its own, or one given here, is checked on exact data alone.
        """
        step = dataclasses.replace(self, reference=reference) if reference else self
        return verification.verify(step, self._shape(m, n, k), on, execution.Options(**options))

    def count(self, m: int, n: int, k: int, **options: Any) -> Counters:
        """The emulator's counters for one product of this shape."""
        return verification.count(self, (m, n, k), execution.Options(**{"races": False, **options}))

    def limits(self, m: int, n: int, k: int, gpu: str | None = None) -> analysis.Limits:
        """The least time that each of a GPU's resources allows, which one binds, and an estimate.

        `gpu` is a name such as "GB300". By default it is this machine's, if that runs the step.
        """
        return analysis.limits(self, (m, n, k), gpu)

    def _shape(self, *given: int | None) -> Shape:
        default = declared(self.roles).default_shape
        m, n, k = (
            side if side is not None else usual for side, usual in zip(given, default, strict=True)
        )
        return verification.checked_shape((m, n, k))

    def _adapted(self, target: Target, dtype: torch.dtype) -> Step:
        if target not in self.targets:
            names = ", ".join(known.name for known in self.targets)
            raise ValueError(f"{self.name} builds for {names}, and not for {target.name}")
        if dtype not in OUTPUTS:
            raise TypeError(f"C can be torch.float16 or torch.bfloat16, and not {dtype}")
        roles: Any = self.roles
        if dtype != self.dtype:
            if self.edited_ptx:
                raise ValueError(f"{self.name} runs edited PTX, which writes {self.dtype}")
            roles = dataclasses.replace(roles, output=OUTPUTS[dtype])
        roles = declared(roles).on(target)
        return dataclasses.replace(self, targets=(target,), roles=roles).trusted_like(self)

    def _kernel(self, name: str) -> Kernel:
        if name not in self.kernels:
            raise ValueError(
                f"{self.name} has no kernel {name!r}. Choose from {list(self.kernels)}"
            )
        return self.kernels[name]

    def _edited_name(self) -> str:
        return self.name.removesuffix(EDITED) + EDITED

    def _repr_markdown_(self) -> str:
        gpus = ", ".join(f"{target.gpus} (`{target.name}`)" for target in self.targets)
        return f"**{self.name}: {self.title}**, for {gpus}"

    def __repr__(self) -> str:
        return f"<{self.name}: {self.title}, for {', '.join(t.name for t in self.targets)}>"

"""A step: one kernel of a ladder, which can be built, run, verified, counted and changed."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from common.display.source import Source, describe_roles, diff_roles
from common.limits.structure import Structure
from common.nvfp4.cases import Case, exact_case, gaussian_case
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.runtime import bindings, cache
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.launch import Kernel, Launch, Plan
from common.runtime.operands import Problem, Tiling
from common.runtime.targets import Target, named
from common.runtime.toolchain import Build
from common.sizes import Shape
from ladder.limits import analysis
from ladder.roles import Roles
from ladder.running import fusion, outputs, pins
from ladder.running.execution import Options
from ladder.running.program import Program
from ladder.running.verification import Trial, Verification

OUTPUTS = {torch.float16: "f16", torch.bfloat16: "bf16"}
"""The types of C, and their names in PTX."""
EDITED = " (edited)"
"""It ends the name of a changed step that was given no name of its own."""


@dataclass(frozen=True, eq=False, repr=False)
class Step(Program):
    """`step(a, b)` is `a @ b.T` in FP16: on the GPU for CUDA tensors, else in the emulator."""

    title: str
    targets: tuple[Target, ...]
    roles: Roles
    name: str = "custom"
    parent: Step | None = None
    edited_ptx: Mapping[str, str] = field(default_factory=dict)
    edited: bool = True
    reference: fusion.Reference | None = field(default=None, kw_only=True)
    """What the kernel computes, if that is not `a @ b.T`."""
    arguments: fusion.Arguments = field(default_factory=dict, kw_only=True)
    """Tensors that a call passes by name, besides A and B. The kernel may read or write them."""
    _trusted_code: tuple[Roles, Mapping[str, str]] | None = field(default=None, kw_only=True)
    """What `edited=False` was said of. A copy with other code does not inherit the trust."""
    _variants: dict[tuple[Target, torch.dtype], Step] = field(default_factory=dict, init=False)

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

    def of_folder(self, module: str) -> Self:
        """The step under its folder's name. It is trusted if its figures are pinned there."""
        folder = module.rpartition(".")[2]
        unnamed = self.name == Step.name or re.search(
            rf"^step\d\d$|{re.escape(EDITED)}$", self.name
        )
        name, edited = folder if unnamed else self.name, folder not in pins.pinned_steps()
        if (name, edited) == (self.name, self.edited):
            return self
        return dataclasses.replace(self, name=name, edited=edited, _trusted_code=None)

    def trusted_like(self, other: Step) -> Self:
        """For a variant of `other` that the tests verify too, and that needs no more rehearsal."""
        return dataclasses.replace(self, edited=other.edited, _trusted_code=None)

    def but(
        self,
        *,
        title: str | None = None,
        name: str | None = None,
        targets: tuple[Target | str, ...] | None = None,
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
            tuple(map(named, targets or self.targets)),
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

    def variant(self, target: Target | str | None = None, dtype: torch.dtype | None = None) -> Step:
        key = (target := named(target or self.targets[0]), dtype := dtype or self.dtype)
        if key == (self.targets[0], self.dtype):
            return self
        if key not in self._variants:
            self._variants[key] = self._adapted(target, dtype)
        return self._variants[key]

    def for_shape(self, shape: Shape, gpu: Gpu | str | None = None) -> Step:
        return self

    def settled(self, problem: Problem) -> Step:
        roles = self.roles.settled(problem)
        return self if roles is self.roles else dataclasses.replace(self, roles=roles)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.roles.output == "bf16" else torch.float16

    @property
    def tiling(self) -> Tiling:
        geometry: Tiling = self.roles.geometry
        return geometry

    @property
    def default_shape(self) -> Shape:
        return self.roles.default_shape

    def columns(self, n: int) -> int:
        return self.roles.columns(n)

    @bindings.cached_with("roles")
    def kernels(self) -> dict[str, Kernel]:
        """The roles' kernels by name, with this step's extra arguments and edited PTX."""
        kernels = dict(self.roles.kernels)
        if self.arguments and kernels["gemm"].constants is self.roles:
            kernels["gemm"] = fusion.with_parameters(kernels["gemm"], self.arguments)
        for name, ptx in self.edited_ptx.items():
            kernels[name] = dataclasses.replace(kernels[name], ptx=ptx)
        return kernels

    def build(self, kernel: str = "gemm", target: Target | str | None = None) -> Build:
        """One kernel's PTX, cubin and SASS, from the cache if it is there."""
        target = named(target or self.targets[0])
        adapted = self.variant(target) if target in self.targets else self
        return cache.build(adapted._kernel(kernel), target)

    def ptx_of(self, kernel: str) -> str:
        return cache.ptx_of(self._kernel(kernel), self.targets[0])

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

    def export(self, path: str | Path, *, force: bool = False) -> Path:
        """Write this kernel and its launch as one file of CuTe DSL, which stands alone.

        Without `force`, it replaces only an export that nobody has changed.
        """
        from ladder.exporting.export import export

        return export(self, path, force)

    def problem(self, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, sm_count: int) -> Problem:
        extra = fusion.examples(self.arguments, product_shape(a, b), c.device)
        return Problem(a, b, c, sm_count, extra)

    def launches(self, problem: Problem) -> list[Launch]:
        launches = self.roles.plan(problem)
        if not self.arguments and not self.edited_ptx:
            return launches
        edits = {kernel: self.kernels[name] for name, kernel in self.roles.kernels.items()}
        for index, launch in enumerate(launches):
            kernel = edits.get(launch.kernel, launch.kernel)
            added = kernel.parameters.keys() - launch.kernel.parameters.keys()
            args = {**launch.args, **{name: problem.arguments[name] for name in added}}
            launches[index] = dataclasses.replace(launch, kernel=kernel, args=args)
        return launches

    def structure(self, problem: Problem) -> Structure:
        return self.roles.structure(problem)

    def trials(self, shape: Shape, seed: int, device: torch.device) -> Iterator[Trial]:
        """Exact data, and Gaussian data too unless the step has a reference of its own."""
        # No bound is known for what someone else's function makes of a sum's rounding errors.
        for make in (exact_case,) if self.reference else (exact_case, gaussian_case):
            case = make(*shape, seed, device)
            extra = fusion.examples(self.arguments, shape, device, seed)
            check = partial(self._check_product, case)
            if self.reference:
                expected = self.reference(case.a, case.b, **copy.deepcopy(extra))
                check = partial(_check_own_reference, expected, extra)
            yield Trial(case.a, case.b, check, extra)

    def __call__(
        self, a: NVFP4Tensor, b: NVFP4Tensor, *, out: torch.Tensor | None = None, **options: Any
    ) -> torch.Tensor:
        """`a @ b.T` in FP16, written to `out` if that is given. See `Options` for the rest."""
        return self.multiply(a, b, out, **options)[0]

    def multiply(
        self, a: NVFP4Tensor, b: NVFP4Tensor, out: torch.Tensor | None, **options: Any
    ) -> tuple[torch.Tensor, Plan]:
        """The product, and the plan that has made it."""
        given = {name: options.pop(name) for name in self.arguments if name in options}
        chosen, shape = Options(**options), product_shape(a, b)
        m, n, _ = shape
        if out is not None:
            outputs.check(out, (m, n), a.device, self.dtype)
        if a.device.type == "cpu":
            self.check_emulation_size(shape, chosen)
        elif a.device.type != "cuda":
            raise ValueError(
                f'a step cannot run on {a.device}. Move both operands to "cpu" or "cuda"'
            )
        fusion.check_given(self.arguments, given, shape, a.device)
        if out is not None:
            outputs.claim(out, a, b)

        columns = self.columns(n)
        if out is not None and columns == n and outputs.is_direct(out):
            c = out
        else:
            c = torch.empty((m, columns), dtype=self.dtype, device=a.device)
        plan, _ = self.run(a, b, c, chosen, **given)
        if out is None:
            return c if columns == n else c[:, :n].contiguous(), plan
        return out if c is out else out.copy_(c[:, :n]), plan

    def verify(
        self,
        m: int | None = None,
        n: int | None = None,
        k: int | None = None,
        *,
        on: str | None = None,
        reference: fusion.Reference | None = None,
        **options: Any,
    ) -> Verification:
        """Check the result on exact and on Gaussian data, as `Program.verify` describes.

        A step with a `reference` of its own, or one given here, is checked on exact data alone.
        """
        step = self.for_shape(self._shape(m, n, k), current_gpu())
        step = dataclasses.replace(step, reference=reference) if reference else step
        try:
            return Program.verify(step, *self._shape(m, n, k), on=on, **options)
        except Exception as error:
            if (m, n, k) == (None,) * 3 and (note := self.roles.default_shape_note):
                error.add_note(note)
            raise

    def limits(self, m: int, n: int, k: int, gpu: Gpu | str | None = None) -> analysis.Limits:
        """The least time that each of a GPU's resources allows, which one binds, and an estimate.

        `gpu` is a name such as "GB300". By default it is this machine's, if that runs the step.
        """
        return analysis.limits(self, (m, n, k), gpu)

    def _check_product(self, case: Case, c: torch.Tensor) -> str:
        used = case.check(c, self.dtype)
        closeness = (
            "bit-equal to the reference" if case.exact else f"within {used:.0%} of the error bound"
        )
        return f"{case.name} data: {closeness}"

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
        roles = roles.on(target)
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


def _check_own_reference(expected: Any, extra: fusion.Tensors, c: torch.Tensor) -> str:
    is_equal = fusion.check_results(expected, {"c": c, **extra})
    closeness = "bit-equal to" if is_equal else "within one rounding of"
    return f"exact data: {closeness} the step's own reference"

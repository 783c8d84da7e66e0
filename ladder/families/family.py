"""All that differs from one ladder to the next, outside its kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from common.bench import baselines
from common.bench.protocol import Arm
from common.runtime.gpu import Gpu
from common.runtime.targets import Target
from common.sizes import Shape
from ladder import catalog
from ladder.step import OUTPUTS, Step
from ladder.thin.roles import ThinRoles


def check_for_cublaslt(shape: Shape) -> None:
    baselines.check_cublaslt_shape(*shape[1:])


@dataclass(frozen=True, eq=False)
class Family:
    """A ladder, and the GPUs that run it. The defaults suit a GPU that has FP4 tensor cores."""

    name: str
    targets: tuple[Target, ...]

    best_step: Callable[[Shape, Gpu], Step]
    """What `gemm` runs for a shape."""
    candidates: Callable[[Target], Sequence[Step]]
    """Every step that `best_step` may return before anything is tuned."""

    baselines: Callable[[], list[Arm]] = baselines.blackwell_arms
    """What a user would run instead. Ratios are to the last arm of the kind "baseline"."""
    tensor_scale: float | None = 1.0
    """That of a benchmark's operands, or None to fit one to the data."""
    check_shape: Callable[[Shape], None] = check_for_cublaslt
    """Raises for a shape that the baselines cannot run."""
    thin_shapes: tuple[Shape, ...] = ()
    """A report adds these to its cubes, if the ladder has steps that are made for few rows."""

    usual_shape: Shape = (8192, 8192, 8192)
    suited_shapes: Mapping[str, Shape] = field(default_factory=dict)
    """For each step whose change shows best at another shape than the usual one."""

    def shape_for(self, step: Step) -> Shape:
        """An edited step takes that of the step it was made from."""
        shipped = [rung.name for rung in catalog.lineage(step) if not rung.edited]
        return self.suited_shapes.get(shipped[-1] if shipped else "", self.usual_shape)

    def steps(self) -> list[Step]:
        """In order, with any that the user has added."""
        return [step for step in catalog.steps() if step.targets[0] in self.targets]

    def top(self) -> Step:
        """The project's last step."""
        return [step for step in self.steps() if not step.edited][-1]

    def to_draw(self, steps: Sequence[Step]) -> Step:
        """The last of `steps` whose plot shows its ladder. A thin Blackwell step's does not."""
        large = [step for step in steps if not isinstance(step.roles, ThinRoles)]
        return (large or steps)[-1]

    def builds(self, target: Target) -> list[Step]:
        """All that `gemm` may run on `target`, in both types of output."""
        return [s.variant(target, dtype) for s in self.candidates(target) for dtype in OUTPUTS]

"""The same roles as step00's, with the launch that wider clusters need."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cached_property

from common.device import dsl
from common.limits.structure import Structure
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import Problem
from common.runtime.tensor_map import TensorMap
from common.sizes import Shape
from ladder.step00.geometry import LINE_BYTES, PAIR
from ladder.step00.roles import Roles
from ladder.step30.patches import Patches

_MAPS = ("a", "b", "a_scales", "b_scales")


@dataclass(frozen=True)
class Settings(dsl.Fixed):
    """A role whose fields reach the kernel as arguments, so that tuning them needs no build."""


@dataclass(frozen=True)
class ClusterRoles(Roles):
    schedule: Patches

    @property
    def default_shape(self) -> Shape:
        """Three patches of 2×2 tiles, which share both operands. K has a group and a tail."""
        return 300, 1300, self.geometry.group_k + 48

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        gemm = super().kernels["gemm"]
        slices = {f"{name}_slices": Parameter.TENSOR_MAP for name in _MAPS}
        settings = dict.fromkeys(self._settings(), Parameter.INT32)
        return {"gemm": replace(gemm, parameters={**slices, **gemm.parameters, **settings})}

    def plan(self, problem: Problem) -> list[Launch]:
        (launch,) = super().plan(problem)
        args, patch = dict(launch.args), self.schedule.for_problem(problem, self.geometry)
        for name, sharers in zip(_MAPS, (patch.columns, patch.rows) * 2, strict=True):
            if name.endswith("scales"):
                args[name] = _in_lines(args[name])
            *outer, lines, width = args[name].box
            args[f"{name}_slices"] = replace(args[name], box=(*outer, lines // sharers, width))
        preferred = patch.team if patch.team > PAIR else None
        return [replace(launch, args=args | self._settings(), preferred_cluster=preferred)]

    def structure(self, problem: Problem) -> Structure:
        patch = self.schedule.for_problem(problem, self.geometry)
        return replace(super().structure(problem), sharing=(patch.rows, patch.columns))

    def _settings(self) -> dict[str, int]:
        roles = (role for role in vars(self).values() if isinstance(role, Settings))
        return {name: value for role in roles for name, value in asdict(role).items()}


def _in_lines(scales: TensorMap) -> TensorMap:
    """Three atoms do not divide among two or four pairs, and their twelve lines do."""
    blocks, atoms, lines, _ = scales.box
    tensor = scales.tensor.flatten(1, 2)
    return replace(scales, tensor=tensor, box=(blocks, atoms * lines, LINE_BYTES))

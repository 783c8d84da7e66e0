"""The parts of the layer's kernel, and the kernel that they make."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from common.device import dsl, wgmma
from common.device.shared import Barriers, Buffer, SharedPlan
from common.runtime.launch import Kernel, Parameter
from common.schedule import Schedule
from ladder.layer import main_loop
from ladder.layer.decoders import Bf16, Fp16
from ladder.layer.epilogue import Staged
from ladder.layer.geometry import Geometry
from ladder.layer.kernel import linear
from ladder.layer.reduction import Reduced
from ladder.step21.schedule import Bands


@dataclass(frozen=True)
class Roles(dsl.Fixed):
    geometry: Geometry
    epilogue: Staged | Reduced
    decoder: Fp16 = field(default_factory=Bf16)
    output: str = "bf16"
    """The type of y and of the bias, by its name in PTX."""
    schedule: Schedule = field(default_factory=lambda: Bands(height=16))
    multiply: Callable[..., Any] = main_loop.multiply

    @property
    def line_k(self) -> int:
        return wgmma.ROW_BYTES // self.decoder.value_bytes

    @property
    def lines(self) -> int:
        """Of x, in a stage."""
        return self.geometry.stage_k // self.line_k

    @property
    def stage_bytes(self) -> int:
        return self.lines * self.geometry.line_bytes + self.geometry.weight_bytes

    @property
    def shared(self) -> SharedPlan:
        geometry, stages = self.geometry, self.geometry.stages
        return SharedPlan(
            rings={"operands": Barriers(stages, free_arrivals=geometry.consumer_warps)},
            buffers={
                "x": Buffer(self.lines * geometry.line_bytes, stages),
                "weights": Buffer(geometry.weight_bytes, stages),
                **self.epilogue.buffers(geometry, stages * self.stage_bytes),
            },
        )


@functools.cache
def kernel_of(roles: Roles) -> Kernel:
    geometry = roles.geometry
    if roles.lines * main_loop.LINE_MMAS % (2 * geometry.batch):
        # A batch is decoded while the last one's registers are in use, so two sets take turns.
        raise ValueError(f"a stage must hold an even number of batches of {geometry.batch} MMAs")
    parameters = {
        **dict.fromkeys(("x", "weights"), Parameter.TENSOR_MAP),
        "y": roles.epilogue.y,
        **dict.fromkeys(("tensor_scale", "bias", *roles.decoder.pointers), Parameter.POINTER),
        **dict.fromkeys(("m", "n", "k", "y_columns", "bias_count", "prefetch_k"), Parameter.INT32),
        **roles.schedule.parameters(),
    }
    return Kernel("linear", linear, roles, parameters, geometry.threads, roles.shared.bytes)

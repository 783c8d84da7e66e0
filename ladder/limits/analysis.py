"""`step.limits`: a speed-of-light analysis of a step or of the layer's tiling, with no GPU."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from common.limits import rates, result
from common.limits.rates import Rates
from common.runtime import bindings
from common.runtime.gpu import Gpu, current_gpu
from common.sizes import Shape
from ladder.running.program import Program
from ladder.running.verification import checked_shape

if TYPE_CHECKING:
    from common.display.style import Picture


class Limits(result.Limits):
    """A notebook shows it as a picture, and a terminal as a table."""

    def picture(self) -> Picture:
        from common.display import bounds

        return bounds.before_and_after(None, self)

    def _repr_png_(self) -> bytes:
        return self.picture()._repr_png_()


def limits(step: Program, shape: Shape, gpu: Gpu | str | None = None) -> Limits:
    shape = checked_shape(shape)
    if 0 in shape:
        raise ValueError(
            "an empty product launches nothing, so nothing limits it. Use sizes above 0"
        )
    return _analysed(step, shape, choose_gpu(gpu, step), bindings.of(step))


def choose_gpu(name: Gpu | str | None, *steps: Program) -> Rates:
    """By default this machine's, if it runs the steps and has rates. Else their first target's."""
    targets = [t for t in steps[0].targets if all(t in step.targets for step in steps)]
    if not targets:
        needs = " and ".join(f"{step.name} needs {step.targets[0].gpus}" for step in steps)
        raise ValueError(f"no GPU runs both: {needs}. Compare steps of one ladder")
    device = current_gpu() if name is None else None
    if (
        device
        and device.target in targets
        and (own := rates.of_device(device.name, device.sm_count))
    ):
        return own
    return rates.choose(name, targets, " and ".join(dict.fromkeys(step.name for step in steps)))


@functools.lru_cache(maxsize=256)
def _analysed(step: Program, shape: Shape, gpu: Rates, version: bindings.Bindings) -> Limits:
    """`version` is only a key, which changes when the reader redefines what the step uses."""
    from ladder.limits import work  # It is slow to import, and `import ladder` should not be.

    settled = step.for_shape(shape).variant(gpu.target)
    found = work.of(settled, shape, gpu), work.unseen(settled, shape, gpu)
    return Limits(step.name, shape, gpu, *found, step.estimate_error)

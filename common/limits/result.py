"""What limits one kernel at one shape on one GPU, in figures and in words."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass
from functools import cached_property

from common.bench.l2_model import NVFP4_BYTES
from common.limits import model
from common.limits.model import Work
from common.limits.rates import WORDS, Rates
from common.runtime.targets import SM90
from common.sizes import Shape

_FULL_WAVES = 0.9

_REMEDIES = {
    model.TENSOR: "Only fewer or faster MMAs would loosen that, so this is the limit to reach.",
    model.ISSUE: "Fewer instructions or stalls in the main loop would loosen that.",
    model.IN_FLIGHT: "More slots in the ring, or more of K in each, would loosen that.",
    model.SHARED: "Wider MMAs, a larger share for each warp or fewer bank conflicts would help.",
    model.L2: "A larger tile or a multicast would read fewer bytes for each MMA.",
    model.DRAM: "An order of tiles that finds more in the L2 would loosen that.",
    model.OVERHEAD: "Overlapping the epilogue, the pass or the launch with MMAs would loosen that.",
    model.CRITICAL_PATH: "Look for a long loop, a sleep, or a wait that empties the pipeline.",
}
_WHY_MISSING = {
    model.ISSUE: "the SASS has no loop that waits at an mbarrier and issues MMAs",
    model.IN_FLIGHT: "no ring of mbarriers was found",
}


def shape_label(shape: Shape) -> str:
    return f"{shape[0]}³" if len(set(shape)) == 1 else "×".join(map(str, shape))


def least_bytes(shape: Shape) -> float:
    """Both operands, packed, and C."""
    m, n, k = shape
    return (m + n) * k * NVFP4_BYTES + 2 * m * n


def duration(microseconds: float) -> str:
    """Three figures, or whole µs."""
    return f"{microseconds:,.{max(0, 2 - int(math.log10(max(1, microseconds))))}f} µs"


@dataclass(frozen=True, repr=False)
class Limits:
    """Everything here is estimated, from counts of the kernel and rates of the GPU."""

    step: str
    shape: Shape
    rates: Rates
    work: Work
    unseen: frozenset[tuple[str, str]] = frozenset()
    """What the kernel does that the model cannot put a time to: each kind, with its detail."""
    own_error: float = 0
    """The upper quartile of the error on this kind of kernel, if it is rougher than on a step."""

    @property
    def gpu(self) -> str:
        return self.rates.name

    @cached_property
    def bounds(self) -> dict[str, float]:
        """The least time, in µs, that each resource allows."""
        return model.bounds(self.work, self.rates)

    @property
    def binding(self) -> str:
        """The resource whose bound is the tightest."""
        return max(self.bounds, key=self.bounds.__getitem__)

    @cached_property
    def microseconds(self) -> float:
        """The estimate. It is above every bound, since no resource wholly hides the others."""
        return model.estimate(self.work, self.rates)

    @property
    def margin(self) -> float:
        """An estimated gain on this GPU says little if it is smaller than this."""
        return max(self.own_error, model.CLOSE if self.rates.target is SM90 else model.B200_CLOSE)

    @property
    def teraflops(self) -> float:
        return 2 * math.prod(self.shape) / self.microseconds / 1e6

    @property
    def missing(self) -> dict[str, str]:
        """Each bound that could not be worked out, and why."""
        return {name: why for name, why in _WHY_MISSING.items() if name not in self.bounds}

    @property
    def advice(self) -> str:
        """What binds, and what would loosen it."""
        work, remedy = self.work, _REMEDIES[self.binding]
        if self.binding == model.DRAM and work.dram_bytes < 1.25 * least_bytes(self.shape):
            remedy = "It reads each byte about once, so only smaller operands would loosen that."
        elif self.binding == model.TENSOR and work.wave_fill < min(_FULL_WAVES, work.useful_share):
            remedy = (
                f"Its waves are {work.wave_fill:.0%} full, so tiles that share the work out more "
                "evenly would loosen that."
            )
        elif self.binding == model.TENSOR and work.useful_share < _FULL_WAVES:
            remedy = (
                f"Only {work.useful_share:.0%} of its MMAs' work lies inside the product, so a "
                "smaller tile would loosen that."
            )
        return f"{self.step} is bound by {_spoken(self.binding)}. {remedy}"

    @property
    def where(self) -> str:
        return f"{shape_label(self.shape)} on the {self.gpu}"

    @property
    def caveats(self) -> list[str]:
        found = [f"The bound on {name} is missing: {why}." for name, why in self.missing.items()]
        if self.own_error:
            found.append(
                "For this kind of kernel the estimate is rough: one in four is off by about "
                f"{self.own_error:.0%} or more, and a measured time may beat a bound."
            )
        return found

    def __repr__(self) -> str:
        rows = [
            f"  {name:<16}{duration(time):>12}" + "  ← binds" * (name == self.binding)
            for name, time in self.bounds.items()
        ]
        total = (
            f"  {'estimate':<16}{duration(self.microseconds):>12}  {self.teraflops:,.0f} TFLOP/s"
        )
        notes = [self.advice, *self.caveats, provenance(self.rates)]
        heading = f"{self.step} at {self.where}: the least time that each resource allows"
        return "\n".join([heading, *rows, total, *(textwrap.fill(note, 100) for note in notes)])


def provenance(gpu: Rates) -> str:
    """How far to trust an estimate for this GPU."""
    judged = f"Estimated by our model, whose median error is {model.ERROR:.0%} on an H100"
    if gpu.name == "H100":
        return f"{judged}."
    if gpu.target is not SM90:
        judged += f" and {model.B200_ERROR:.0%} on published B200 timings"
    fitted = ", ".join(WORDS[rate] for rate in gpu.fitted)
    fit = f" Fitted to published figures: {fitted}." if fitted else ""
    return f"{judged}. We have never timed a kernel on the {gpu.name}.{fit}"


def _spoken(resource: str) -> str:
    spoken = {model.ISSUE: "instruction issue", model.OVERHEAD: "work that nothing overlaps"}
    article = (
        "the " if resource in (model.TENSOR, model.IN_FLIGHT, model.L2, model.CRITICAL_PATH) else ""
    )
    return spoken.get(resource, article + resource)

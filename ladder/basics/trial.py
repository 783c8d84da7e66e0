"""One run of a reader's launcher on a checker's data, and what to say if it goes wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch

from common.emulator.faults import Site
from common.inspection.causes import likely_causes
from common.inspection.run import Run
from common.inspection.watchers import LastStore
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import current_gpu
from ladder.basics.rules import Rules
from ladder.exercise import NotYetError
from ladder.inspection import inspect
from ladder.running.execution import watch
from ladder.standalone.kernel import StandaloneKernel

Launcher = Callable[..., Any]
_UNWRITTEN = -12345
MOVED_TMEM = 1
"""A seed with which the emulator gives a CTA the last columns of TMEM, and not the first."""


class Failure(NamedTuple):
    """A run that met a fault or gave a wrong result."""

    run: Run
    out: torch.Tensor
    watch: Callable[[Any], Any]
    """Repeats the run under an observer, and returns that."""


@dataclass(frozen=True)
class Trial:
    """`launch(*inputs, out, *numbers)` must leave `expected` in `out`."""

    about: str
    """The data, in words that follow "With"."""
    inputs: tuple[torch.Tensor | NVFP4Tensor, ...]
    expected: torch.Tensor
    numbers: tuple[float, ...] = ()
    needs: Mapping[str, str] = field(default_factory=dict)
    """The opcodes that the puzzle is about, and the wrapper that emits each."""
    mistakes: Callable[[Failure], Iterable[str]] = lambda failure: ()
    """It yields hints, the most telling first. Each names a cause that it has found in the run."""
    rules: Callable[[Run], Iterable[str]] = lambda run: ()
    """As `mistakes`, but its first hint is given even if the emulator has its own."""

    def emulate(self, launch: Launcher, seed: int = 0) -> Run:
        if isinstance(launch, StandaloneKernel) or not callable(launch):
            raise NotYetError(
                "Pass the checker `launch` itself: the function that calls the kernel."
            )
        out = self._blank("cpu")
        run = inspect(call := partial(launch, *self.inputs, out, *self.numbers), seed=seed)
        failure = Failure(run, out.clone(), again := partial(watch, call=call, seed=seed))
        for opcode, wrapper in self.needs.items():
            if not sites(run, opcode):
                raise NotYetError(
                    f"The kernel does not call `{wrapper}` yet: no `{opcode}` is in its PTX."
                )
        if run.fault:
            problem, hints = f"the emulator stopped the kernel.\n{run.fault}", []
        elif problem := self._difference(out):
            first = out[*(out != self.expected).nonzero()[0].tolist()]
            if first != self._blank("cpu").flatten()[0]:
                problem += f"\n{again(LastStore(first.data_ptr()))}"
            hints = [*run.counters.hints, *likely_causes(run.cta.cluster.ctas)]
        else:
            if sites(run, "mbarrier.init") and (broken := again(Rules()).broken):
                raise NotYetError(f"The result is right, but {broken[0]}")
            return run
        hints += islice(self.rules(run), 1)
        if not hints and not (run.fault and run.fault.hints):
            hints = [*islice(self.mistakes(failure), 1)]
        start = run.cta.state.get("first column")
        about = self.about + f" and TMEM allocated from column {start}" * bool(start)
        raise NotYetError("\n".join([f"With {about}, {problem}", *hints]))

    def where_right(self, launch: Launcher, needs_tmem: bool = False) -> str:
        """Run on this machine's GPU too, if it can. Call it once the emulator is content."""
        gpu = current_gpu()
        if not gpu or not gpu.target or (needs_tmem and not gpu.target.has_tmem):
            return "It is right in the emulator"
        out = self._blank(gpu.device)
        launch(*(each.to(gpu.device) for each in self.inputs), out, *self.numbers)
        if problem := self._difference(out.cpu()):
            raise NotYetError(f"It is right in the emulator, but on {gpu.name}, {problem}")
        return f"It is right in the emulator and on {gpu.name}"

    def _blank(self, device: torch.device | str) -> torch.Tensor:
        return torch.full_like(self.expected, _UNWRITTEN, device=device)

    def _difference(self, out: torch.Tensor) -> str:
        if not (wrong := out != self.expected).any():
            return ""
        unwritten, first = wrong & (out == self._blank("cpu")), wrong.nonzero()[0].tolist()
        if unwritten.all():
            return "the kernel wrote nothing to its output."
        got = "was never written" if unwritten[*first] else f"is {out[*first].item()}"
        never = f", and {unwritten.sum()} of those were never written" if unwritten.any() else ""
        return (
            f"{wrong.sum()} of {out.numel()} outputs are wrong{never}. The first is at {first}: it "
            f"{got}, and should be {self.expected[*first].item()}."
        )


def sites(run: Run, opcode: str | tuple[str, ...]) -> list[Site]:
    """The kernel's instructions whose opcode starts so."""
    program = run.cta.cluster.machine.program
    return [site for site in program.sites if site.opcode.startswith(opcode)]


def is_about_data(run: Run) -> bool:
    """Whether a wrong box or operand could explain the failure. None makes a fault of ordering."""
    kinds = ("uninitialised read", "out of bounds", "misaligned access", "wrong transaction count")
    return not run.fault or run.fault.kind in (*kinds, "illegal descriptor")


def races(run: Run, one: str | tuple[str, ...], other: str | tuple[str, ...]) -> bool:
    """Whether the run ended in a race between instructions whose opcodes start so."""
    opcodes = [site.opcode for site in run.fault.sites] if run.fault else []
    both = all(any(opcode.startswith(side) for opcode in opcodes) for side in (one, other))
    return both and run.fault is not None and run.fault.kind.startswith("race")


def reads_unwaited(run: Run, opcode: str | tuple[str, ...]) -> bool:
    """Whether the run ended in such a read, too soon, by a warp that had passed no wait at all."""
    if not run.fault or run.fault.kind not in ("race", "uninitialised read"):
        return False
    reads = (party.doing for party in run.fault.parties if party.site.opcode.startswith(opcode))
    warps = {int(warp) for doing in reads for warp in re.findall(r"CTA 0 warp (\d+)", doing)}
    return bool(warps - {warp for warp, _, _ in run.record.passed})


def lacks(run: Run, opcode: str | tuple[str, ...], after: str, before: str) -> bool:
    """Whether the PTX has no `opcode` between the last `after` and the first `before` past it."""
    if not (earlier := sites(run, after)):
        return False
    later = next((site for site in sites(run, before) if site.index > earlier[-1].index), None)
    return later is not None and not any(
        earlier[-1].index < site.index < later.index for site in sites(run, opcode)
    )

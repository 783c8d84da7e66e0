"""One run of a reader's launcher on a checker's data, and what to say if it goes wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch

from common.emulator.faults import Site
from common.inspection.causes import likely_causes
from common.inspection.run import Run
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import current_gpu
from ladder.exercise import NotYetError, line_of
from ladder.inspection import inspect
from ladder.standalone.kernel import StandaloneKernel

Launcher = Callable[..., Any]
_UNWRITTEN = -12345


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
    mistakes: Callable[[Run], Iterable[str]] = lambda run: ()
    """Asked only after a failure. It yields hints, the most telling first."""
    rules: Callable[[Run], Iterable[str]] = lambda run: ()
    """As `mistakes`, but its first hint is given even if the emulator has its own."""

    def emulate(self, launch: Launcher) -> Run:
        if isinstance(launch, StandaloneKernel) or not callable(launch):
            raise NotYetError(
                "Pass the checker `launch` itself: the function that calls the kernel."
            )
        out = self._blank("cpu")
        run = inspect(launch, *self.inputs, out, *self.numbers)
        for opcode, wrapper in self.needs.items():
            if not sites(run, opcode):
                raise NotYetError(
                    f"The kernel does not call `{wrapper}` yet: no `{opcode}` is in its PTX."
                )
        if run.fault:
            problem, hints = f"the emulator stopped the kernel.\n{run.fault}", []
        elif problem := self._difference(out):
            hints = [*run.counters.hints, *likely_causes(run.cta.cluster.ctas)]
        else:
            for site, parity in run.record.bad_parities.items():
                raise NotYetError(
                    f"The result is right, but a wait is given parity {parity}, and PTX allows "
                    f"only 0 and 1. Take `% 2` of a number that is not negative.{line_of(site)}"
                )
            return run
        hints += islice(self.rules(run), 1)
        if not hints and not (run.fault and run.fault.hints):
            hints = [*islice(self.mistakes(run), 1)]
        raise NotYetError("\n".join([f"With {self.about}, {problem}", *hints]))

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
        wrong = out != self.expected
        unwritten = wrong & (out == self._blank("cpu"))
        if unwritten.all():
            return "the kernel wrote nothing to its output."
        if unwritten.any():
            first = unwritten.nonzero()[0].tolist()
            return (
                f"{unwritten.sum()} of {out.numel()} outputs were never written, from {first} on."
            )
        if not wrong.any():
            return ""
        first = wrong.nonzero()[0].tolist()
        return (
            f"{wrong.sum()} of {out.numel()} outputs are wrong. The first is at {first}: it is "
            f"{out[*first]:g}, and should be {self.expected[*first]:g}."
        )


def sites(run: Run, opcode: str) -> list[Site]:
    """The kernel's instructions whose opcode starts so."""
    program = run.cta.cluster.machine.program
    return [site for site in program.sites if site.opcode.startswith(opcode)]

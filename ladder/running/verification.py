"""The verifier, which runs a trial into poisoned memory, and the check before a GPU."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from common.emulator import Counters, KernelFault, PtxError
from common.inspection.watchers import LastStore
from common.nvfp4.cases import VerificationError
from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import check_k
from common.sizes import Shape
from ladder.running.execution import watch

_GUARD_VALUES = 4096
_POISON = 0x7FAD  # A NaN in FP16 and in BF16, which no arithmetic produces.


@dataclass(frozen=True)
class Trial:
    """The inputs of one run, and a check of its C, which raises or says how close C is."""

    a: NVFP4Tensor | torch.Tensor
    b: NVFP4Tensor
    check: Callable[[torch.Tensor], str]
    arguments: Mapping[str, torch.Tensor] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Verification:
    """A kernel has passed. One that fails raises instead."""

    step: str
    shape: Shape
    where: str
    sm_count: int
    findings: tuple[str, ...]
    """What each trial's check said."""

    def __repr__(self) -> str:
        how = f"using {self.sm_count} SMs" if self.sm_count > 1 else "with the grid for one SM"
        shape = "×".join(map(str, self.shape))
        heading = f"{self.step} is right at {shape} on {self.where}, {how}:"
        return "\n  ".join([heading, *self.findings])


def attempt(
    name: str,
    trial: Trial,
    fill: Callable[[torch.Tensor, Mapping[str, torch.Tensor]], Counters | None],
    columns: int,
    dtype: torch.dtype,
) -> tuple[str, Counters | None]:
    """Have `fill` write a C that lies between guards, so that missing and stray writes show."""
    m, n = trial.a.shape[0], trial.b.shape[0]
    size = m * columns + 2 * _GUARD_VALUES
    memory = torch.full((size,), _POISON, dtype=torch.int16, device=trial.b.device)
    c = memory[_GUARD_VALUES:-_GUARD_VALUES].view(dtype).view(m, columns)

    counters = fill(c, trial.arguments)
    for side, guard in (("before", memory[:_GUARD_VALUES]), ("after", memory[-_GUARD_VALUES:])):
        if (guard != _POISON).any():
            raise VerificationError(f"{name} wrote to the memory {side} C")
    try:
        return trial.check(c[:, :n]), counters
    except VerificationError as error:
        lines = [str(error)]
        if counters and error.address:
            lines.append(str(watch(LastStore(error.address), lambda: fill(c, trial.arguments))))
        error.args = ("\n".join([*lines, *(counters.hints if counters else ())]),)
        raise


def checked_shape(shape: Sequence[Any]) -> Shape:
    try:
        m, n, k = map(operator.index, shape)
    except (TypeError, ValueError):
        raise TypeError(f"M, N and K must be integers, three in all, and not {shape}") from None
    if min(m, n, k) < 0:
        raise ValueError(f"M, N and K must not be negative, but are {shape}")
    check_k(k)
    return m, n, k


def wants_rehearsal() -> bool:
    return os.environ.get("LADDER_REHEARSE") != "0"


@contextlib.contextmanager
def rehearsal(name: str) -> Iterator[None]:
    """The check before a GPU, where a deadlock would hang. It goes round an emulated run.

    A fault keeps `name` off the GPU, and PTX that the emulator does not know only warns.
    """
    try:
        yield
    except PtxError as error:
        warnings.warn(f"the emulator cannot check {name} first: {error}", stacklevel=4)
    except (KernelFault, VerificationError) as error:
        error.add_note(
            f"{name} failed in the emulator, so it was kept off the GPU. "
            "To run it there regardless, set LADDER_REHEARSE=0"
        )
        raise

"""A rival that fails, is wrong or does not fit is dropped, and the steps keep their times."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from common.bench import memory
from common.bench.protocol import Arm, Protocol
from common.bench.records import Dropped, Record
from common.runtime.gpu import Gpu
from common.sizes import Shape


@dataclass(frozen=True)
class Watch:
    """How a report deals with a rival that takes its whole process down."""

    trying: Callable[[str], object] = lambda name: None
    """Gets a rival's name before it first runs at a shape, and "" once it has been survived."""
    barred: Mapping[str, str] | None = None
    """The rivals not to try, each with the reason."""


@dataclass(frozen=True)
class Lineup:
    """The arms at one shape. `record` gets the cause for each one that is dropped."""

    record: Record
    shape: Shape
    watch: Watch

    def admit(self, arms: Sequence[Arm], protocol: Protocol, gpu: Gpu) -> list[Arm]:
        """The steps, which must fit, and the rivals that then do. The main rival comes first."""
        kept = [arm for arm in arms if arm.kind == "step"]
        memory.check_fits(kept, self.shape, protocol, gpu)
        rivals = [arm for arm in reversed(arms) if arm.kind != "step"]
        for arm in sorted(rivals, key=lambda arm: arm.kind != "baseline"):
            if cause := (self.watch.barred or {}).get(arm.name):
                self._drop(arm, cause)
                continue
            try:
                memory.check_fits([*kept, arm], self.shape, protocol, gpu)
            except memory.DoesNotFitError as error:
                self._drop(arm, f"with the arms before it, {error}")
            else:
                kept.append(arm)
        return [arm for arm in arms if arm in kept]

    @contextlib.contextmanager
    def guard(self, arm: Arm) -> Iterator[None]:
        if arm.kind == "step":
            yield
            return
        self.watch.trying(arm.name)
        try:
            yield
        except Exception as error:  # It is someone else's code, which may raise anything.
            self._drop(arm, f"{type(error).__name__}: {error}")
            torch.cuda.synchronize()  # This raises if the fault has left CUDA unusable.
        self.watch.trying("")

    def _drop(self, arm: Arm, cause: str) -> None:
        line = "".join(char if char.isprintable() else " " for char in cause)
        self.record.drop(dropped := Dropped(arm.name, self.shape, line[:500].strip()))
        warnings.warn(str(dropped), stacklevel=2)

"""A kernel and a launch of it, described once for both the GPU and the emulator."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from common.runtime.tensor_map import TensorMap

Argument = TensorMap | torch.Tensor | np.generic


class Parameter(enum.Enum):
    """What the host passes, and what the kernel sees."""

    TENSOR_MAP = "a TensorMap, seen as the Int64 address of its 128 bytes"
    POINTER = "a contiguous tensor, seen as its Int64 address"
    INT32 = "an int, seen as an Int32"
    INT64 = "an int, seen as an Int64"


_SCALARS: dict[Parameter, type[np.generic]] = {Parameter.INT32: np.int32, Parameter.INT64: np.int64}


@dataclass(frozen=True, eq=False)
class Kernel:
    """All that is fixed when a kernel is compiled. Its code is `body(constants, args)`."""

    name: str
    body: Callable[[Any, Any], None]
    constants: Any
    parameters: Mapping[str, Parameter]
    threads: int
    shared_bytes: int = 0
    cluster: int = 1
    exact_threads: bool = True
    """Promise ptxas exactly `threads` (.reqntid), rather than at most that many (.maxntid)."""

    def bind(self, launch: Launch) -> dict[str, Any]:
        """The keyword arguments with which both the GPU and the emulator run `launch`."""
        args = launch.args
        if args.keys() != self.parameters.keys():
            raise ValueError(
                f"kernel {self.name} takes {list(self.parameters)}, but got {list(args)}"
            )
        ordered: list[Argument] = [
            _SCALARS[kind](args[name]) if kind in _SCALARS else args[name]
            for name, kind in self.parameters.items()
        ]
        preferred = launch.preferred_cluster
        return {
            "grid": launch.ctas,
            "block": self.threads,
            "args": ordered,
            "cluster": launch.cluster or self.cluster,
            "shared_bytes": self.shared_bytes,
            **({"preferred_cluster": preferred} if preferred else {}),
        }


@dataclass(frozen=True, eq=False)
class Launch:
    """One run of the kernel of that name, on `ctas` CTAs."""

    kernel: str
    ctas: int
    args: Mapping[str, Any]
    dependent: bool = False
    """May start while the launch before it still runs, so must use griddepcontrol.wait."""
    cluster: int | None = None
    """For a kernel that works with any size of cluster."""
    scratch: tuple[torch.Tensor, ...] = ()
    """The arguments that the plan has allocated, and that this launch is the first to write."""
    preferred_cluster: int | None = None
    """A Blackwell joins this many consecutive CTAs into one cluster wherever it has the room.

    Elsewhere they form ordinary clusters, so the kernel must ask which size it got.
    """

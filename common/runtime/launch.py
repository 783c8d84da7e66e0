"""A kernel, a launch of it and a plan of launches, described once for the GPU and the emulator."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch

from common.device.dsl import HOST_ONLY
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.targets import Target
from common.runtime.tensor_map import TensorMap

Argument = TensorMap | torch.Tensor | np.generic
Dimensions: TypeAlias = int | tuple[int, ...]
"""A count along x, or the counts along x, y and z."""


def volume(dimensions: Dimensions) -> int:
    return math.prod(dimensions) if isinstance(dimensions, tuple) else dimensions


class Parameter(enum.Enum):
    """What the host passes, and what the kernel sees."""

    TENSOR_MAP = "a TensorMap, seen as the Int64 address of its 128 bytes"
    POINTER = "a contiguous tensor, seen as its Int64 address"
    CONSTANT = "a tensor that all such launches on one stream share, seen as its Int64 address"
    INT32 = "an int, seen as an Int32"
    INT64 = "an int, seen as an Int64"
    SCALAR = "a NumPy scalar, for a kernel that is not written in the DSL"


_SCALARS: dict[Parameter, type[np.generic]] = {Parameter.INT32: np.int32, Parameter.INT64: np.int64}


@dataclass(frozen=True, eq=False)
class Kernel:
    """All that is fixed when a kernel is compiled. Its code is `body(constants, args)`."""

    name: str
    body: Callable[[Any, Any], None] | None
    constants: Any
    parameters: Mapping[str, Parameter]
    threads: int
    shared_bytes: int = 0
    cluster: Dimensions = 1
    exact_threads: bool = True
    """Promise ptxas exactly `threads` (.reqntid), rather than at most that many (.maxntid)."""
    block: Dimensions | None = None
    """The threads along x, y and z, if they do not all lie along x."""
    ptx: str | Callable[[Target], str] | None = None
    """Code that takes the place of `body`: PTX, or a function that makes it for a target."""
    shared_parts: Mapping[str, range] = field(default_factory=dict, metadata=HOST_ONLY)
    """The bytes of each barrier and buffer, under the name that a fault gives it."""
    argument_names: Sequence[str] = field(default=(), metadata=HOST_ONLY)
    """What a fault calls the arguments, if not by the names in `parameters`."""
    wants_hints: bool = field(default=False, metadata=HOST_ONLY)
    """Record each emulated run, which is slower, so that a fault can suggest its cause."""


@dataclass(frozen=True, eq=False)
class Launch:
    """One run of a kernel. Whatever runs it needs nothing else."""

    kernel: Kernel
    grid: Dimensions
    args: Mapping[str, Any]
    dependent: bool = False
    """Programmatic dependent launch (PDL): it may start while the launch before it still runs, and
    so must use griddepcontrol.wait."""
    cluster: int | None = None
    """The cluster's size, for a kernel that works with any."""
    scratch: tuple[torch.Tensor, ...] = ()
    """The arguments that the plan has allocated, and that this launch is the first to write."""
    preferred_cluster: int | None = None
    """A Blackwell joins this many consecutive CTAs into one cluster wherever it has the room.

    Elsewhere they form ordinary clusters, so the kernel must ask which size it got.
    """
    reserved_bytes: int = 0
    """Ask for at least this much shared memory, so that fewer CTAs fit on an SM."""

    @property
    def ctas(self) -> int:
        return volume(self.grid)

    @property
    def cluster_ctas(self) -> int:
        return self.cluster or volume(self.kernel.cluster)

    def settings(self) -> dict[str, Any]:
        """The keyword arguments with which both the GPU and the emulator run it."""
        kernel, args = self.kernel, self.args
        if args.keys() != kernel.parameters.keys():
            raise ValueError(
                f"kernel {kernel.name} takes {list(kernel.parameters)}, but got {list(args)}"
            )
        return {
            "grid": self.grid,
            "block": kernel.block or kernel.threads,
            "args": [
                _SCALARS[kind](args[name]) if kind in _SCALARS else args[name]
                for name, kind in kernel.parameters.items()
            ],
            "cluster": self.cluster or kernel.cluster,
            "shared_bytes": max(kernel.shared_bytes, self.reserved_bytes),
            "dependent": self.dependent,
            "preferred_cluster": self.preferred_cluster,
        }


@dataclass(frozen=True, eq=False)
class Plan:
    """Launches that run one after another on `device`: a GPU, or the CPU for the emulator."""

    name: str
    target: Target
    device: torch.device
    launches: Sequence[Launch]
    inputs: Sequence[torch.Tensor | NVFP4Tensor] = ()
    output: torch.Tensor | None = None
    """These two are the caller's tensors, which a replay of the plan replaces."""
    macs: int = 0
    """The multiply-adds of whole tiles, if they are known. They size the progress bar."""

    @property
    def scratch(self) -> list[torch.Tensor]:
        """The tensors that only the plan's kernels write and read."""
        return [tensor for launch in self.launches for tensor in launch.scratch]

    @property
    def constants(self) -> list[torch.Tensor]:
        """The tensors that outlive the plan, such as a table of routes."""
        return [
            launch.args[name]
            for launch in self.launches
            for name, kind in launch.kernel.parameters.items()
            if kind is Parameter.CONSTANT
        ]

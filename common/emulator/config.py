"""The shape of a launch, and the limits that a GPU holds it to."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from common.emulator.cta import Triple, unflatten
from common.emulator.faults import KernelFault
from common.emulator.observer import Names, Observer
from common.emulator.placement import Placement
from common.emulator.races.launches import Stream
from common.emulator.syntax import Entry
from common.runtime.targets import ARCHITECTURES, SM120, Target, target_for


def target_named(name: str) -> Target:
    """An architecture that we do not build for gets the smallest limits of those that we know."""
    number = re.match(r"sm_(\d+)", name)
    return (target_for(divmod(int(number[1]), 10), ARCHITECTURES) if number else None) or SM120


@dataclass(frozen=True)
class Config:
    grid: Triple
    block: Triple
    cluster: Triple
    dynamic_shared_bytes: int
    sm_count: int
    seed: int
    races: bool
    strict: bool
    trace: bool
    budget: int | None
    names: Names = field(default_factory=Names)
    observer: Observer | None = None
    waive: Collection[str] = ()
    stream: Stream = field(default_factory=Stream)
    dependent: bool | None = None
    preferred_cluster: Triple | None = None
    placement: Placement = "mixed"
    load_cycles: float | None = None

    @cached_property
    def largest_cluster(self) -> Triple:
        return self.preferred_cluster or self.cluster

    @cached_property
    def as_preferred(self) -> Config:
        """The launch as the CTAs of a preferred cluster see it."""
        return replace(self, cluster=self.largest_cluster)

    @cached_property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def clusters(self) -> Triple:
        x, y, z = (ctas // size for ctas, size in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    def cta_position(self, cluster: int, rank: int) -> Triple:
        outer, inner = unflatten(cluster, self.clusters), unflatten(rank, self.cluster)
        x, y, z = (outer[axis] * self.cluster[axis] + inner[axis] for axis in range(3))
        return x, y, z

    def check(self, entry: Entry, shared_bytes: int) -> None:
        target, largest = target_named(entry.target), self.largest_cluster
        limit, cluster_ctas = target.shared_bytes, math.prod(largest)
        most_ctas = 8 if target.family == SM120.family else 16
        exact, most = entry.attributes.get("reqntid"), entry.attributes.get("maxntid")
        fixed_cluster = entry.attributes.get("reqnctapercluster")
        if self.threads > 1024 or self.block[2] > 64:
            detail = f"a block of {self.block} is over 1024 threads, or over 64 along z"
        elif exact and self.block != (*exact, 1, 1)[:3]:
            detail = f"the block is {self.block}, and .reqntid asks for {exact}"
        elif most and self.threads > math.prod(most):
            detail = f"the block has {self.threads} threads, and .maxntid allows {math.prod(most)}"
        elif self.grid[0] >= 2**31 or max(self.grid[1:]) >= 2**16:
            detail = f"a grid of {self.grid} is over (2³¹ − 1, 65535, 65535)"
        elif shared_bytes > limit:
            detail = f"{shared_bytes} bytes of shared memory are over {entry.target}'s {limit}"
        elif cluster_ctas > min(most_ctas, self.sm_count):
            detail = f"a cluster of {cluster_ctas} is over {most_ctas} CTAs or {self.sm_count} SMs"
        elif largest[0] % self.cluster[0] or largest[1:] != self.cluster[1:]:
            detail = f"a preferred cluster of {largest} is not several of {self.cluster} along x"
        elif fixed_cluster and self.cluster != (*fixed_cluster, 1, 1)[:3]:
            detail = f"the cluster is {self.cluster}, and the kernel asks for {fixed_cluster}"
        elif any(ctas % size for ctas, size in zip(self.grid, largest, strict=True)):
            detail = f"a grid of {self.grid} is not made of whole clusters of {largest}"
        else:
            return
        raise KernelFault("launch limit", detail)

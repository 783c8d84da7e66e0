"""What a skeleton hands to each of its roles."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from common.device import dsl, memory, thread
from common.device.ring import Ring
from common.device.shared import SharedPlan

Roles = TypeVar("Roles")


class Cta(dsl.Fixed, Generic[Roles]):
    """One CTA's view of the kernel.

    Attributes:
        roles: the step's roles and geometry, fixed at compile time.
        args: the kernel's arguments, by name.
        rings: the rings of barriers in the shared plan, by name.
        shared: the buffers in the shared plan, by name.
        rank: this CTA's place in its cluster.
    """

    def __init__(
        self,
        roles: Roles,
        args: Any,
        plan: SharedPlan,
        ring: type[Ring] = Ring,
        base: dsl.Int32 = None,
    ) -> None:
        self._plan, self._base = plan, memory.shared_base() if base is None else base
        self.roles = roles
        self.args = args
        self.rings = plan.rings_at(self._base, ring)
        self.shared = plan.buffers_at(self._base)
        self.rank = thread.cluster_rank()

    def init_barriers(self) -> None:
        self._plan.init_barriers(self._base)

    def tensor_scale(self) -> dsl.Float32:
        """The product of the tensor scales, read now so that a graph's replay sees new ones."""
        a_scale = memory.load_global_float(self.args.a_tensor_scale)
        return a_scale * memory.load_global_float(self.args.b_tensor_scale)

"""What the skeleton hands to each role: one CTA's view of the kernel, as half of a pair."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from common.device import dsl, memory
from common.device.cta import Cta
from common.device.pair_ring import PairRing
from ladder.step00.geometry import LEADER

if TYPE_CHECKING:
    from ladder.step00.roles import Roles


class PairCta(Cta["Roles"]):
    """The cluster is one pair, so `rank` is both the place in the cluster and in the pair."""

    def __init__(self, roles: Roles, args: Any) -> None:
        super().__init__(roles, args, roles.shared)
        self._pair_up()

    @classmethod
    def adopt(cls, cta: Any) -> None:
        """Turn a plain `Cta` into one of these, since its skeleton will hand it to our roles."""
        if not isinstance(cta, cls):
            cta.__class__ = cls
            cta._pair_up()

    def _pair_up(self) -> None:
        self.leader: dsl.Int32 = LEADER
        """The rank in the cluster of this pair's first CTA."""
        for name, ring in vars(self.rings).items():
            setattr(self.rings, name, PairRing(ring.address, ring.slots))

    def in_leader(self, address: dsl.Int32) -> dsl.Int32:
        """The same place in the shared memory of the pair's first CTA."""
        return memory.in_cta(address, self.leader)

    def in_peer(self, address: dsl.Int32) -> dsl.Int32:
        """The same place in the shared memory of the pair's other CTA."""
        return memory.in_cta(address, self.leader + (self.rank ^ 1))

"""The sizes of the layer's kernel. As in step25, the weights are the MMA's A and x is its B."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl, thread, wgmma
from ladder.layer.packing import PANEL_BYTES, SIDE
from ladder.step20.geometry import GROUP_WARPS

_ACCUMULATORS_THAT_FIT = 64
"""With more than this in a thread, the consumers need the loader's registers."""


@dataclass(frozen=True)
class Geometry(dsl.Fixed):
    """A CTA computes `features` outputs, one for each row of the weights, for `tokens` of x's."""

    tokens: int
    stage_k: int
    stages: int
    consumers: int = 2
    """Warpgroups that each decode and multiply 64 rows of the weights. The next warp loads."""
    batch: int = 2
    """The MMAs along K that are decoded and committed together."""

    @property
    def consumer_warps(self) -> int:
        return self.consumers * GROUP_WARPS

    @property
    def trades_registers(self) -> bool:
        return self.tokens // 2 > _ACCUMULATORS_THAT_FIT

    @property
    def threads(self) -> int:
        """Only a whole warpgroup can give up registers."""
        loader = thread.WARPGROUP if self.trades_registers else thread.WARP
        return self.consumers * thread.WARPGROUP + loader

    @property
    def features(self) -> int:
        return self.consumers * wgmma.M

    @property
    def panels(self) -> int:
        """Along K, in a stage."""
        return self.stage_k // SIDE

    @property
    def weight_bytes(self) -> int:
        """Of one stage."""
        return self.consumers * self.panels * PANEL_BYTES

    @property
    def line_bytes(self) -> int:
        """A stage of x is made of lines: one 128-byte row for each token."""
        return self.tokens * wgmma.ROW_BYTES

"""How many SMs clusters of one size can use. All the CTAs of a cluster must be in one GPC."""

from __future__ import annotations

from collections.abc import Sequence

GB300_GPCS = (20, 20, 20, 20, 18, 18, 18, 18)
"""An assumption: the most even way to have 152 SMs in eight GPCs. It differs from chip to chip."""

H100_IDLE = {2: 0, 4: 12, 8: 12, 16: 20}
"""Of 132 SMs, by cluster size. Measured on one H100 with `gpu.Call.resident_clusters`."""


def idle_without_fallback(ctas: int, gpcs: Sequence[int] = GB300_GPCS) -> int:
    """Each GPC wastes what is left after its whole clusters."""
    return sum(sms % ctas for sms in gpcs)


def idle_with_fallback(ctas: int, gpcs: Sequence[int] = GB300_GPCS) -> int:
    """Pairs fill those gaps, but the grid is still made of whole teams."""
    return sum(gpcs) % ctas

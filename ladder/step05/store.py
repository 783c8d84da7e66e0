"""A store whose data passes through the caches without settling there."""

from __future__ import annotations

from common.device import dsl
from common.device.cta import Cta
from ladder.step00.roles import Roles
from ladder.step04.store import store_wide


def store_streaming(
    cta: Cta[Roles], row: dsl.Int32, column: dsl.Int32, pairs: list[dsl.Int32]
) -> None:
    """C takes no line of the L1. It must pass through the L2, so it is the first to leave."""
    store_wide(cta, row, column, pairs, hints=".L1::no_allocate.L2::evict_first")

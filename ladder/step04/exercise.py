"""The exercise of notebook 04: fill whole sectors with 16-byte stores."""

import re
from collections.abc import Callable

from common.emulator.faults import Site
from ladder.exercise import NotYetError, checker, executed, line_of, run, with_speed
from ladder.step04 import STEP


def store_bytes(site: Site) -> int:
    """What one lane writes, however the width is spelt: `.v8.b32` and `.v4.b64` are both 32."""
    lanes = re.search(r"\.v(\d)", site.opcode)
    return (int(lanes[1]) if lanes else 1) * int(re.findall(r"\.[a-z](\d+)", site.opcode)[-1]) // 8


@checker
def check(store: Callable[..., None]) -> str:
    step = STEP.but(store=store)
    run(step, 129, 40, 16)  # An odd last row, whose neighbour is outside C.
    counters = run(step, 256, 256, 16)
    stores = counters.by_site["global_store_instructions"]
    for site in stores:
        if store_bytes(site) > 16:
            raise NotYetError(f"The result is right, but this store has 256 bits:{line_of(site)}")
    if (filled := 256 * 256 * 2 / counters["global_store_sectors"]) < 32:
        raise NotYetError(
            f"The result is right, but a store fills {filled:g} of a sector's 32 bytes:"
            + line_of(next(iter(stores)))
        )
    found = (
        f"Every sector is written whole, by {stores.total()} stores a tile and "
        f"{sum(executed(counters, 'shfl').values())} shuffles. The 256-bit store needs half as "
        "many stores, and no shuffle."
    )
    return with_speed(found, STEP, step)

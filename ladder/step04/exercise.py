"""The exercise of notebook 04: fill whole sectors with 16-byte stores."""

from collections.abc import Callable

from ladder.exercise import NotYetError, checker
from ladder.step04 import STEP


@checker
def check(store: Callable[..., None]) -> str:
    step = STEP.but(store=store)
    step.count(129, 40, 16)  # An odd last row, whose neighbour is outside C.
    counters = step.count(256, 256, 16)
    if ".v8." in step.ptx:
        raise NotYetError("The result is right, but it comes from 256-bit stores.")
    filled = 256 * 256 * 2 / counters["global_store_sectors"]
    if filled < 32:
        raise NotYetError(f"The result is right, but a store fills {filled:g} bytes of a sector.")
    return (
        f"Every sector is written whole, by {counters['global_store_instructions']} stores a tile "
        f"and {step.ptx.count('shfl.')} shuffles in the code. The 256-bit store needs half as many "
        "stores, and no shuffle."
    )

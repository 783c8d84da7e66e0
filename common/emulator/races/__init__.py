"""What happens before what, as the PTX memory model has it, and the races that follow.

clocks    what a thread has synchronised with
threads   the clocks of a warp's lanes, and what releases, acquires and fences do to them
flags     what atomics and polled words carry from one thread to another
shadows   who last wrote and read each cell of a memory
rules     whether two accesses to one cell are in order, and if not, why
launches  the shadows of global memory, which outlive a launch
"""

from common.emulator.races.clocks import (
    PROXY_FENCED,
    SEEN,
    TCGEN05_FENCED,
    Access,
    Clock,
    Timeline,
)
from common.emulator.races.rules import Timelines
from common.emulator.races.shadows import Shadow

__all__ = [
    "PROXY_FENCED",
    "SEEN",
    "TCGEN05_FENCED",
    "Access",
    "Clock",
    "Shadow",
    "Timeline",
    "Timelines",
]

"""The parts of an SM120 kernel's SASS that its tests and notebooks look at."""

from __future__ import annotations

import re
from collections import Counter

from ladder.testing import opcodes_in

_LOOP = r"(?m)^(\.L_x_\d+):(?=((?s:.)*?BRA[^\n]*\(\1\)))"


def main_loop(sass: str) -> Counter[str]:
    """The opcodes of the shortest loop that holds an MMA."""
    loops = [body for _, body in re.findall(_LOOP, sass) if "OMMA" in body]
    return Counter(opcodes_in(min(loops, key=len)))


def mma_warps(sass: str) -> Counter[str]:
    """The opcodes from where the MMA warps claim their registers to where the helpers begin."""
    start, helpers = sass.index("USETMAXREG.TRY_ALLOC"), sass.index("USETMAXREG.DEALLOC")
    return Counter(opcodes_in(sass[start : helpers if helpers > start else None]))


def total(opcodes: Counter[str], prefix: str) -> int:
    return sum(count for opcode, count in opcodes.items() if opcode.startswith(prefix))

"""The parts of an SM120 kernel's SASS that its tests and notebooks look at."""

from __future__ import annotations

import re
from collections import Counter

_INSTRUCTION = r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)"
_LOOP = r"(?m)^(\.L_x_\d+):(?=((?s:.)*?BRA[^\n]*\(\1\)))"


def main_loop(sass: str) -> Counter[str]:
    """The opcodes of the shortest loop that holds an MMA."""
    loops = [body for _, body in re.findall(_LOOP, sass) if "OMMA" in body]
    return Counter(re.findall(_INSTRUCTION, min(loops, key=len)))


def mma_warps(sass: str) -> Counter[str]:
    """The opcodes from where the MMA warps claim their registers to where the helpers begin."""
    start, helpers = sass.index("USETMAXREG.TRY_ALLOC"), sass.index("USETMAXREG.DEALLOC")
    return Counter(re.findall(_INSTRUCTION, sass[start : helpers if helpers > start else None]))


def total(opcodes: Counter[str], prefix: str) -> int:
    return sum(count for opcode, count in opcodes.items() if opcode.startswith(prefix))

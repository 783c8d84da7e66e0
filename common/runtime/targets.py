"""The GPUs that the ladders are written for, and the others that the portable kernels run on."""

import re
from dataclasses import dataclass

RESERVED_SHARED = 1024
"""The system keeps the first kilobyte of a CTA's shared memory."""


class UnsupportedGPUError(RuntimeError):
    """This machine has no GPU that can do what was asked."""


@dataclass(frozen=True)
class Target:
    """An architecture, with the SM count of its best-known GPU. `a` code runs on no other."""

    name: str
    capability: tuple[int, int]
    family: str
    gpus: str
    sm_count: int
    shared_bytes: int
    """The most shared memory that one CTA may ask for."""
    has_k96: bool = False
    has_tmem: bool = False
    """Its tensor cores keep their sums in tensor memory, and no operand enters a register."""

    @property
    def has_pdl(self) -> bool:
        """A launch may start while the one before it runs: programmatic dependent launch."""
        return self.capability >= (9, 0)

    def ctas_an_sm(self, shared_bytes: int, threads: int) -> int:
        """How many CTAs an SM's shared memory and threads allow. Registers may allow fewer."""
        by_memory = (self.shared_bytes + RESERVED_SHARED) // (shared_bytes + RESERVED_SHARED)
        return min(by_memory, 32, 2048 // threads)


SM90 = Target("sm_90a", (9, 0), "Hopper", "H100 or H200", 132, 232_448)
SM100 = Target("sm_100a", (10, 0), "tcgen05", "B200", 148, 232_448, has_tmem=True)
SM103 = Target("sm_103a", (10, 3), "tcgen05", "GB300", 152, 232_448, has_k96=True, has_tmem=True)
SM120 = Target("sm_120a", (12, 0), "SM120", "RTX PRO 6000 or RTX 50", 188, 101_376)
SM121 = Target("sm_121a", (12, 1), "SM120", "DGX Spark", 48, 101_376)
TARGETS = (SM90, SM100, SM103, SM120, SM121)
"""Those that have a ladder."""

SM80 = Target("sm_80", (8, 0), "Ampere", "A100", 108, 166_912)
SM86 = Target("sm_86", (8, 6), "Ampere", "RTX 30 or A10", 82, 101_376)
SM89 = Target("sm_89", (8, 9), "Ada", "RTX 40, L4 or L40", 128, 101_376)
SM110 = Target("sm_110a", (11, 0), "tcgen05", "Jetson Thor", 20, 232_448, has_tmem=True)
ARCHITECTURES = (SM80, SM86, SM89, SM90, SM100, SM103, SM110, SM120, SM121)
"""Those that the portable layer and the quantiser are built for."""


def target_for(capability: tuple[int, int], among: tuple[Target, ...] = TARGETS) -> Target | None:
    """The target of a compute capability, or None. By default only a ladder's will do."""
    return next((target for target in among if target.capability == capability), None)


_MODELS = {
    SM90: "h100|h200|h800|h20|gh200",
    SM100: "b200|gb200",
    SM103: "b300|gb300",
    SM120: "rtx ?pro ?[0-9]{4}|rtx ?50([0-9]0)?",
    SM121: "dgx ?spark|gb10",
    SM80: "a100|a800|a30",
    SM86: "rtx ?30([0-9]0)?|rtx ?a[0-9]{4}|a10g?|a40",
    SM89: "rtx ?40([0-9]0)?|l4|l40s?",
    SM110: "thor",
}


def named(name: Target | str, among: tuple[Target, ...] = TARGETS) -> Target:
    """A target, given as itself, by its name, or by that of one of its GPUs in any spelling."""
    if isinstance(name, Target):
        return name
    words = re.sub(r"[\W_]+", " ", name).lower() if isinstance(name, str) else ""
    for target in among:
        if re.search(r"\b({}|sm ?{}{}a?)\b".format(_MODELS[target], *target.capability), words):
            return target
    known = ", ".join(f"{target.name} ({target.gpus})" for target in among)
    raise ValueError(f"there is no target or GPU named {name!r}. Choose from {known}")


def architecture(name: Target | str) -> str:
    """What a compiler calls a target or a GPU. Any `sm_` name passes, with or without a ladder."""
    return name if isinstance(name, str) and name.startswith("sm_") else named(name).name

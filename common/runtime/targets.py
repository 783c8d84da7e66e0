"""The GPUs that the ladders are written for."""

from dataclasses import dataclass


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


SM90 = Target("sm_90a", (9, 0), "Hopper", "H100 or H200", 132, 232_448)
SM100 = Target("sm_100a", (10, 0), "tcgen05", "B200", 148, 232_448, has_tmem=True)
SM103 = Target("sm_103a", (10, 3), "tcgen05", "GB300", 152, 232_448, has_k96=True, has_tmem=True)
SM120 = Target("sm_120a", (12, 0), "SM120", "RTX PRO 6000 or RTX 50", 188, 101_376)
SM121 = Target("sm_121a", (12, 1), "SM120", "DGX Spark", 48, 101_376)
TARGETS = (SM90, SM100, SM103, SM120, SM121)


def target_for(capability: tuple[int, int]) -> Target | None:
    """The target of a compute capability, or None for a GPU that no ladder covers."""
    return next((target for target in TARGETS if target.capability == capability), None)

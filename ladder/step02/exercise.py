"""The exercise of notebook 02: the shallowest rings that do not deadlock."""

from dataclasses import replace

from common.emulator import KernelFault
from ladder.exercise import NotYetError, checker, run
from ladder.step00.geometry import Geometry
from ladder.step02 import STEP

_RINGS = ("operand_stages", "scale_stages")


def _cycles(geometry: Geometry) -> float:
    return run(STEP.but(geometry=geometry), 256, 256, 3072, races=True).cycles


def _finishes(geometry: Geometry) -> bool:
    try:
        return min(geometry.operand_stages, geometry.scale_stages) > 0 and _cycles(geometry) > 0
    except KernelFault:
        return False


@checker
def check(geometry: Geometry) -> str:
    usual = STEP.roles.geometry
    if geometry != replace(usual, **{ring: getattr(geometry, ring) for ring in _RINGS}):
        raise NotYetError("Change only operand_stages and scale_stages.")
    cycles = _cycles(geometry)
    for ring in _RINGS:
        if _finishes(replace(geometry, **{ring: getattr(geometry, ring) - 1})):
            raise NotYetError(f"The result is right, and it still is with one less of {ring}.")
    return (
        f"Nothing shallower finishes. It takes {geometry.shared.bytes:,} bytes of shared memory, "
        f"and {cycles / _cycles(usual):.1f}× as long on the emulator's rough "
        "clock."
    )

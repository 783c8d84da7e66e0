"""The exercise of notebook 02: the shallowest rings that do not deadlock."""

from dataclasses import replace

from common.emulator import KernelFault
from ladder.exercise import NotYetError, checker
from ladder.step00.geometry import Geometry
from ladder.step02 import STEP


def _cycles(geometry: Geometry) -> float:
    return STEP.but(geometry=geometry).count(256, 256, 3072, races=True).cycles


def _finishes(geometry: Geometry) -> bool:
    try:
        return min(geometry.operand_stages, geometry.scale_stages) > 0 and _cycles(geometry) > 0
    except KernelFault:
        return False


@checker
def check(geometry: Geometry) -> str:
    if replace(geometry, operand_stages=6, scale_stages=7) != STEP.roles.geometry:
        raise NotYetError("Change only operand_stages and scale_stages.")
    cycles = _cycles(geometry)
    for ring in ("operand_stages", "scale_stages"):
        if _finishes(replace(geometry, **{ring: getattr(geometry, ring) - 1})):
            raise NotYetError(f"The result is right, and it still is with one less of {ring}.")
    return (
        f"Nothing shallower finishes. It takes {geometry.shared.bytes:,} bytes of shared memory, "
        f"and {cycles / _cycles(Geometry(operand_k=256)):.1f}× as long on the emulator's rough "
        "clock, because each load now waits for the MMA before it."
    )

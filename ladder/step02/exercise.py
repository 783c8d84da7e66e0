"""The exercise of notebook 02: the shallowest rings that do not deadlock."""

from dataclasses import replace

from common.emulator import KernelFault
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step00.geometry import Geometry
from ladder.step02 import STEP

_RINGS = ("operand_stages", "scale_stages")


def _run(geometry: Geometry) -> None:
    run(STEP.but(geometry=geometry), 256, 256, 3072)


def _finishes(geometry: Geometry) -> bool:
    try:
        _run(geometry)
    except KernelFault:
        return False
    return True


@checker
def check(geometry: Geometry) -> str:
    usual = STEP.roles.geometry
    if geometry != replace(usual, **{ring: getattr(geometry, ring) for ring in _RINGS}):
        raise NotYetError("Change only operand_stages and scale_stages.")
    _run(geometry)
    for ring in _RINGS:
        if (fewer := getattr(geometry, ring) - 1) and _finishes(replace(geometry, **{ring: fewer})):
            raise NotYetError(f"The result is right, and it still is with one less of {ring}.")
    found = f"Nothing shallower finishes. It has {geometry.shared.bytes:,} bytes of shared memory."
    return with_speed(found, STEP, STEP.but(geometry=geometry))

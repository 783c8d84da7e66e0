"""The exercise of notebook 15: fit a tile of 256 rows."""

from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step10.geometry import Geometry
from ladder.step15 import STEP

_ROWS, _FEWEST_STAGES = 256, 3


@checker
def check(geometry: Geometry) -> str:
    step = STEP.but(geometry=geometry)
    needed, limit = step.kernels["gemm"].shared_bytes, step.targets[0].shared_bytes
    if geometry.tile_m != _ROWS:
        raise NotYetError(f"The tile has {geometry.tile_m} rows, and not {_ROWS}.")
    if geometry.stages < _FEWEST_STAGES:
        raise NotYetError(f"Keep at least {_FEWEST_STAGES} stages, to hide a load's latency.")
    if needed > limit:
        raise NotYetError(f"That takes {needed:,} bytes of shared memory, and {limit:,} fit.")
    if spilled := step.build().spill_bytes:
        raise NotYetError(f"{geometry.mma_registers} registers are too few: {spilled} bytes spill.")
    shape = (768, 128, 256)  # On one SM, so that the rings wrap.
    ours, before = run(step, *shape, sm_count=1), STEP.count(*shape)
    found = (
        f"It is right, in {needed:,} bytes and {geometry.mma_registers} registers. For the same "
        f"product, TMA loads {1 - ours['tma_load_bytes'] / before['tma_load_bytes']:.0%} less, and "
        f"threads make {1 - ours['shared_wavefronts'] / before['shared_wavefronts']:.0%} fewer "
        "passes through shared memory."
    )
    return with_speed(found, STEP, step)

"""The exercise of notebook 27: a tile for one token and a smaller layer."""

from common.runtime.targets import SM90
from common.sizes import ceil_div
from ladder.exercise import NotYetError, checker
from ladder.step27 import STEP
from ladder.step27.geometry import StreamingGeometry

_N, _IN_FLIGHT = 4096, 64 * 1024


@checker
def check(geometry: StreamingGeometry) -> str:
    ctas = ceil_div(_N, geometry.tile_m)
    if not 0.9 * SM90.sm_count <= ctas <= SM90.sm_count:
        raise NotYetError(f"N = {_N} makes {ctas} CTAs, for {SM90.sm_count} SMs.")
    if (ring := geometry.stages * geometry.tile_m * geometry.code_row_bytes) < _IN_FLIGHT:
        raise NotYetError(f"The ring holds {ring:,} bytes of codes, and the step's {_IN_FLIGHT:,}.")
    n, k = geometry.tile_m, 1024
    rows = STEP.but(geometry=geometry).count(1, n, k, races=True)["mma_macs"] // (n * k)
    if rows > 8:
        raise NotYetError(f"The result is right, but the MMAs cover {rows} rows, where 8 would do.")
    return f"{ctas} CTAs, {ring:,} bytes in each ring, the narrowest MMA, and the right result."

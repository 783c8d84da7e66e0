"""The exercise of notebook 27: a tile for one token and a smaller layer."""

from common.runtime.targets import SM90
from common.sizes import ceil_div
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step20.geometry import CONSUMER_WARPS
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
    # One CTA's share of that product, with a K that goes round the ring and on.
    n, k = geometry.tile_m, (geometry.stages + CONSUMER_WARPS) * geometry.stage_k
    step = STEP.but(geometry=geometry)
    rows = run(step, 1, n, k, sm_count=1)["mma_macs"] // (n * k)
    if rows > 8:
        raise NotYetError(f"The result is right, but the MMAs cover {rows} rows, where 8 would do.")
    found = f"{ctas} CTAs, {ring:,} bytes in each ring, the narrowest MMA, and the right result."
    return with_speed(found, STEP, step, (1, _N, 4096))

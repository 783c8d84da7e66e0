"""The exercise of notebook 31: the tallest band that the L2 can keep."""

from collections.abc import Callable

from common.bench.l2_model import NVFP4_BYTES
from ladder.exercise import NotYetError, checker, run
from ladder.step31 import STEP, traffic
from ladder.step31.sweep import Sweep

_SET_ASIDE, _PATCH_ROWS = Sweep.set_aside_mib << 20, Sweep.rows


@checker
def check(band_rows: Callable[[int], int]) -> str:
    for k in (32768, 16384, 14336, 8192, 131072):
        rows, panel = band_rows(k), 256 * k * NVFP4_BYTES
        if not isinstance(rows, int) or rows < _PATCH_ROWS or rows % _PATCH_ROWS:
            raise NotYetError(f"At K={k} yours is {rows!r}. A band is one or more whole patches.")
        if rows > _PATCH_ROWS and rows * panel > _SET_ASIDE:
            raise NotYetError(f"At K={k}, {rows} rows take {rows * panel / 2**20:g} MiB of the 48.")
        if (rows + _PATCH_ROWS) * panel <= _SET_ASIDE:
            raise NotYetError(f"At K={k}, a band of more than {rows} rows would fit too.")
    schedule = Sweep(band_rows=band_rows(32768))
    run(STEP.but(schedule=schedule), 256 * schedule.band_rows + 1, 16, 16)
    share = traffic.dram_bytes(schedule, 32768) / traffic.dram_bytes(Sweep(), 32768)
    return f"Every band fits. At 32768³ yours reads {share:.0%} of what 16 rows do, by simulation."

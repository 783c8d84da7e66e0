"""The exercise of notebook 34: tell the L2 that the weights will not be read again."""

from collections.abc import Callable

from common.nvfp4.elements import NVFP4_BYTES
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step34 import STEP

_TOKENS, _ROWS, _K = 29, 128, 512


@checker
def check(load_stage: Callable[..., None]) -> str:
    step = STEP.but(load_stage=load_stage)
    loads = run(step, _TOKENS, _ROWS, _K).by_site["tma_load_bytes"]
    hinted = sum(count for site, count in loads.items() if "cache_hint" in site.opcode)
    if hinted != (weights := int(_ROWS * _K * NVFP4_BYTES)):
        raise NotYetError(
            f"The result is right, but {hinted:,} bytes are loaded with a policy. The weights' "
            f"codes and scales make {weights:,}, and the tokens should have none."
        )
    if "L2::evict_first" not in step.ptx or step.ptx.count("L2::evict_") > step.ptx.count(
        "L2::evict_first"
    ):
        raise NotYetError('The policy for data that is read once is "evict_first".')
    found = "The weights, and nothing else, are the first to leave the L2."
    return with_speed(found, STEP, step, (32, 8192, 8192))

"""The exercise of notebook 34: tell the L2 that the weights will not be read again."""

from collections import defaultdict
from collections.abc import Callable

from common.emulator import spaces
from common.emulator.decoder import Op
from common.emulator.lanes import Lanes
from common.emulator.observer import Observer, Probe
from common.emulator.warp import Warp
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step34 import STEP

_TOKENS, _ROWS, _K = 29, 128, 512
_BUFFERS = {
    "a": "the weights' codes",
    "a_scales": "the weights' scales",
    "b": "the tokens' codes",
    "b_scales": "the tokens' scales",
}


class _Policies(Observer):
    """Notes, for each buffer in shared memory, whether the TMA loads into it have a policy."""

    def __init__(self) -> None:
        self.has_policy: dict[str, set[bool]] = defaultdict(set)

    def probe(self, op: Op) -> Probe | None:
        if op.name != "cp.async.bulk.tensor":
            return None
        place = spaces.shared_place(op, op.operands(3, 6)[0], "shared::cluster")

        def note(warp: Warp, lanes: Lanes) -> None:
            cta, offset = place(warp, lanes.first)
            name, _ = cta.shared.part_at(offset)
            self.has_policy[name.partition("[")[0]].add("cache_hint" in op.site.opcode)

        return note


@checker
def check(load_stage: Callable[..., None]) -> str:
    step = STEP.but(load_stage=load_stage)
    run(step, _TOKENS, _ROWS, _K, observer=(seen := _Policies()))
    for buffer, holds in _BUFFERS.items():
        if seen.has_policy[buffer] != {is_weights := buffer.startswith("a")}:
            wanted = "should all have a policy" if is_weights else "should have no policy"
            raise NotYetError(f"The result is right, but the loads of {holds} {wanted}.")
    if "L2::evict_first" not in step.ptx or step.ptx.count("L2::evict_") > step.ptx.count(
        "L2::evict_first"
    ):
        raise NotYetError('The policy for data that is read once is "evict_first".')
    found = "The weights, and nothing else, are the first to leave the L2."
    return with_speed(found, STEP, step, (32, 8192, 8192))

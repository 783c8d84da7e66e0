"""From a kernel's work and a GPU's rates to the least time that each resource allows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from common.limits.rates import Rates

if TYPE_CHECKING:
    from common.limits.sass import Issue

TENSOR, ISSUE, IN_FLIGHT = "tensor cores", "issue", "bytes in flight"
SHARED, L2, DRAM, OVERHEAD = "shared memory", "L2", "DRAM", "overhead"
RESOURCES = (TENSOR, ISSUE, IN_FLIGHT, SHARED, L2, DRAM, OVERHEAD)
CRITICAL_PATH = "critical path"
"""It is listed among the bounds only where it is clearly longer than the resources explain."""

ERROR = 0.04
"""The estimate's median error, on the H100 trials that its rates were not fitted to."""
CLOSE = 0.05
"""A smaller estimated gain says little. docs/limits.md has how often its sign was right."""
B200_ERROR, B200_CLOSE = 0.18, 0.1
"""The same two for a Blackwell, from published B200 timings to which nothing was fitted."""
LAYER_ERROR = 0.2
"""Three in four estimates of the layer's kernels are this close on an H100. Nothing was fitted."""

_DECOUPLED = 10
"""Rings stand between the SMs and memory, so the slower of the two all but hides the other."""


@dataclass(frozen=True)
class Work:
    """What one product asks of a GPU. Cycles and round trips are one SM's, for one tile."""

    waves: int
    """The tiles that the busiest SM computes."""
    wave_fill: float
    """The share of the SMs that have a tile, over all the waves."""
    useful_share: float
    """The share of the multiply-adds that are not on padding."""
    tensor_cycles: float
    issue: Issue | None
    """None if the SASS has no main loop that we can find."""
    shared_cycles: float
    round_trips: float
    """How often the ring that holds the least of K must be refilled."""
    drain_cycles: float
    """An epilogue's instructions."""
    drain_bytes: float
    exposed_drain: float
    """The share of an epilogue that the next tile's MMAs wait for."""
    starts: int
    """The CTAs that one SM runs in turn. Each begins with an empty ring."""
    launches: int
    """Those that do not overlap the launch before them."""
    loaded_bytes: float
    stored_bytes: float
    """Between the SMs and the L2, in whole sectors."""
    dram_bytes: float
    pass_bytes: float
    """What earlier launches read and write."""
    critical_cycles: float = 0
    """All of one SM's tiles, if an instruction took one cycle and no other SM wanted the memory."""
    reductions: int = 0
    """How often, one after another, an SM takes part in adding up a split K."""


def bounds(work: Work, gpu: Rates) -> dict[str, float]:
    """In µs, at the GPU's top clock and top DRAM rate."""
    found, path = _of_resources(work, gpu), _critical_path(work, gpu)
    return found | {CRITICAL_PATH: path} if path > (1 + CLOSE) * _blended(work, gpu) else found


def estimate(work: Work, gpu: Rates) -> float:
    """In µs: what the resources allow together, or else the critical path."""
    return bounds(work, gpu).get(CRITICAL_PATH) or _blended(work, gpu)


def _critical_path(work: Work, gpu: Rates) -> float:
    before = work.launches * gpu.launch_us + work.pass_bytes / gpu.top_dram_tb_s / 1e6
    return before + work.critical_cycles / gpu.top_mhz


def _of_resources(work: Work, gpu: Rates) -> dict[str, float]:
    a_cycle = work.waves / gpu.top_mhz
    found = {
        TENSOR: work.tensor_cycles * a_cycle,
        ISSUE: work.issue.least * a_cycle if work.issue else 0,
        IN_FLIGHT: work.waves * work.round_trips * gpu.least_round_trip_us,
        SHARED: work.shared_cycles * a_cycle,
        L2: max(work.loaded_bytes, work.stored_bytes) / gpu.l2_tb_s / 1e6,
        DRAM: work.dram_bytes / gpu.top_dram_tb_s / 1e6,
        OVERHEAD: _before_mmas(work, gpu, gpu.top_dram_tb_s)
        + _exposed_drains(work) * _drain(work, gpu)
        + work.reductions * gpu.split_us,
    }
    if work.issue is None:
        del found[ISSUE]
    if not work.round_trips:
        del found[IN_FLIGHT]
    return found


def _blended(work: Work, gpu: Rates) -> float:
    """An SM's own units overlap in part, and the SMs overlap with memory almost wholly."""
    least = _of_resources(work, gpu)
    tensor = least[TENSOR] * gpu.top_mhz / gpu.loaded_mhz
    issue = 0.0
    if work.issue:
        cycles = max(work.issue.least, work.issue.in_turn * gpu.issue_slack)
        issue = cycles * work.waves / gpu.top_mhz
    # The tensor cores read their operands as they go, so shared memory counts only if it binds.
    main_loops = float(blend((max(tensor, least[SHARED]), issue), gpu.overlap))
    drain = _drain(work, gpu)
    sms = main_loops + (_exposed_drains(work) - 1) * drain
    in_flight = work.waves * work.round_trips * gpu.round_trip_us
    l2 = (work.loaded_bytes + work.stored_bytes) / gpu.l2_tb_s / 1e6
    dram = work.dram_bytes / gpu.dram_tb_s / 1e6
    steady = float(blend((sms, in_flight, l2, dram), _DECOUPLED))
    return _before_mmas(work, gpu, gpu.dram_tb_s) + steady + drain + work.reductions * gpu.split_us


def _before_mmas(work: Work, gpu: Rates, dram_tb_s: float) -> float:
    filling = work.starts * gpu.round_trip_us
    return work.launches * gpu.launch_us + work.pass_bytes / dram_tb_s / 1e6 + filling


def _drain(work: Work, gpu: Rates) -> float:
    return (work.drain_cycles + work.drain_bytes / gpu.store_bytes_a_cycle) / gpu.top_mhz


def _exposed_drains(work: Work) -> float:
    """Nothing follows the last tile, so all of its epilogue counts."""
    return 1 + (work.waves - 1) * work.exposed_drain


def blend(times: Iterable[Any], sharpness: float) -> Any:
    """The longest of `times`, and a little more where others come close: their p-norm."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)

"""Each GPU's rates, and where each one comes from. They are in data/rates.toml."""

from __future__ import annotations

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from common.bench.l2_model import Eviction
from common.paths import DATA
from common.runtime.targets import TARGETS, Target, UnsupportedGPUError

FILE = DATA / "rates.toml"

MACS_A_CYCLE = 2048
"""An SM's, in FP16 on Hopper and in FP4 on SM120. The emulator counts tcgen05's cycles itself."""

WORDS = {
    "sm_count": "SMs",
    "l2_megabytes": "the L2's size in MB",
    "l2_sides": "the L2's sides",
    "l2_eviction": "the L2's eviction policy",
    "cluster_spread": "the spread of the clusters' speeds",
    "top_mhz": "the top clock",
    "loaded_mhz": "the clock under load",
    "top_dram_tb_s": "DRAM's peak rate",
    "dram_tb_s": "DRAM's sustained rate",
    "l2_tb_s": "the L2's rate",
    "least_round_trip_us": "a ring's shortest round trip",
    "round_trip_us": "a ring's usual round trip",
    "launch_us": "the cost of a launch",
    "store_bytes_a_cycle": "the epilogue's store rate",
    "issue_slack": "the slack in issue",
    "overlap": "the overlap of issue and MMAs",
}
"""Each rate, as a reader is told of it."""


class Source(NamedTuple):
    kind: str
    """It is "published", "measured", "fitted" or "borrowed"."""
    text: str


@dataclass(frozen=True)
class Rates:
    """A bound uses the top rates. The estimate uses those that a GPU sustains."""

    name: str
    target: Target
    sm_count: int
    l2_megabytes: float
    l2_sides: int
    l2_eviction: Eviction
    cluster_spread: float
    """How much longer the slowest cluster takes over a tile than the fastest."""
    top_mhz: float
    loaded_mhz: float
    """The clock that the power limit leaves while the tensor cores are busy."""
    top_dram_tb_s: float
    dram_tb_s: float
    l2_tb_s: float
    least_round_trip_us: float
    round_trip_us: float
    """From a slot's release until its next bytes have landed, under load."""
    launch_us: float
    store_bytes_a_cycle: float
    """What one SM's epilogue writes."""
    issue_slack: float
    """A warp's real cycles for each that its SASS shows. It also waits for results."""
    overlap: float
    """How well an SM's units work at once: 1 adds their times, and infinity takes the longest."""
    sources: Mapping[str, Source] = field(compare=False, repr=False, default_factory=dict)

    @property
    def fitted(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.kind == "fitted"]


@functools.cache
def known() -> dict[str, Rates]:
    tables = tomllib.loads(FILE.read_text(encoding="utf-8"))
    return {name: _read(name, tables) for name in tables}


def choose(name: str | None, targets: Sequence[Target], who: str) -> Rates:
    """The GPU of that name, or the best-known one of the first target. It must run `who`."""
    able = [gpu for target in targets for gpu in known().values() if gpu.target == target]
    choices = ", ".join(repr(gpu.name) for gpu in able) or "none"
    if name is None and able:
        return able[0]
    if name is None:
        raise UnsupportedGPUError(f"there are rates for no GPU that runs {who}")
    if not isinstance(name, str) or not (gpu := named(name)):
        raise ValueError(f"no GPU named {name!r} has rates. For {who}, choose from {choices}")
    if gpu not in able:
        raise UnsupportedGPUError(f"the {gpu.name} cannot run {who}. Choose from {choices}")
    return gpu


def named(name: str) -> Rates | None:
    """Case, spaces and hyphens do not matter."""
    return next((gpu for gpu in known().values() if _letters(gpu.name) == _letters(name)), None)


def of_device(name: str, sm_count: int) -> Rates | None:
    """For the name that the driver gives. A model with other SMs, like an H100 PCIe, has none."""
    alike = (gpu for gpu in known().values() if _letters(gpu.name) in _letters(name))
    return next((gpu for gpu in alike if gpu.sm_count == sm_count), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _read(name: str, tables: dict[str, Any]) -> Rates:
    table = dict(tables[name])
    target = next(target for target in TARGETS if target.name == table["target"])
    values: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    if like := table.get("like"):
        lender = _read(like, tables)
        for rate, source in lender.sources.items():
            values[rate] = getattr(lender, rate)
            lent = source.kind == "borrowed"
            sources[rate] = source if lent else Source("borrowed", f"the {like}")
    for rate, entry in table.items():
        if isinstance(entry, dict):
            (kind,) = entry.keys() - {"source"}
            values[rate], sources[rate] = entry[kind], Source(kind, entry["source"])
    return Rates(name, target, **values, sources=sources)

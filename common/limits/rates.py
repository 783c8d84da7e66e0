"""Each GPU's rates, and where each one comes from. They are in data/rates.toml."""

from __future__ import annotations

import functools
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from common.bench.l2_model import Eviction
from common.paths import DATA
from common.runtime import targets
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.targets import Target, UnsupportedGPUError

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
    "split_us": "the cost of adding up a split K",
    "store_bytes_a_cycle": "the epilogue's store rate",
    "issue_slack": "the slack in issue",
    "overlap": "the overlap of issue and MMAs",
}
"""Each rate, as a reader is told of it."""
_KINDS = ("published", "measured", "fitted", "borrowed", "assumed")
_TRIMMINGS = r"nvidia|geforce|blackwell|server|workstation|edition|\d+gb|hbm\d?e?|sxm\d?"


class Source(NamedTuple):
    kind: str
    """One of `_KINDS`, or "given" for a plain value."""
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
    split_us: float
    """A cluster's two barriers, and its reads of its CTAs' sums."""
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
    try:
        tables = tomllib.loads(FILE.read_text(encoding="utf-8-sig"))
        return {name: _read(name, tables) for name in tables}
    except ValueError as error:
        raise ValueError(f"{FILE}: {error}") from None


def choose(name: Gpu | Target | str | None, runnable: Sequence[Target], who: str) -> Rates:
    """The GPU of that name, or the best-known one of the first target. It must run `who`."""
    able = [gpu for target in runnable for gpu in known().values() if gpu.target == target]
    choices = ", ".join(repr(gpu.name) for gpu in able) or "none"
    if name is None and able:
        return able[0]
    if name is None:
        raise UnsupportedGPUError(f"there are rates for no GPU that runs {who}")
    if not (gpu := named(name)):
        raise ValueError(f"no GPU named {name!r} has rates. For {who}, choose from {choices}")
    if gpu not in able:
        raise UnsupportedGPUError(f"the {gpu.name} cannot run {who}. Choose from {choices}")
    return gpu


def named(name: Gpu | Target | str) -> Rates | None:
    """The rates of a GPU, in our spelling or the driver's. A target stands for its first GPU."""
    if isinstance(name, Gpu):
        return of_device(name.name, name.sm_count)
    wanted = _model(name.name if isinstance(name, Target) else str(name))
    for gpu in known().values():
        if wanted in (_model(gpu.name), _model(gpu.target.name), _model(gpu.target.name[:-1])):
            return gpu
    return None


def of_device(name: str, sm_count: int) -> Rates | None:
    """For the name that the driver gives. A model with other SMs, like an H100 PCIe, has none."""
    alike = (gpu for gpu in known().values() if _model(gpu.name) in _model(name))
    return next((gpu for gpu in alike if gpu.sm_count == sm_count), None)


def as_gpu(name: Gpu | Target | str) -> Gpu:
    """The GPU of that name: this machine's if it is one, and else a description of it."""
    if isinstance(name, Gpu):
        return name
    rates, own = named(name), current_gpu()
    if own and (own.name == name or (rates and rates is named(own))):
        return own
    target = rates.target if rates else targets.named(name)
    if not rates and not re.search(r"sm_?\d", str(name).lower()):
        raise ValueError(
            f"the number of SMs of {name!r} is not known. Add it to {FILE}, or choose from "
            f"{', '.join(known())}"
        )
    sizes = (rates.sm_count, int(rates.l2_megabytes * 2**20)) if rates else (target.sm_count, 0)
    return Gpu(0, rates.name if rates else target.gpus, target.capability, *sizes)


def _model(name: str) -> str:
    """A name without case, spaces, or the words that the driver adds to every such GPU's."""
    words = re.split(r"[\W_]+", name.lower().replace("gb10", "dgx spark"))
    return "".join(word for word in words if not re.fullmatch(_TRIMMINGS, word))


def _read(name: str, tables: dict[str, Any], borrowers: tuple[str, ...] = ()) -> Rates:
    if not isinstance(tables[name], dict):
        raise ValueError(f"{name} stands outside any GPU's table, such as [H100]")
    table = dict(tables[name])
    values: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    if "like" in table:
        if (like := str(table.pop("like"))) not in tables or like in (name, *borrowers):
            raise ValueError(f"[{name}] like is {like!r}, and must name another GPU of this file")
        lender = _read(like, tables, (name, *borrowers))
        values["target"] = lender.target
        for rate, source in lender.sources.items():
            values[rate] = getattr(lender, rate)
            lent = source.kind == "borrowed"
            sources[rate] = source if lent else Source("borrowed", f"the {like}")
    for key, entry in table.items():
        try:
            if key == "target":
                values[key] = targets.named(entry)
            else:
                values[key], sources[key] = _rate(key, entry)
        except ValueError as error:
            raise ValueError(f"[{name}] {key}: {error}") from None
    if missing := [key for key in ("target", *WORDS) if key not in values]:
        raise ValueError(f"[{name}] lacks {', '.join(missing)}. Give each, or say `like = ...`")
    for sustained, peak in (("dram_tb_s", "top_dram_tb_s"), ("loaded_mhz", "top_mhz")):
        if values[sustained] > values[peak]:
            if sustained in table:
                raise ValueError(f"[{name}] {sustained} is above {peak}, which is {values[peak]}")
            values[sustained] *= values[peak] / getattr(lender, peak)  # The lender's share of it.
    return Rates(name, **values, sources=sources)


def _rate(key: str, entry: Any) -> tuple[Any, Source]:
    """One rate and its source, from a table such as `{ published = 8, source = "..." }`."""
    if key not in WORDS:
        raise ValueError(f"there is no such rate. Choose from {', '.join(WORDS)}")
    value, source = entry, Source("given", FILE.name)
    if isinstance(entry, dict):
        kind, *others = [*(entry.keys() - {"source"})] or [""]
        if others or kind not in _KINDS or "source" not in entry:
            raise ValueError(f"give a plain value, or `source` and one of {', '.join(_KINDS)}")
        value, source = entry[kind], Source(kind, entry["source"])
    if key == "l2_eviction":
        if value not in get_args(Eviction):
            raise ValueError(f"{value!r} is none of {get_args(Eviction)}")
        return value, source
    is_count = key in ("sm_count", "l2_sides")
    is_number = type(value) is int or (type(value) is float and not is_count)
    if not is_number or not (0 < value < math.inf or (value == 0 and key == "cluster_spread")):
        raise ValueError(f"{value!r} is no {'whole ' * is_count}number above 0")
    return value, source

"""A longer run of the L2 probe, kept as a file: the SMs' sides, and the hash of the addresses."""

from __future__ import annotations

import datetime
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common import files
from common.bench import sides
from common.bench.records import SHIPPED
from common.bench.sides import SEGMENT, SLAB, Sides
from common.runtime.gpu import Gpu

_SLAB_SEGMENTS = SLAB // SEGMENT
_SLABS, _KEPT_FOR_EVERY_SM = 4, 32


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    gpu: str
    date: str
    cycles: NDArray[np.int32]
    """[SM, segment]: the cycles of one atomic, on the first few segments."""
    homes: NDArray[np.int32]
    """[slab, segment]: the side whose SMs reach that segment sooner."""

    @staticmethod
    def take(gpu: Gpu) -> Survey:
        cycles = sides.measure(gpu, _SLABS * _SLAB_SEGMENTS)
        second = np.array(sides.classify(cycles), bool)
        homes = np.zeros(cycles.shape[1], np.int32)
        if second.any():
            homes[:] = cycles[second].mean(axis=0) < cycles[~second].mean(axis=0)
        today = datetime.date.today().isoformat()
        return Survey(gpu.name, today, cycles[:, :_KEPT_FOR_EVERY_SM], homes.reshape(_SLABS, -1))

    @staticmethod
    def load(folder: Path = SHIPPED) -> Survey:
        content = json.loads((folder / "sides" / "survey.json").read_bytes())
        homes = np.array([[*map(int, slab)] for slab in content["homes"]])
        return Survey(content["gpu"], content["date"], np.array(content["cycles"]), homes)

    def save(self, folder: Path) -> Path:
        path = folder / "sides" / "survey.json"
        homes = ["".join(map(str, slab)) for slab in self.homes]
        content = {**vars(self), "homes": homes, "cycles": self.cycles.tolist()}
        files.write_text(path, json.dumps(content).replace("], ", "],\n") + "\n")
        return path

    @property
    def sides(self) -> Sides:
        return sides.classify(self.cycles)

    @property
    def is_far(self) -> NDArray[np.bool]:
        """For each entry of `cycles`."""
        return np.not_equal.outer(self.sides, self.homes[0, : self.cycles.shape[1]])

    @property
    def mask(self) -> int:
        """The address bits that change the home, each found by flipping it alone."""
        first = self.homes[0]
        flips = (1 << bit for bit in range(_SLAB_SEGMENTS.bit_length() - 1))
        return sum(flip * SEGMENT for flip in flips if first[flip] != first[0])

    @property
    def explained(self) -> float:
        """The share of homes that are the parity of those bits, flipped or not for each slab."""
        parity = np.bitwise_count(np.arange(_SLAB_SEGMENTS) * SEGMENT & self.mask) & 1
        return float(np.mean(self.homes == parity ^ self.homes[:, :1]))

    def __repr__(self) -> str:
        heading, second = f"Measured on {self.gpu}, {self.date}:", sum(self.sides)
        if not second:
            return f"{heading} no clear split, so step09 will take its tiles in row-major order."
        near, far = (np.median(self.cycles[self.is_far == crossing]) for crossing in (False, True))
        return (
            f"{heading}\n  {len(self.sides) - second} SMs on side 0 and {second} on side 1\n"
            f"  an atomic takes {near:.0f} cycles from its own side and {far:.0f} from the other\n"
            f"  the parity of address & {self.mask:#x} gives {self.explained:.1%} of the homes"
        )

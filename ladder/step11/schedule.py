"""A tile order under which a wave is nearly square."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from common.device import dsl
from ladder.step10.roles import Persistent


@dataclass(frozen=True)
class Strips(Persistent):
    """Cut C into strips of `width` tiles, and go all the way down one before starting the next."""

    width: int = 16

    def __post_init__(self) -> None:
        if not 1 <= self.width <= 1024:
            raise ValueError(f"width is {self.width}, and must be from 1 to 1024 tiles")

    def place(self, turn: dsl.Int32, rows: dsl.Int32, columns: dsl.Int32) -> tuple[Any, Any]:
        left = turn // (self.width * rows) * self.width
        within, remainder = turn - left * rows, columns % self.width
        # The last strip may be narrower. No strip has width 0, even past the last tile.
        narrow = (left + remainder == columns) & (remainder != 0)
        width = self.width - narrow * (self.width - remainder)
        return within // width, left + within % width

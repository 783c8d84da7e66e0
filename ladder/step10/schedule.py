"""The first SM120 kernel's schedule."""

from dataclasses import dataclass

from common.schedule import RowMajor


@dataclass(frozen=True)
class Persistent(RowMajor):
    """One CTA on each SM, and a fixed share of the tiles for each."""

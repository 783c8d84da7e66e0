"""The pictures that notebooks draw of a step."""

from ladder.show.limits import bounds
from ladder.show.pictures import shared_memory, waves
from ladder.show.speed import comparison, find_record, throughput

__all__ = ["bounds", "comparison", "find_record", "shared_memory", "throughput", "waves"]

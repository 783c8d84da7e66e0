"""The pictures that notebooks draw of a step."""

from ladder.show.pictures import bounds, shared_memory, waves
from ladder.show.speed import comparison, find_record, throughput

__all__ = ["bounds", "comparison", "find_record", "shared_memory", "throughput", "waves"]

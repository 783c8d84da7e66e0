"""Words through which threads synchronise: a release writes one, and an acquire reads it.

A thread that polls a flag is shown its values one after another, as a GPU may show them. So it
leaves its loop at the first value that will do, and has then acquired only what that value
promises. A wait for too little is found even when the rest happens to be there already.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from common.emulator.races.clocks import Clock, Timeline, joined
from common.emulator.races.threads import Message, Order

_HISTORY = 16


class _Write(NamedTuple):
    number: int
    value: bytes
    clocks: dict[Hashable, Clock | None]
    """What has been released so far, by who may acquire it."""
    writer: Timeline | None


class Flags:
    """A launch's. A word becomes a flag when something is first released through it."""

    def __init__(self) -> None:
        self.writes = 0
        self._histories: dict[Hashable, deque[_Write]] = {}

    def write(
        self, word: Hashable, old: bytes, new: bytes, order: Order, lane: int, scope: int | None,
        update: bool,
    ) -> None:  # fmt: skip
        """An `update` is an atomic, which hands on what it found as well. A store does not."""
        message, history = order.send(1 << lane, scope), self._history(word, old)
        if history is None:
            if not any(message):
                return
            history = self._histories[word] = deque([_Write(0, old, {}, None)], _HISTORY)
        last, writer = history[-1], order.timeline
        clocks = last.clocks if update or last.writer is writer else {}
        if any(message):
            clocks = {**clocks}
            for audience, clock in zip(_audiences(writer), message, strict=True):
                clocks[audience] = joined(clocks.get(audience), clock)
        self.writes += 1
        history.append(_Write(self.writes, new, clocks, writer))
        order.see_flags(1 << lane, self.writes)

    def read(
        self, word: Hashable, value: bytes, order: Order, lanes: int, scope: int | None, polls: bool
    ) -> bytes:
        """What these lanes see of a word that now holds `value`."""
        if (history := self._history(word, value)) is None:
            return value
        seen = history[-1]
        if polls:
            horizon = order.clock(lanes).horizon
            seen = next((write for write in history if write.number > horizon), seen)
        message: Message = [*map(seen.clocks.get, _audiences(order.timeline))]
        order.receive(lanes, message, scope)
        order.see_flags(lanes, seen.number)
        return seen.value

    def _history(self, word: Hashable, value: bytes) -> deque[_Write] | None:
        history = self._histories.get(word)
        if history and history[-1].value != value:  # An ordinary store has reset it.
            del self._histories[word]
            return None
        return history


def _audiences(timeline: Timeline) -> tuple[Hashable, ...]:
    return ("CTA", timeline.cta), ("cluster", timeline.cluster), "GPU"

"""The plan of a CTA's shared memory: barriers first, then buffers, each with a name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

from common.device import dsl, mbarrier
from common.device.ring import Cursor, Ring
from common.sizes import round_up


@dataclass(frozen=True)
class Barriers:
    """A ring's barriers, and how many arrivals end a phase of each."""

    slots: int
    ready_arrivals: int = 1
    free_arrivals: int = 1

    @property
    def bytes(self) -> int:
        return 2 * self.slots * mbarrier.BYTES


@dataclass(frozen=True)
class Buffer:
    slot_bytes: int
    slots: int = 1
    align: int = 1024
    """The 128-byte swizzle repeats every 1024 bytes, counted from address 0."""

    @property
    def bytes(self) -> int:
        return self.slots * self.slot_bytes


@dataclass(frozen=True)
class Slots(dsl.Fixed):
    """A buffer inside a kernel: `buffer[slot]` is that slot's address."""

    address: dsl.Int32
    slot_bytes: int

    def __getitem__(self, slot: dsl.Int32) -> dsl.Int32:
        return self.address + slot * self.slot_bytes


@dataclass(frozen=True)
class SharedPlan:
    rings: Mapping[str, Barriers]
    buffers: Mapping[str, Buffer]

    @cached_property
    def spans(self) -> dict[str, range]:
        """The bytes of each ring's barriers and of each buffer, in address order."""
        spans, end = {}, 0
        for name, ring in self.rings.items():
            spans[f"{name} barriers"] = range(end, end := end + ring.bytes)
        for name, buffer in self.buffers.items():
            start = round_up(end, buffer.align)
            spans[name] = range(start, end := start + buffer.bytes)
        return spans

    @property
    def bytes(self) -> int:
        return max(span.stop for span in self.spans.values())

    def with_buffers(self, small: Mapping[str, Buffer]) -> SharedPlan:
        """They go first, where the barriers leave room before the first aligned buffer."""
        return SharedPlan(self.rings, {**small, **self.buffers})

    def rings_at(self, base: dsl.Int32, kind: type[Ring] = Ring) -> SimpleNamespace:
        return SimpleNamespace(**{name: self._ring(name, base, kind) for name in self.rings})

    def buffers_at(self, base: dsl.Int32) -> SimpleNamespace:
        return SimpleNamespace(
            **{
                name: Slots(base + self.spans[name].start, buffer.slot_bytes)
                for name, buffer in self.buffers.items()
            }
        )

    def init_barriers(self, base: dsl.Int32) -> None:
        for name, plan in self.rings.items():
            ring = self._ring(name, base)
            for slot in range(plan.slots):
                mbarrier.init(ring.ready(Cursor(slot, 0)), plan.ready_arrivals)
                mbarrier.init(ring.free(Cursor(slot, 0)), plan.free_arrivals)
        mbarrier.fence_inits()

    def _ring(self, name: str, base: dsl.Int32, kind: type[Ring] = Ring) -> Ring:
        return kind(base + self.spans[f"{name} barriers"].start, self.rings[name].slots)

    @cached_property
    def parts(self) -> dict[str, range]:
        """The bytes of each barrier and of each slot, under the name that a fault gives it."""
        parts: dict[str, range] = {}
        for name, ring in self.rings.items():
            labels = [
                f"{name}.{side}[{i}]" for side in ("ready", "free") for i in range(ring.slots)
            ]
            parts |= _cut(self.spans[f"{name} barriers"], labels)
        for name, buffer in self.buffers.items():
            parts |= _cut(self.spans[name], [f"{name}[{slot}]" for slot in range(buffer.slots)])
        return parts


def _cut(span: range, labels: list[str]) -> dict[str, range]:
    size = len(span) // max(1, len(labels))
    return {label: span[index * size :][:size] for index, label in enumerate(labels)}

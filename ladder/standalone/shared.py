"""A standalone kernel's shared memory: from its declaration to the addresses that its body sees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from common.device import dsl, memory
from common.device.shared import Barriers, Buffer, SharedPlan

Declaration = int | Buffer | Barriers

_SWIZZLE_SPAN, _BOX_ALIGNMENT, _CHUNK = 1024, 128, 16


@dataclass(frozen=True)
class Layout:
    """By name: a size in bytes, a `Buffer` of slots, or the `Barriers` of a ring."""

    parts: Mapping[str, Declaration]

    def __post_init__(self) -> None:
        if not isinstance(self.parts, Mapping):
            raise TypeError(f'shared is a dict such as {{"tile": 4096}}, and not {self.parts!r}')
        for name, part in self.parts.items():
            if not isinstance(name, str) or not name.isidentifier():
                raise ValueError(f"{name!r} cannot name a part of shared memory")
            if not isinstance(part, Declaration):
                raise TypeError(
                    f"shared[{name!r}] is {part!r}. Give its bytes as an int, or a Buffer or "
                    "Barriers from common.device.shared"
                )
            size = part if isinstance(part, int) else part.bytes
            if not isinstance(size, int) or size < 1:
                raise ValueError(f"shared[{name!r}] has {size} bytes, and needs a whole number")

    @cached_property
    def plan(self) -> SharedPlan:
        rings = {name: part for name, part in self.parts.items() if isinstance(part, Barriers)}
        buffers = {
            name: Buffer(part, align=_alignment(part)) if isinstance(part, int) else part
            for name, part in self.parts.items()
            if not isinstance(part, Barriers)
        }
        # The loosest first, so that little is lost to padding.
        return SharedPlan(rings, dict(sorted(buffers.items(), key=lambda item: item[1].align)))

    @property
    def bytes(self) -> int:
        return self.plan.bytes if self.parts else 0

    @property
    def names(self) -> dict[str, range]:
        """For faults. What was declared by its size has no slots to number."""
        plain = {f"{name}[0]": name for name, part in self.parts.items() if isinstance(part, int)}
        return {plain.get(name, name): span for name, span in self.plan.parts.items()}


def _alignment(size: int) -> int:
    """Enough for anything of that size: a swizzled tile, a TMA box, or a barrier or vector."""
    return _SWIZZLE_SPAN if size >= 256 else _BOX_ALIGNMENT if size >= _CHUNK else _CHUNK


class Shared(dsl.Fixed):
    """The body's first parameter. Each part is an address, an array of slots, or a `Ring`."""

    def __init__(self, layout: Layout) -> None:
        self._plan, self._base = layout.plan, memory.shared_base()
        self._parts = vars(self._plan.rings_at(self._base))
        for name, slots in vars(self._plan.buffers_at(self._base)).items():
            self._parts[name] = slots.address if isinstance(layout.parts[name], int) else slots

    def __getattr__(self, name: str) -> Any:
        parts = vars(self).get("_parts", {})
        if name not in parts:
            raise AttributeError(f"shared memory has no `{name}`. It declares {[*parts]}")
        return parts[name]

    def init_rings(self) -> None:
        """One thread sets up every ring's barriers, with the arrivals that `Barriers` gave."""
        self._plan.init_barriers(self._base)

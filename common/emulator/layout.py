"""Where a kernel's parameters and variables lie in their state spaces."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from common.emulator.faults import PtxError
from common.emulator.memory import Region
from common.emulator.numerics import TYPES
from common.emulator.registers import constant
from common.emulator.syntax import Entry, Number, Variable, Vector
from common.runtime.targets import RESERVED_SHARED
from common.sizes import round_up

_GAP = 1024
"""A whole swizzle pattern, so that no variable's alignment or banks change."""
_MOST_GAPS = 16
"""With these, the largest shared memory still lies within a matrix descriptor's reach."""


def size_of(variable: Variable) -> int:
    if variable.type not in TYPES:
        raise PtxError(f"there is no type .{variable.type}", variable.line)
    return TYPES[variable.type].itemsize * variable.elements


class Layout:
    def __init__(self, entry: Entry) -> None:
        self.offsets: dict[Variable, int] = {}
        self.parameter_bytes = self._place(entry.parameters, 0)
        self.local_bytes = round_up(self._place(_in(entry, "local"), 0), 16)

        # Every unsized array is dynamic shared memory, which follows the static variables.
        shared = _in(entry, "shared")
        dynamic = [variable for variable in shared if not variable.elements]
        static = [variable for variable in shared if variable.elements]
        self.gaps: list[range] = []
        """Shared addresses between two variables, which only an overrun reaches."""
        self._static_end = RESERVED_SHARED
        for variable in static:
            self._static_end = end = self._place([variable], self._static_end)
            if (dynamic or variable is not static[-1]) and len(self.gaps) < _MOST_GAPS:
                self.gaps.append(range(end, end + _GAP))
                self._static_end += _GAP
        align = max((variable.align for variable in dynamic), default=0)
        self._dynamic_start = round_up(self._static_end, max(16, align))
        self.offsets.update(dict.fromkeys(dynamic, self._dynamic_start))
        self._globals = _in(entry, "global") + _in(entry, "const")

    def shared_span(self, dynamic: int) -> int:
        """From the first variable to the end of the last, with the gaps."""
        return (self._dynamic_start + dynamic if dynamic else self._static_end) - RESERVED_SHARED

    def shared_bytes(self, dynamic: int) -> int:
        """What a GPU would allocate."""
        return self.shared_span(dynamic) - _GAP * len(self.gaps)

    def module_variables(self) -> dict[str, Region]:
        """Fresh copies of the module's global and constant variables."""
        return {variable.name: _initialised(variable) for variable in self._globals}

    def _place(self, variables: Iterable[Variable], end: int) -> int:
        for variable in variables:
            size = size_of(variable)
            self.offsets[variable] = round_up(end, variable.align or TYPES[variable.type].itemsize)
            end = self.offsets[variable] + size
        return end


def _in(entry: Entry, space: str) -> list[Variable]:
    return [variable for variable in entry.memory if variable.space == space]


def _initialised(variable: Variable) -> Region:
    size, initial = size_of(variable), variable.initial
    spare = np.zeros(size + 256, np.uint8)
    data = spare[-spare.ctypes.data % 256 :][:size]
    items = initial.items if isinstance(initial, Vector) else [initial] if initial else []
    if len(items) > variable.elements:
        raise PtxError(f"{variable.name} has more initial values than elements", variable.line)
    dtype = TYPES[variable.type]
    for index, item in enumerate(items):
        if not isinstance(item, Number):
            raise PtxError(f"only numbers may initialise {variable.name}", variable.line)
        data.view(dtype)[index] = constant(item, dtype)[0]
    return Region(variable.name, data.ctypes.data, data)

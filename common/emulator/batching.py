"""Run like instructions of a straight stretch of arithmetic as one NumPy call.

On 32 values a call costs far more than its work, and unrolled kernels repeat each instruction
many times over. Such a stretch touches only registers, so nothing can see it reordered.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from common.emulator.decoder import Elementwise, Reader
from common.emulator.lanes import WARP, Lanes
from common.emulator.warp import Instruction, Run, Warp

_SHORTEST = 4


def fuse(
    code: list[Instruction], arithmetic: Sequence[Elementwise | None], targets: set[int]
) -> list[Instruction]:
    """`code`, with the first instruction of each stretch standing for all of it."""
    fused = [*code]
    for stretch in _stretches(arithmetic, targets):
        runs = [
            code[batch[0]].run if len(batch) == 1 else _together([stretch[pc] for pc in batch])
            for batch in _batches(code, stretch)
        ]
        first, reads = min(stretch), frozenset().union(*(code[pc].reads for pc in stretch))
        fused[first] = code[first]._replace(run=_in_turn(runs), reads=reads, length=len(stretch))
    return fused


def _stretches(
    arithmetic: Sequence[Elementwise | None], targets: set[int]
) -> Iterator[dict[int, Elementwise]]:
    stretch: dict[int, Elementwise] = {}
    for pc, operation in enumerate([*arithmetic, None]):
        if not operation or pc in targets:
            if len(stretch) >= _SHORTEST:
                yield stretch
            stretch = {}
        if operation:
            stretch[pc] = operation


def _batches(code: list[Instruction], stretch: dict[int, Elementwise]) -> Iterator[list[int]]:
    """Put each instruction at the earliest level after all that it depends on or would disturb."""
    written: dict[int | None, int] = defaultdict(int)
    used: dict[int | None, int] = defaultdict(int)
    levels: dict[int, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for pc, operation in stretch.items():
        target, reads = operation.destination, code[pc].reads
        level = 1 + max(used[target], written[target], *(written[slot] for slot in reads))
        written[target] = level
        for slot in reads:
            used[slot] = max(used[slot], level)
        levels[level][operation.kind].append(pc)
    return itertools.chain.from_iterable(levels[level].values() for level in sorted(levels))


def _together(operations: list[Elementwise]) -> Run:
    function, writers = operations[0].function, [operation.write for operation in operations]
    columns = [_column(operations, place) for place in range(len(operations[0].readers))]
    slots = [op.destination for op in operations if op.destination is not None]
    stored, *other_types = {operation.stored for operation in operations}

    def run(warp: Warp, lanes: Lanes) -> None:
        rows = function(*[read(warp) for read in columns]).reshape(-1, WARP)
        if (
            lanes.bits == warp.live
            and not other_types
            and stored is not None
            and stored.itemsize == rows.itemsize
        ):
            # The usual case, with nothing to convert or to mask register by register.
            for slot, values in zip(slots, rows.view(stored), strict=True):
                warp.regs[slot] = values
        else:
            for write, values in zip(writers, rows, strict=True):
                write(warp, lanes, values)

    return run


def _column(operations: list[Elementwise], place: int) -> Reader:
    """A reader of one operand of all the operations, end to end."""
    sources = [operation.sources[place] for operation in operations]
    if len(numbers := [each for each in sources if isinstance(each, np.ndarray)]) == len(sources):
        values = np.concatenate(numbers)
        return lambda warp: values
    registers = [each for each in sources if isinstance(each, tuple)]
    if len(registers) == len(sources) and len({each[1:] for each in registers}) == 1:
        pick, dtype = operator.itemgetter(*(each[0] for each in registers)), registers[0][2]
        return lambda warp: np.concatenate(pick(warp.regs)).view(dtype)
    readers = [operation.readers[place] for operation in operations]
    return lambda warp: np.concatenate([read(warp) for read in readers])


def _in_turn(runs: list[Run]) -> Run:
    def run(warp: Warp, lanes: Lanes) -> None:
        for each in runs:
            each(warp, lanes)

    return run

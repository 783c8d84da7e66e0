"""A build's SASS as instructions and loops, and the cycles that its warps take to issue them."""

from __future__ import annotations

import functools
import re
import struct
from typing import NamedTuple

import networkx

from common.runtime.toolchain import Build
from common.sizes import ceil_div

SCHEDULERS = 4
"""An SM has four, and each issues one instruction a cycle, from one of its own warps."""
INSTRUCTION_BYTES = 16

_LINE = re.compile(
    r"^(?P<label>\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(?:(?P<predicate>@!?\w+)\s+)?"
    r"(?P<opcode>[A-Z][\w.]*)\s*(?P<operands>.*?)\s*;",
    re.MULTILINE,
)


class Instruction(NamedTuple):
    address: int
    predicate: str
    opcode: str
    """With its modifiers."""
    operands: str
    stall: int
    """The cycles before its warp may issue again. Waits for a scoreboard come on top."""
    target: int | None
    """Where it branches to."""

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def is_mma(self) -> bool:
        return self.name.endswith("MMA")

    @property
    def is_barrier_wait(self) -> bool:
        return self.opcode.startswith("SYNCS.PHASECHK")


class Loop(NamedTuple):
    """One pass through a loop, without the retries of waits that ptxas has moved out of line."""

    instructions: tuple[Instruction, ...]

    @property
    def mmas(self) -> int:
        return sum(each.is_mma for each in self.instructions)

    @property
    def stall_cycles(self) -> int:
        return sum(each.stall for each in self.instructions)


@functools.lru_cache(maxsize=64)
def instructions(build: Build) -> tuple[Instruction, ...]:
    lines, labels = list[re.Match[str]](), {}
    for line in _LINE.finditer(build.sass):
        if line["label"]:
            labels[line["label"]] = len(lines) * INSTRUCTION_BYTES
        else:
            lines.append(line)
    # The stall is bits 105 to 108 of an instruction, as meta-pytorch/ptxv's sass-ctrl.md has it.
    words = struct.iter_unpack("<8xQ", machine_code(build))
    found = []
    for index, (line, (upper,)) in enumerate(zip(lines, words, strict=False)):
        label = re.search(r"\.L\w+", line["operands"]) if line["opcode"][:3] == "BRA" else None
        parts = line["predicate"] or "", line["opcode"], line["operands"]
        target = labels[label[0]] if label else None
        found.append(Instruction(index * INSTRUCTION_BYTES, *parts, upper >> 41 & 15, target))
    return tuple(found)


@functools.lru_cache(maxsize=64)
def loops(build: Build) -> tuple[Loop, ...]:
    """Every natural loop, in the order of their first addresses."""
    code = instructions(build)
    flow = networkx.DiGraph(
        (each.address, successor) for each in code for successor in _successors(each)
    )
    dominators = networkx.DiGraph(
        (above, below) for below, above in networkx.immediate_dominators(flow, 0).items()
    )
    latches: dict[int, list[int]] = {}
    for each in code:
        head = each.target
        jumps_back = head is not None and head <= each.address and each.address in dominators
        if head is not None and jumps_back and networkx.has_path(dominators, head, each.address):
            latches.setdefault(head, []).append(each.address)

    found = []
    for head, ends in sorted(latches.items()):
        inside = flow.subgraph(range(head + INSTRUCTION_BYTES, max(ends) + 1, INSTRUCTION_BYTES))
        feeding = (networkx.ancestors(inside, end) for end in ends if end != head)
        body = sorted({head, *ends}.union(*feeding))
        found.append(Loop(tuple(code[address // INSTRUCTION_BYTES] for address in body)))
    return tuple(found)


def main_loop(build: Build) -> Loop | None:
    """Of the innermost loops that wait at an mbarrier and issue MMAs, the one with the most."""
    waiting = [
        loop
        for loop in loops(build)
        if loop.mmas and any(each.is_barrier_wait for each in loop.instructions)
    ]
    innermost = [
        loop
        for loop in waiting
        if not any(set(other.instructions) < set(loop.instructions) for other in waiting)
    ]
    return max(innermost, key=lambda loop: loop.mmas, default=None)


def machine_code(build: Build) -> bytes:
    return _section(build.cubin, f".text.{build.entry}")


def _successors(instruction: Instruction) -> list[int]:
    # A branch may take a second predicate among its operands.
    is_conditional = instruction.predicate or "," in instruction.operands
    leaves = instruction.name in ("BRA", "EXIT", "RET") and not is_conditional
    following = [] if leaves else [instruction.address + INSTRUCTION_BYTES]
    return following if instruction.target is None else [*following, instruction.target]


def _section(elf: bytes, name: str) -> bytes:
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * size) for index in range(count)]
    names = headers[names_index][1]
    return next(
        elf[start : start + length]
        for name_offset, start, length in headers
        if elf.startswith(name.encode() + b"\0", names + name_offset)
    )


class Issue(NamedTuple):
    """In cycles, for one tile."""

    least: float
    """The busiest warp's stalls, or the busiest scheduler's instructions if those are more."""
    in_turn: float
    """The stalls of all that scheduler's warps, less the MMAs' own, which the tensor cores set."""


def issue_cycles(build: Build, mmas_a_warp: float, mma_warps: int, stages: float) -> Issue | None:
    """`stages` is how many slots of the ring a tile takes. None if there is no main loop."""
    if not (main := main_loop(build)):
        return None
    sharing = [(main, mmas_a_warp / main.mmas)] * ceil_div(mma_warps, SCHEDULERS)
    apart: list[tuple[Loop, float]] = []
    for loop in _helper_loops(build):
        if _has(loop, "UTMALDG"):  # A loader waits once a stage, however far it is unrolled.
            passes = stages / sum(each.is_barrier_wait for each in loop.instructions)
            (sharing if mma_warps >= SCHEDULERS else apart).append((loop, passes))
        elif _has(loop, "LDS"):  # A warpgroup rewrites each stage, with a warp on each scheduler.
            sharing.append((loop, stages))
    busiest_warp = max(passes * loop.stall_cycles for loop, passes in (*sharing, *apart))
    instructions = sum(passes * len(loop.instructions) for loop, passes in sharing)
    in_turn = sum(
        passes * sum(1 if each.is_mma else each.stall for each in loop.instructions)
        for loop, passes in sharing
    )
    return Issue(max(busiest_warp, instructions), in_turn)


def drain_cycles(build: Build) -> float:
    """The stalls of one tile's epilogue, which is what the loop over tiles holds besides MMAs."""
    every, main = loops(build), main_loop(build)
    if from_tmem := [loop.stall_cycles for loop in every if _has(loop, "LDTM")]:
        return max(from_tmem)
    if not main:
        return 0
    around = (loop for loop in every if set(loop.instructions) > set(main.instructions))
    tile = max(around, key=lambda loop: loop.stall_cycles, default=main)
    return max(0, tile.stall_cycles - main.stall_cycles * tile.mmas / main.mmas)


def _has(loop: Loop, *names: str) -> bool:
    return any(each.name in names for each in loop.instructions)


def _helper_loops(build: Build) -> list[Loop]:
    """The innermost that wait at a barrier, and then start copies or write to shared memory."""
    found = [
        loop
        for loop in loops(build)
        if not loop.mmas and _has(loop, "UTMALDG", "STS", "STSM")
        if any(each.is_barrier_wait for each in loop.instructions)
    ]
    return [
        loop
        for loop in found
        if not any(set(other.instructions) < set(loop.instructions) for other in found)
    ]

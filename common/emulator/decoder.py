"""What an instruction family is given to turn one statement into a function of a warp.

A family takes the modifiers that it understands. One that is left over is an error, so the
emulator never runs an instruction as if it were a similar one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from common.emulator.faults import KernelFault, PtxError, Site
from common.emulator.lanes import EVERY_LANE, WARP, Lanes
from common.emulator.memory import RANK_SHIFT
from common.emulator.numerics import PRED, S64, TYPES, U32, U64, Array, DType, bits_of
from common.emulator.registers import CLOCKS, SPECIAL, constant
from common.emulator.syntax import Address, Name, Number, Operand, Statement, Variable, Vector
from common.emulator.warp import Run, Warp

if TYPE_CHECKING:
    from common.emulator.program import Program

Reader = Callable[[Warp], Array]
LaneReader = Callable[[Warp, int], int]
Writer = Callable[[Warp, Lanes, Array], None]
Family = Callable[["Op"], Run]
Source = Array | tuple[int, DType, DType] | None
"""An immediate; or a register's slot, its type, and one of its width to view it as; or neither."""
Kind = TypeVar("Kind")

FAMILIES: dict[str, list[tuple[Collection[str] | None, Family]]] = {}


def instruction(*names: str, types: Collection[str] | None = None) -> Callable[[Family], Family]:
    """Register the decoder of opcodes that begin with one of `names` and have one of `types`."""

    def register(family: Family) -> Family:
        for name in names:
            FAMILIES.setdefault(name, []).append((types, family))
        return family

    return register


class Elementwise(NamedTuple):
    """An instruction that only maps registers to a register, lane by lane."""

    kind: Hashable
    """Instructions of one kind have the same `function`, and can share a call of it."""
    function: Callable[..., Array]
    readers: list[Reader]
    write: Writer
    destination: int | None
    stored: DType | None = None
    """The type in which the destination is kept."""
    sources: Sequence[Source] = ()


def nothing(warp: Warp, lanes: Lanes) -> None:
    """A hint, or an ordering that the emulator always keeps."""


class Op:
    def __init__(self, program: Program, statement: Statement, site: Site, name: str) -> None:
        self.program, self.site, self.name = program, site, name
        self.modifiers = statement.opcode[len(name) :].split(".")[1:]
        self.members: LaneReader | None = None
        self.reads: set[int] = set()
        self.writes: set[int] = set()
        self.targets: list[int] = []
        self.arithmetic: Elementwise | None = None
        self.guarded = bool(statement.guard)
        self._statement = statement

    def error(self, problem: str) -> PtxError:
        return PtxError(f"`{self.site.opcode}` {problem}", self.site.ptx_line)

    # Modifiers.

    def take(self, *choices: str) -> str | None:
        found = next((modifier for modifier in self.modifiers if modifier in choices), None)
        if found:
            self.modifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise self.error(f"is modelled only with one of .{', .'.join(choices)}")

    def ignore(self, *hints: str) -> None:
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in hints]

    def dtype(self, choices: Collection[str] = TYPES) -> DType:
        return TYPES[self.need(*choices)]

    def need_target(self, *families: str) -> None:
        if self.program.target.family not in families or self.program.entry.target[-1:] not in "af":
            raise self.error(f"does not exist on {self.program.entry.target}")

    def converged(self, members: Operand | None = None) -> None:
        """The instruction runs once these lanes, or else the whole warp, have all reached it."""
        self.ignore("sync", "aligned")
        self.members = self.lane_value(members) if members else lambda warp, lane: EVERY_LANE

    def whole_warp(self) -> None:
        """Every lane has a part in it, so the ISA leaves it undefined once any has exited."""
        self.converged()

        def members(warp: Warp, lane: int) -> int:
            if warp.live != EVERY_LANE:
                lanes = warp.live.bit_count()
                detail = f"{self.name} needs all {WARP} lanes, and this warp has only {lanes}"
                raise KernelFault("inactive lane", detail)
            return warp.live

        self.members = members

    # Operands.

    def operands(self, least: int, most: int | None = None) -> tuple[Operand, ...]:
        operands = self._statement.operands
        if not least <= len(operands) <= (most or least):
            wanted = f"{least} to {most}" if most else least
            raise self.error(f"takes {wanted} operands, not {len(operands)}")
        return operands

    def expect(self, operand: Operand | None, kind: type[Kind]) -> Kind:
        if not isinstance(operand, kind):
            found = type(operand).__name__.lower()
            raise self.error(f"needs an operand of kind {kind.__name__.lower()}, not {found}")
        return operand

    def items(self, operand: Operand, count: int) -> tuple[Operand, ...]:
        items = operand.items if isinstance(operand, Vector) else (operand,)
        if len(items) != count:
            raise self.error(f"needs a vector of {count} operands, not {len(items)}")
        return items

    def immediate(self, operand: Operand) -> int:
        return int(self.expect(operand, Number).value)

    def label(self, operand: Operand) -> int:
        name = self.expect(operand, Name).text
        if (target := self._statement.scope.label(name)) is None:
            raise self.error(f"names the unknown label {name}")
        self.program.branch_targets.add(target)
        self.targets.append(target)
        return target

    def labels(self, operand: Operand) -> list[int]:
        name = self.expect(operand, Name).text
        if (labels := self._statement.scope.label_list(name)) is None:
            raise self.error(f"names {name}, which is no .branchtargets")
        return [*map(self.label, labels)]

    def variable(self, operand: Operand) -> Variable | None:
        return self._statement.scope.variable(operand.text) if isinstance(operand, Name) else None

    def read(self, operand: Operand, dtype: DType) -> Reader:
        """A register wider than `dtype` gives its low bits."""
        if isinstance(operand, Number):
            value = constant(operand, dtype)
            return lambda warp: value
        name = self.expect(operand, Name)
        if name.text in CLOCKS:
            return lambda warp: np.full(WARP, int(warp.time)).astype(dtype)
        slot = self._source_slot(name)
        stored, bits = self.program.registers.dtype(slot), bits_of(dtype)
        self._check_width(name, stored, dtype)
        if name.negated:
            return lambda warp: ~warp.regs[slot]
        if name.offset:
            offset = constant(Number(name.offset), bits)
            return lambda warp: (warp.regs[slot].astype(bits) + offset).view(dtype)
        if stored == dtype:
            return lambda warp: warp.regs[slot]
        if stored == bits:
            return lambda warp: warp.regs[slot].view(dtype)
        return lambda warp: warp.regs[slot].astype(bits).view(dtype)

    def write(self, operand: Operand, dtype: DType) -> Writer:
        """A register wider than `dtype` is extended, with the sign if `dtype` has one."""
        name = self.expect(operand, Name)
        if name.text == "_":
            return lambda warp, lanes, values: None
        self.writes.add(slot := self.destination(name))
        stored = self.program.registers.dtype(slot)
        self._check_width(name, stored, dtype)
        same_width, source = (
            stored.itemsize == dtype.itemsize,
            dtype if dtype.kind == "i" else bits_of(dtype),
        )

        def write(warp: Warp, lanes: Lanes, values: Array) -> None:
            if values.dtype is not stored:
                values = values.view(stored) if same_width else values.view(source).astype(stored)
            if lanes.bits != warp.live:  # What lanes that have exited hold does not matter.
                values = np.where(lanes.mask, values, warp.regs[slot])
            warp.regs[slot] = values

        return write

    def destination(self, operand: Operand) -> int:
        name = self.expect(operand, Name)
        variable = self.variable(name)
        if not variable or variable.space != "reg" or variable.type not in TYPES:
            is_special = name.text.startswith(("%envreg", "%reserved_smem"))
            why = "the emulator does not model" if is_special else "is not a declared register"
            raise self.error(f"names {name.text}, which {why}")
        return self.program.registers.slot((variable, name.text), TYPES[variable.type])

    def lane_value(self, operand: Operand, dtype: DType = U32) -> LaneReader:
        read = self.read(operand, dtype)
        return lambda warp, lane: read(warp).item(lane)

    def address(self, operand: Operand) -> Reader:
        """Each lane's address, as int64."""
        base = self.expect(operand, Address).base
        read = self.read(base, self._address_type(base))
        return lambda warp: read(warp).astype(S64)

    def lane_address(self, operand: Operand) -> LaneReader:
        base = self.expect(operand, Address).base
        if isinstance(base, Number):
            return self.lane_value(base, U64)
        dtype, offset = self._address_type(base), base.offset
        read, wrap = self.read(Name(base.text), dtype), 1 << 8 * dtype.itemsize
        return lambda warp, lane: (read(warp).item(lane) + offset) % wrap

    def elementwise(
        self, function: Callable[..., Array], result: DType, *sources: DType, settings: int = 0
    ) -> Run:
        """The instruction `d, a, b, ...` that sets `d = function(a, b, ...)` in each lane.

        `function` must take arrays of any length. `settings` counts immediates after its inputs.
        """
        destination, *operands = self.operands(1 + len(sources) + settings)
        write = self.write(destination, result)
        readers = list(map(self.read, operands, sources))
        # A move must keep its very array, which a wgmma in flight may still fill.
        kind = self.site if self.name == "mov" else (self.site.opcode, *operands[len(sources) :])
        slot = self.destination(destination) if self.variable(destination) else None
        stored = None if slot is None else self.program.registers.dtype(slot)
        plain = [*map(self._source, operands, sources)]
        self.arithmetic = Elementwise(kind, function, readers, write, slot, stored, plain)
        if len(readers) == 1:
            (a,) = readers
            return lambda warp, lanes: write(warp, lanes, function(a(warp)))
        if len(readers) == 3:
            a, b, c = readers
            return lambda warp, lanes: write(warp, lanes, function(a(warp), b(warp), c(warp)))
        if len(readers) == 2:
            a, b = readers
            return lambda warp, lanes: write(warp, lanes, function(a(warp), b(warp)))
        return lambda warp, lanes: write(warp, lanes, function(*[read(warp) for read in readers]))

    def _source(self, operand: Operand, dtype: DType) -> Source:
        if isinstance(operand, Number):
            return constant(operand, dtype)
        name = self.expect(operand, Name)
        if name.text in CLOCKS or name.negated or name.offset:
            return None
        stored = self.program.registers.dtype(slot := self._source_slot(name))
        return (slot, stored, dtype) if stored.itemsize == dtype.itemsize else None

    def _address_type(self, base: Name | Number) -> DType:
        variable = self.variable(base)
        narrow = variable and variable.space == "reg" and variable.type[1:] == "32"
        return U32 if narrow else U64

    def _source_slot(self, name: Name) -> int:
        registers, variable = self.program.registers, self.variable(name)
        if variable is None and name.text in SPECIAL:
            return registers.slot(name.text, U32, SPECIAL[name.text])
        if variable is None or variable.space == "reg":
            self.reads.add(slot := self.destination(name))
            return slot
        # Any other variable stands for its address.
        if variable.space in ("global", "const"):
            return registers.slot(variable, U64, lambda warp: warp.machine.symbols[name.text])
        offset = self.program.layout.offsets[variable]
        shift = RANK_SHIFT if variable.space == "shared" else None
        return registers.slot(
            variable, U64, lambda warp: offset | (warp.cta.rank << shift if shift else 0)
        )

    def _check_width(self, name: Name, stored: DType, dtype: DType) -> None:
        if (stored == PRED) != (dtype == PRED) or stored.itemsize < dtype.itemsize:
            raise self.error(f"cannot use {name.text} for a value of type {dtype}")
        if name.negated and dtype != PRED:
            raise self.error(f"cannot negate {name.text}, which is no predicate")

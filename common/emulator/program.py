"""A kernel, decoded once into one Python function for each instruction."""

from __future__ import annotations

import copy
import functools

from common.emulator import batching, instructions  # noqa: F401  (This registers the families.)
from common.emulator.config import target_named
from common.emulator.decoder import FAMILIES, Elementwise, Family, Op
from common.emulator.faults import PtxError, Site
from common.emulator.flow import Edges, Flow
from common.emulator.instructions.wgmma import guard_results
from common.emulator.lanes import Lanes
from common.emulator.layout import Layout
from common.emulator.memory import CHUNK
from common.emulator.numerics import PRED, with_subnormals
from common.emulator.observer import Observer, Probe
from common.emulator.races.rules import Manner
from common.emulator.registers import RegisterFile
from common.emulator.syntax import Entry, Scope, Statement
from common.emulator.warp import Instruction, Outcome, Run, Warp

_Decoded = tuple[Instruction, Elementwise | None, Edges]


class Program:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.target = target_named(entry.target)
        self.layout = Layout(entry)
        self.registers = RegisterFile()
        self.store_grain = CHUNK
        """The narrowest store that may reach shared memory. Races are tracked at this width."""
        self.global_store_grain = CHUNK
        self.manners: dict[Site, Manner] = {}
        """Of the instructions that are more than ordinary loads and stores."""
        self.takes_whole_sm = False
        """It uses TMEM or moves registers, and sharing either with another CTA is not modelled."""
        self.waits_for_launch = False
        """It has a griddepcontrol.wait."""
        self.wgmma_results: set[int] = set()
        """The registers in which wgmmas accumulate."""

        last = (
            entry.statements[-1]
            if entry.statements
            else Statement(None, "", (), Scope(), 1, None, 0)
        )
        statements = [*entry.statements, last._replace(guard=None, opcode="ret", operands=())]
        self.sites = [*map(_site, range(len(statements)), statements)]
        self.branch_targets: set[int] = set()
        code, arithmetic, edges = zip(*self._decode_all(statements), strict=True)
        self.flow = Flow(edges)
        volatile = [site for site, manner in self.manners.items() if manner.volatile_data]
        for site in self.flow.polls(volatile):
            self.manners[site] = self.manners[site]._replace(volatile_data=False)
        for site in self.flow.first_guesses():
            self.manners.setdefault(site, Manner(is_guess=True))
        self.code = batching.fuse(list(code), arithmetic, self.branch_targets)
        guard_results(self.code, self.flow, self.wgmma_results)

    def is_read(self, slot: int) -> bool:
        """Whether any instruction reads that register, as an operand or as an accumulator."""
        return self.flow.is_read(slot) or slot in self.wgmma_results

    def may_skip_fence(self, load: Site) -> bool:
        """Whether TMA is tolerated to refill what `load` has read, with no proxy fence between.

        On an H100 that goes wrong if the release can overtake the read. On an SM120 it has
        not been seen to, and FlashInfer's kernel releases a stage straight after its reads.
        """
        return self.entry.target.startswith("sm_12") or self.flow.ends_before_signal(load)

    def observed_by(self, observer: Observer) -> Program:
        """A copy with the observer's probes, so that a run without them pays nothing."""
        probes = [
            observer.probe(Op(self, statement, site, _family(statement)[0]))
            for statement, site in zip(self.entry.statements, self.sites, strict=False)
        ]
        observed = copy.copy(self)
        observed.code = [*self.code]
        for pc, instruction in enumerate(self.code):
            if found := [*filter(None, probes[pc : pc + instruction.length])]:
                observed.code[pc] = instruction._replace(run=_probed(found, instruction.run))
        return observed

    def _decode_all(self, statements: list[Statement]) -> list[_Decoded]:
        """One error lists each form that is not modelled, so that none is found only later."""
        decoded, errors = [], dict[str, PtxError]()
        for statement, site in zip(statements, self.sites, strict=True):
            try:
                decoded.append(self._decode(statement, site))
            except PtxError as error:
                errors.setdefault(site.opcode, error)
        if not errors:
            return decoded
        first, *rest = errors.values()
        first.args = ("\n".join(map(str, (first, *rest))),)
        raise first

    def _decode(self, statement: Statement, site: Site) -> _Decoded:
        name, family = _family(statement)
        op = Op(self, statement, site, name)
        run = family(op)
        if op.modifiers:
            raise op.error(f"has a modifier that the emulator does not model: .{op.modifiers[0]}")
        guard = op.read(statement.guard, PRED) if statement.guard else None
        decoded = Instruction(run, guard, op.members, frozenset(op.reads))
        predicate = op.destination(statement.guard) if statement.guard else None
        edges = Edges(site, op.reads, op.writes, op.targets, predicate, bool(op.arithmetic))
        return decoded, None if guard else op.arithmetic, edges


def _site(index: int, statement: Statement) -> Site:
    instruction = index, statement.opcode, statement.ptx_line
    caller = Site(*instruction, *statement.caller) if statement.caller else None
    return Site(*instruction, statement.file, statement.line, caller)


def _probed(probes: list[Probe], run: Run) -> Run:
    def probed(warp: Warp, lanes: Lanes) -> Outcome:
        for probe in probes:
            probe(warp, lanes)
        return run(warp, lanes)

    return probed


def _family(statement: Statement) -> tuple[str, Family]:
    """The decoder with the longest name that the opcode begins with."""
    words = statement.opcode.split(".")
    for length in range(len(words), 0, -1):
        name = ".".join(words[:length])
        for types, family in FAMILIES.get(name, ()):
            if types is None or words[-1] in types:
                return name, family
    raise PtxError(f"the emulator does not know `{statement.opcode}`", statement.ptx_line)


@functools.lru_cache(maxsize=16)
def load(ptx: str, kernel: str | None) -> Program:
    entries = _parse(ptx)
    if kernel is None and len(entries) == 1:
        (kernel,) = entries
    if not entries:
        raise PtxError("the PTX holds no .entry")
    if kernel not in entries:
        raise PtxError(f"choose a kernel with kernel=, from {list(entries)}")
    with with_subnormals():
        return Program(entries[kernel])


@functools.lru_cache(maxsize=4)
def _parse(ptx: str) -> dict[str, Entry]:
    from common.emulator.parser import parse  # A run on a GPU has no need of lark.

    return parse(ptx)

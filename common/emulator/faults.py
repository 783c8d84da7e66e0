"""What the emulator reports, and the lines of source that it names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from common.messages import without_traceback
from common.places import Place

Kind = Literal[
    "deadlock",
    "race",
    "race between lanes",
    "volatile race",
    "missing proxy fence",
    "missing tcgen05 fence",
    "uninitialised read",
    "out of bounds",
    "misaligned access",
    "wrong transaction count",
    "barrier misuse",
    "divergent barrier",
    "inactive lane",
    "illegal descriptor",
    "illegal instruction",
    "TMEM not freed",
    "exited CTA",
    "register pool",
    "launch limit",
    "instruction budget",
    "trap",
]
WAIVABLE: tuple[Kind, ...] = (
    "race",
    "race between lanes",
    "volatile race",
    "missing proxy fence",
    "missing tcgen05 fence",
    "uninitialised read",
    "divergent barrier",
    "inactive lane",
    "TMEM not freed",
    "exited CTA",
)
"""The kinds after which a run can go on."""
HOST_SIDE = "common/runtime/compiler.py"
"""The DSL credits a kernel's last instruction, and its branches, to the line that compiled it."""


class PtxError(ValueError):
    """The PTX is malformed, or uses something that the emulator does not model."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"PTX line {line}: {message}" if line else message)
        self.line = line

    def at(self, site: Site) -> PtxError:
        """For what only the value of an operand shows, and so is found in mid-run."""
        if self.line:
            return self
        source = f" ({site.place})" if site.file else ""
        return PtxError(f"`{site.opcode}`{source}: {self}", site.ptx_line)


@dataclass(frozen=True, eq=False)
class Site:
    """One instruction: its place in the program, in the PTX text and, if known, in the source."""

    index: int
    opcode: str
    ptx_line: int
    file: str | None
    line: int
    caller: Site | None = None
    """The kernel's own line, if this one is in a function that has been inlined there."""

    @property
    def place(self) -> str:
        return Place(self.file, self.line).name if self.file else f"PTX line {self.ptx_line}"

    @property
    def source(self) -> str:
        return Place(self.file, self.line).source if self.file else ""


class Party(NamedTuple):
    """Someone involved in a fault, with what they were doing, and where."""

    doing: str
    site: Site

    def __str__(self) -> str:
        site = self.site
        if site.opcode == "ret" and site.file == HOST_SIDE:
            return f"  {self.doing}\n    at the end of the kernel"
        lines = [f"  {self.doing}", f"    {site.place}: {site.source or site.opcode}"]
        if site.caller:
            lines.append(f"    called from {site.caller.place}: {site.caller.source}")
        return "\n".join(lines)


def hint(text: str, *parties: Party) -> str:
    """A likely cause, laid out as a fault is."""
    return "\n".join([f"hint: {text}", *map(str, parties)])


class KernelFault(RuntimeError):
    """A kernel did something that is wrong on a GPU, whether or not it would show there."""

    def __init__(self, kind: Kind, detail: str, *parties: Party, tolerated: bool = False) -> None:
        super().__init__(kind, detail, *parties)
        self.kind = kind
        self.tolerated = tolerated
        """The ISA forbids it, but shipped kernels rely on it. Only strict mode raises it."""
        self.provisional = False
        """It may be only the first sign of a missing barrier. See `inquiry`."""
        self.detail = detail
        self.parties = list(parties)
        self.hints: list[str] = []

    @property
    def sites(self) -> list[Site]:
        return [party.site for party in self.parties]

    def _render_traceback_(self) -> list[str]:
        return without_traceback(self)

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.detail}", *map(str, self.parties)]
        lines += ["  The ISA forbids this, though GPUs mostly let it pass."] * self.tolerated
        return "\n".join([*lines, *self.hints])


class KernelWarning(UserWarning):
    """A kernel did what the ISA forbids and shipped kernels rely on. Strict mode refuses it."""

    @staticmethod
    def of(faults: Sequence[KernelFault]) -> KernelWarning:
        """One warning for a run: the first fault in full, and the lines of the others."""
        first, *rest = faults
        others = (
            f"  {fault.kind}: {' and '.join(dict.fromkeys(site.place for site in fault.sites))}"
            for fault in rest
        )
        lines = [str(first), *["The same goes for these lines:"] * bool(rest), *others]
        return KernelWarning("\n".join([*lines, "The run went on. strict=True makes it a fault."]))

"""Control flow, and the instructions that manage a warp's resources."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from common.emulator.decoder import Op, instruction, nothing
from common.emulator.faults import KernelFault
from common.emulator.lanes import WARP, Lanes
from common.emulator.numerics import U32
from common.emulator.syntax import Entry, Number
from common.emulator.warp import EXIT, YIELD, Fork, Jump, Outcome, Park, Run, Waiters, Warp
from common.sizes import round_up

_SM_REGISTERS = 65_536


@instruction("bra")
def branch(op: Op) -> Run:
    op.ignore("uni")
    jump = Jump(op.label(op.operands(1)[0]))
    return lambda warp, lanes: jump


@instruction("brx.idx")
def branch_by_index(op: Op) -> Run:
    op.ignore("uni")
    index, labels = op.operands(2)
    choices, targets = op.read(index, U32), op.labels(labels)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        taken: dict[int, int] = defaultdict(int)
        for lane, choice in zip(lanes.ids, lanes.pick(choices(warp)).tolist(), strict=True):
            if choice >= len(targets):
                detail = f"lane {lane} branches to target {choice} of {len(targets)}"
                raise KernelFault("illegal instruction", detail)
            taken[targets[choice]] |= 1 << lane
        return Fork(taken)

    return run


@instruction("ret", "exit")
def leave(op: Op) -> Run:
    op.ignore("uni")
    op.operands(0)
    return lambda warp, lanes: EXIT


@instruction("trap")
def trap(op: Op) -> Run:
    def run(warp: Warp, lanes: Lanes) -> None:
        raise KernelFault("trap", f"lane {lanes.first} aborts the kernel")

    return run


@instruction("nanosleep")
def sleep(op: Op) -> Run:
    nanoseconds = op.lane_value(op.operands(1)[0], op.dtype(("u32",)))

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        warp.time += min(nanoseconds(warp, lanes.first), 1_000_000)
        return YIELD

    return run


@instruction("griddepcontrol")
def grid_dependency(op: Op) -> Run:
    """Emulated launches run in turn, and what an overlap would break is reported as a race."""
    waits = op.need("wait", "launch_dependents") == "wait"
    op.program.waits_for_launch |= waits

    def run(warp: Warp, lanes: Lanes) -> None:
        if warp.order and waits:
            warp.order.see_previous_launch(lanes.bits)
        elif warp.order and not warp.clock.waited:
            warp.machine.shadows.triggered_early = True

    return run


@dataclass
class _RegisterPool:
    """A CTA's registers, counted for one thread of each warp."""

    held: list[int]
    spare: int = 0
    waiters: Waiters = field(default_factory=Waiters)


def _registers_at_launch(entry: Entry, warps: int) -> int:
    """As ptxas chooses: all that the launch bounds allow, up to the most that any warp asks for."""
    threads = round_up(warps, 4) * WARP * entry.attributes.get("minnctapersm", (1,))[0]
    requests = (s.operands[0] for s in entry.statements if s.opcode.startswith("setmaxnreg"))
    largest = max(int(request.value) for request in requests if isinstance(request, Number))
    return min(_SM_REGISTERS // threads, *entry.attributes.get("maxnreg", (largest,))) // 8 * 8


@instruction("setmaxnreg")
def set_registers(op: Op) -> Run:
    op.converged()
    op.need("u32")
    grows, wanted = op.need("inc", "dec") == "inc", op.immediate(op.operands(1)[0])
    if wanted % 8 or not 24 <= wanted <= 256:
        raise op.error("takes a multiple of 8 from 24 to 256")
    entry = op.program.entry
    if not entry.attributes.keys() & {"minnctapersm", "maxnreg"}:
        return nothing  # ptxas drops it, with warning C7508.
    op.program.takes_whole_sm = True

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        cta = warp.cta
        if _RegisterPool not in cta.state:
            warps = len(cta.warps)
            cta.state[_RegisterPool] = _RegisterPool([_registers_at_launch(entry, warps)] * warps)
        pool: _RegisterPool = cta.state[_RegisterPool]
        more = wanted - pool.held[warp.index]
        if more and (more > 0) != grows:
            detail = (
                f"{op.site.opcode} cannot go from {pool.held[warp.index]} to {wanted} registers"
            )
            raise KernelFault("register pool", detail)
        if more > pool.spare:
            return Park(
                pool.waiters,
                lambda: f"wants {more} more registers a thread, and {pool.spare} are spare",
            )
        pool.held[warp.index], pool.spare = wanted, pool.spare - more
        warp.machine.activity += 1
        pool.waiters.wake(warp.time)
        return None

    return run

"""The usual mistakes behind a fault or a wrong result, found in what the CTAs recorded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from common.emulator.cta import Cta
from common.emulator.faults import KernelFault, Party, Site, hint
from common.emulator.memory import OFFSET_MASK
from common.inspection import descriptors
from common.inspection.events import Load, Mma, Wait, name_at, record_of
from common.inspection.recorder import ONE_THREAD, READERS

Causes = Iterator[tuple[Hashable, str]]
"""Each hint comes with a key, so that a mistake is told once and not for every CTA and turn."""

_SCALE_ROWS = 32
"""The rows whose scales share one column of TMEM."""


def likely_causes(ctas: Iterable[Cta], fault: KernelFault | None = None) -> list[str]:
    """Call it only when something has gone wrong: a right kernel may do some of these things."""
    found: dict[Hashable, str] = {}
    for cta in ctas:
        causes = [_crowds(cta), _empty_waits(cta, fault), _boxes(cta, fault), _scale_columns(cta)]
        if fault and fault.kind == "wrong transaction count":
            causes.append(_byte_counts(cta, fault))
        if fault and fault.kind == "deadlock":
            causes.append(_endless_waits(cta))
        for key, text in chain(*causes):
            found.setdefault(key, text)
    return [*found.values()]


def _crowds(cta: Cta) -> Causes:
    """Threads may share such work, each with an address or a counted arrival of its own."""
    for (site, addresses), threads in record_of(cta).issuers.items():
        arrives = site.opcode.startswith(("mbarrier.arrive", "tcgen05.commit"))
        barrier = cta.mbarriers.get(addresses[0] & OFFSET_MASK) if arrives else None
        if len(threads) <= (barrier.expected if barrier else 1):
            continue
        text = (
            "every thread that reaches this instruction runs it for itself, and it is meant for "
            "one. Put it in a branch that a single thread takes"
        )
        yield "crowd", hint(text, Party(f"{len(threads)} threads of {cta.name} ran it", site))


def _empty_waits(cta: Cta, fault: KernelFault | None) -> Causes:
    for site, wait in record_of(cta).after_empty_wait.items():
        if fault and site not in fault.sites and not wait.phase:
            continue
        state = (
            f"Parity {wait.parity} is that of phase {wait.phase - 1}, which this warp had already "
            f"seen end. To wait for phase {wait.phase}, pass {wait.phase % 2}: the parity flips "
            "each time that a barrier is used"
            if wait.phase
            else "On a new barrier, parity 1 always does. To wait for its first phase, pass 0"
        )
        text = f"a wait on `{_name(wait)}` passed at once, and so waited for nothing. {state}"
        yield wait.site, hint(text, _waiter(cta, wait))


def _endless_waits(cta: Cta) -> Causes:
    record = record_of(cta)
    for who, wait in record.waiting.items():
        barrier, phase = wait.barrier, wait.barrier.phase
        asked = f"parity {wait.parity} waits for phase {phase} of `{_name(wait)}`"
        if record.passed.get((*who, barrier), 0) < phase:
            text = (
                f"{asked}, but this warp has not yet waited for phase {phase - 1}, which has ended "
                f"and has parity {1 - wait.parity}. Either the parity is wrong, or nothing stops "
                "the barrier from running a phase ahead of this warp"
            )
        elif not phase and _loads_next(cta, wait.site):
            text = (
                f"{asked}, before anything has been loaded. On its first lap a producer has "
                "nothing to wait for, so it passes parity 1, which a new barrier lets through"
            )
        elif 0 < barrier.pending < barrier.expected:
            arrived = barrier.expected - barrier.pending
            text = f"`{_name(wait)}` was set up for {barrier.expected} arrivals, and gets {arrived}"
        elif barrier.pending and barrier.bytes_delivered and not barrier.bytes_expected:
            text = (
                f"{barrier.bytes_delivered} bytes have landed on `{_name(wait)}`, and no thread "
                "has called `mbarrier.arrive_expecting` for them"
            )
        else:
            continue
        yield wait.site, hint(text, _waiter(cta, wait))


def _loads_next(cta: Cta, wait: Site) -> bool:
    later = cta.cluster.machine.program.sites[wait.index + 1 :]
    work = next((s.opcode for s in later if s.opcode.startswith((*ONE_THREAD, *READERS))), "")
    return work.startswith(("cp.async.bulk", "mbarrier.arrive.expect_tx"))


def _byte_counts(cta: Cta, fault: KernelFault) -> Causes:
    for barrier in cta.mbarriers.values():
        loads = [
            (sender, load)
            for sender in cta.cluster.ctas
            for load in record_of(sender).loads
            if load.barrier is barrier and load.phase == barrier.phase
        ]
        if not fault.detail.startswith(f"{barrier.name} "):
            continue
        total = sum(load.tiled.box_bytes for _, load in loads)
        text = (
            f"the barrier expects {barrier.bytes_expected} bytes, and the loads that name it bring "
            f"{total}. A load counts every byte of its box, so the count or a box is wrong"
        )
        parties = (Party(f"{by.name} loads {_box(load)}", load.site) for by, load in loads)
        yield "bytes", hint(text, *dict.fromkeys(parties))


def _boxes(cta: Cta, fault: KernelFault | None) -> Causes:
    for load in record_of(cta).loads:
        tiled, party = load.tiled, Party(f"it loads {_box(load)}", load.site)
        name, within = cta.shared.part_at(load.offset)
        room = len(cta.cluster.machine.shared_names[name]) - within if name else None
        if room is not None and (taken := tiled.chunks(load.offset).high - load.offset) > room:
            padded = ", since each row fills a line of its swizzle" * (taken > tiled.box_bytes)
            text = f"a box takes {taken} bytes of shared memory{padded}, and `{name}` has {room}"
            yield (load.site, "room"), hint(text, party)
        # Zeros cause no fault, and a pair's second CTA may well lie past a ragged edge.
        matters = not fault and not cta.rank
        if (
            matters
            and _outside(load.at, tiled.extents)
            and not _outside(load.at[::-1], tiled.extents)
        ):
            text = (
                f"the box at {load.at} lies outside the tensor, and so is all zeros. Coordinates "
                f"start with the contiguous dimension, and in that order its sides are "
                f"{tiled.extents}"
            )
            yield (load.site, "outside"), hint(text, party)


def _outside(at: tuple[int, ...], extents: tuple[int, ...]) -> bool:
    return any(start >= extent for start, extent in zip(at, extents, strict=False))


def _scale_columns(cta: Cta) -> Causes:
    for mma in record_of(cta).mmas:
        if not mma.scale_columns:
            continue
        n = descriptors.instruction(mma.instruction)["N"]
        for side, first, rows in zip("AB", mma.scale_columns, (128, int(n)), strict=True):
            columns = range(first, first + -(-rows // _SCALE_ROWS))
            if problem := _column_problem(mma, columns, range(mma.d, mma.d + int(n))):
                text = f"the MMA takes {side}'s scales from {_columns(columns)} of TMEM, {problem}"
                yield (mma.site.place, side), hint(text, Party("this MMA", mma.site))


def _column_problem(mma: Mma, columns: range, accumulator: range) -> str:
    if {*columns} & {*accumulator}:
        return f"and its own accumulator fills {_columns(accumulator)}"
    if mma.copies and any(column not in mma.copies for column in columns[::4]):
        starts = ", ".join(map(str, sorted(mma.copies)))
        return f"but each copy fills four columns, and those so far start at {starts}"
    return ""


def _columns(span: range) -> str:
    return f"columns {span[0]} to {span[-1]}"


def _box(load: Load) -> str:
    sides, size = " × ".join(map(str, load.tiled.box[::-1])), load.tiled.element_bits / 8
    return f"{load.tiled.box_bytes} bytes, as a box of {sides} {size:g}-byte elements"


def _name(wait: Wait) -> str:
    return name_at(wait.barrier.cta, wait.barrier.offset)


def _waiter(cta: Cta, wait: Wait) -> Party:
    return Party(f"{cta.name} warp {wait.warp} waits with parity {wait.parity}", wait.site)

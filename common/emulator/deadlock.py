"""The report on a kernel that cannot finish: who waits where, and for what."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from common.emulator.cta import Cluster, Cta
from common.emulator.faults import KernelFault, Kind, Party, Site


def report(clusters: list[Cluster]) -> KernelFault:
    """Clusters mostly stop in the same way, so this describes the first."""
    cluster = clusters[0]
    waits = whereabouts([cluster])
    for barrier in (barrier for cta in cluster.ctas for barrier in cta.mbarriers.values()):
        if barrier.waiters and not barrier.pending:
            fault = barrier.miscount(
                f"expects {barrier.bytes_expected} bytes in phase {barrier.phase} and has got "
                f"{barrier.bytes_delivered}, with no copy in flight. The kernel is in deadlock"
            )
            fault.parties += waits
            return fault
    starved = any(party.site.opcode.startswith("setmaxnreg") for party in waits)
    kind: Kind = "register pool" if starved else "deadlock"
    others = f", and so it is in {len(clusters) - 1} more clusters" if len(clusters) > 1 else ""
    return KernelFault(kind, f"every warp waits and nothing is in flight{others}", *waits)


def whereabouts(clusters: list[Cluster], loops: Mapping[range, Site] | None = None) -> list[Party]:
    """Where each warp is. One that runs in some of `loops` is put at the outermost one's line."""
    groups: dict[tuple[Cta, str, Site], dict[int, None]] = {}
    strands = [strand for cluster in clusters for warp in cluster.warps for strand in warp.strands]
    for strand in sorted(strands, key=lambda s: bool(loops and (s.parked or s.gathering))):
        warp, site = strand.warp, strand.warp.machine.program.sites[strand.pc]
        if strand.parked:
            reason = strand.parked.reason()
        elif strand.gathering:
            reason = "waits for its other lanes"
        elif loops and (around := [loop for loop in loops if strand.pc in loop]):
            reason, site = "keeps going round this loop", loops[max(around, key=len)]
        else:
            reason = "is running"
        groups.setdefault((warp.cta, reason, site), {})[warp.index] = None
    # In a wide cluster, one entry for each CTA would bury the wait that differs.
    alike: dict[tuple[str, str, Site], dict[Cta, str]] = {}
    for (cta, reason, site), warps in groups.items():
        own = reason.replace(f"{cta.name}'s", "its own")
        alike.setdefault((_listed(warps), own, site), {})[cta] = reason
    parties = []
    for (listed, own, site), reasons in alike.items():
        if len(reasons) > 1:
            doing = f"warp {listed} in CTAs {_listed(cta.index for cta in reasons)}: {own}"
        else:
            ((cta, reason),) = reasons.items()
            doing = f"{cta.name} warp {listed}: {reason}"
        parties.append(Party(doing, site))
    return parties


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))

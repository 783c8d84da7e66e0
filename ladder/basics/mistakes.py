"""Why a puzzle's product is wrong: follow each MMA's operands back to the loads that brought them.

It knows the puzzles' plan: a CTA holds 128 rows of A and of B, and a step is at most K = 256.
"""

from __future__ import annotations

from collections.abc import Iterator

from common.device.tcgen05 import COPY_COLUMNS
from common.emulator.cta import Cta
from common.emulator.faults import Party, hint
from common.inspection import descriptors
from common.inspection.events import Load, Mma, name_at, record_of
from common.inspection.run import Run
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_ROWS
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.operands import ATOM_K
from common.sizes import ceil_div
from ladder.basics.trial import Failure, is_about_data, lacks, races, reads_unwaited

STEP_K = 256
_MMA_BYTES = ATOM_K // 2


def in_product(failure: Failure, a: NVFP4Tensor, b: NVFP4Tensor) -> Iterator[str]:
    yield from _ordering(failure.run)
    if is_about_data(failure.run):
        yield from _operands(failure.run, a, b)


def _ordering(run: Run) -> Iterator[str]:
    if reads_unwaited(run, "tcgen05.ld") or races(run, "tcgen05.ld", "tcgen05.mma"):
        yield hint(
            "an MMA finishes later. `tcgen05.commit` must follow the last one, and each thread "
            "must wait on that barrier before it reads TMEM"
        )
    readers = ("tcgen05.mma", "tcgen05.cp")
    is_of_a_tile = run.fault is not None and "shared memory" in run.fault.detail
    if (is_of_a_tile and reads_unwaited(run, readers)) or races(run, "cp.async.bulk", readers):
        yield hint(
            "a tile may be read only once its loads have landed, and loaded again only once a "
            "`tcgen05.commit` has said that the MMAs have finished with it"
        )


def _operands(run: Run, a: NVFP4Tensor, b: NVFP4Tensor) -> Iterator[str]:
    tensors = {}
    for side, operand in (("A", a), ("B", b)):
        tensors[operand.codes.data_ptr()] = f"{side}'s codes"
        tensors[operand.repacked_scales().data_ptr()] = f"{side}'s scales"
    k, mmas, ctas = a.shape[1], run.record.mmas, run.cta.cluster.ctas
    atoms = min(k, STEP_K) // ATOM_K

    for cta in ctas:
        yield from _loads(cta, tensors, atoms)
    for index, mma in enumerate(mmas):
        for problem in _mma(run.cta, mma, index, tensors, atoms):
            yield hint(f"MMA {index}, counted from 0, {problem}", Party("it is this one", mma.site))
    if mmas and not run.fault and len(mmas) < k / ATOM_K:
        text = f"K = {k} takes {ceil_div(k, ATOM_K)} MMAs, and the kernel issues {len(mmas)}"
        yield hint(text, Party("the last", mmas[-1].site))


def rules_of_a_pair(run: Run) -> Iterator[str]:
    """The last puzzle's rules that the run breaks, by their numbers there."""
    if len(run.cta.cluster.ctas) == 1:
        return
    peer, detail = record_of(run.cta.cluster.ctas[1]), run.fault.detail if run.fault else ""
    kind = run.fault.kind if run.fault else ""
    is_early = "after its init" in detail or "has been initialised" in detail
    if is_early and lacks(run, "barrier.cluster", after="mbarrier.init", before="cp.async.bulk"):
        yield hint("rule 4: the CTAs must meet at `thread.sync_cluster()` before they start")
    if kind == "exited CTA" and lacks(run, "barrier.cluster", "tcgen05.ld", "tcgen05.dealloc"):
        yield hint("rule 4: the CTAs must meet at `thread.sync_cluster()` before they leave")
    if "cannot signal" in detail:
        yield hint("rule 2: a load that counts on the other CTA's barrier needs `pair=True`")
    for load in peer.loads:
        if load.barrier.cta.rank:
            text = "rule 2: the second CTA must count its bytes on the leader's barrier"
            yield hint(text, Party("this load counts on its own", load.site))
    stuck = (
        w.site
        for w in peer.waiting.values()
        if name_at(w.barrier.cta, w.barrier.offset).startswith("ready")
    )
    for site in (*(mma.site for mma in peer.mmas), *stuck):
        text = "rule 1: only the leader's consumer runs, and it drives both CTAs"
        yield hint(text, Party("the second CTA's consumer gets here", site))


def _loads(cta: Cta, tensors: dict[int, str], atoms: int) -> Iterator[str]:
    """The first cluster has the first tile, so its boxes start at the top of A and of B."""
    size = len(cta.cluster.ctas)
    for address, what in tensors.items():
        loads = [load for load in record_of(cta).loads if load.tiled.address == address]
        for step, load in enumerate(loads):
            box: tuple[int, ...] = (ATOM_ROWS, atoms * _MMA_BYTES)
            at: tuple[int, ...] = (step * box[1], cta.rank * ATOM_ROWS)
            meaning = "(byte along K, row)"
            if what.endswith("scales"):
                all_rows = what.startswith("B")
                box = (size if all_rows else 1, atoms, 4, 128)
                at = (0, 0, step * atoms, 0 if all_rows else cta.rank)
                meaning = "(0, 0, atom along K, block of 128 rows)"
            party = Party(f"{cta.name} loads them here", load.site)
            if (given := load.tiled.box[::-1]) != box:
                yield hint(f"the map of {what} has box={given}, and a step needs {box}", party)
            if load.at != at:
                yield hint(
                    f"step {step} loads {what} from {load.at}, and they are at {at}. The "
                    f"coordinates are {meaning}",
                    party,
                )


def _mma(cta: Cta, mma: Mma, index: int, tensors: dict[int, str], atoms: int) -> Iterator[str]:
    def origin(offset: int) -> tuple[str, int]:
        """What TMA puts at `offset`, and how far into its box that is."""
        load: Load
        for load in record_of(cta).loads:
            if 0 <= offset - load.offset < load.tiled.box_bytes:
                return tensors.get(load.tiled.address, "another tensor"), offset - load.offset
        return "nothing that TMA has loaded", 0

    shape, side_of_tile = (
        descriptors.instruction(mma.instruction),
        ATOM_ROWS * len(cta.cluster.ctas),
    )
    if (given := (shape["M"], shape["N"], shape["K"])) != (side_of_tile, side_of_tile, ATOM_K):
        yield f"has the shape {given}, and the tile needs {(side_of_tile, side_of_tile, ATOM_K)}"
    if mma.accumulates != (index > 0):
        yield (
            "has accumulate=False, which throws away the sum so far. Only the very first may"
            if index
            else "adds to TMEM that nothing has written. The first needs accumulate=False"
        )
    atom = index % atoms
    for side, tile, first in zip("AB", (mma.a, mma.b), mma.scale_columns, strict=False):
        start = descriptors.tile(tile)["start"]
        what, within = origin(start)
        if what != f"{side}'s codes":
            yield f"takes {side} from `{name_at(cta, start)}`, which holds {what}"
        if within != atom * _MMA_BYTES:
            yield (
                f"starts {within} bytes into {side}'s rows, and its 64 values start at byte "
                f"{atom * _MMA_BYTES}"
            )
        for block in range(1 if side == "A" else side_of_tile // ATOM_ROWS):
            if not (copy := mma.copies.get(first + block * COPY_COLUMNS)):
                continue
            what, within = origin(copy.offset)
            found = f"byte {within} of {what}"
            needed = f"byte {(block * atoms + atom) * ATOM_BYTES} of {side}'s scales"
            if found != needed:
                yield (
                    f"takes {side}'s scales from column {copy.column} of TMEM. The copy at "
                    f"{copy.site.place} filled that with the atom at {found}, and it needs the "
                    f"atom at {needed}"
                )

"""An observer that writes down each CTA's copies, MMAs and barriers, and can stop the run."""

from __future__ import annotations

from collections.abc import Callable

from common.emulator import spaces, tensor_maps
from common.emulator.barriers import MBarrier
from common.emulator.cta import Cta
from common.emulator.decoder import Op
from common.emulator.faults import KernelFault
from common.emulator.lanes import WARP, Lanes
from common.emulator.machine import Machine
from common.emulator.numerics import PRED, S32, U64
from common.emulator.observer import Observer, Probe
from common.emulator.syntax import Address, Operand, Vector
from common.emulator.tensor_core import descriptor_fields
from common.emulator.tensor_maps import Tiled
from common.emulator.warp import Strand, Warp
from common.inspection.events import Load, Mma, ScaleCopy, Stall, Wait, record_of
from common.inspection.stop import Stop

ONE_THREAD = (
    "cp.async.bulk.tensor",
    "mbarrier.arrive.expect_tx",
    "mbarrier.init",
    "tcgen05.commit",
    "tcgen05.cp",
    "tcgen05.mma",
)
"""Each thread that reaches one of these starts an operation of its own."""
READERS = ("ld.shared", "ldmatrix", "tcgen05.cp", "tcgen05.ld", "tcgen05.mma", "wgmma.mma_async")
_COLUMN = 0xFFFF


class Recorder(Observer):
    """Of several launches, it keeps the last. `cta` stays at hand after it has exited."""

    def __init__(self, cta: int = 0, stop: Stop | None = None) -> None:
        self.machine: Machine | None = None
        self.cta: Cta | None = None
        self._index, self._stop = cta, stop

    @property
    def ctas(self) -> list[Cta]:
        """Those of the chosen CTA's cluster, and those that have not finished."""
        chosen = [self.cta.cluster] if self.cta else []
        clusters = dict.fromkeys([*chosen, *(self.machine.resident if self.machine else ())])
        return [cta for cluster in clusters for cta in cluster.ctas]

    def probe(self, op: Op) -> Probe | None:
        probes: list[Probe] = [self._meet] if op.site.index == 0 else []
        if self._stop and self._stop.is_at(op):
            probes.append(self._stopping(op, self._stop))
        if op.site.opcode.startswith((*ONE_THREAD, *READERS)):
            probes.append(_who_and_when(op))
        if op.name in _PROBES and (recording := _PROBES[op.name](op)):
            probes.append(_unless_illegal(recording))

        def each(warp: Warp, lanes: Lanes) -> None:
            for probe in probes:
                probe(warp, lanes)

        return each if probes else None

    def phase_ended(self, barrier: MBarrier, time: float) -> None:
        record_of(barrier.cta).ended[barrier].append(time)

    def woken(self, strand: Strand, time: float) -> None:
        warp = strand.warp
        site = warp.machine.program.sites[strand.pc]
        if time > strand.parked_at:
            stall = Stall(site, warp.index, strand.lanes.first, strand.parked_at, time)
            record_of(warp.cta).stalls.append(stall)

    def _meet(self, warp: Warp, lanes: Lanes) -> None:
        if warp.machine is not self.machine:
            self.machine, self.cta = warp.machine, None
        if warp.cta.index == self._index:
            self.cta = warp.cta

    def _stopping(self, op: Op, stop: Stop) -> Probe:
        def probe(warp: Warp, lanes: Lanes) -> None:
            retrying = warp.strand.memo or (warp.index, lanes.first) in record_of(warp.cta).waiting
            if warp.cta.index == self._index and not retrying:
                stop.reached(warp, op.site)

        return probe


def _unless_illegal(probe: Probe) -> Probe:
    def careful(warp: Warp, lanes: Lanes) -> None:
        try:
            probe(warp, lanes)
        except KernelFault:
            return  # The instruction itself is about to report its bad operand, and better.

    return careful


def _who_and_when(op: Op) -> Probe:
    site = op.site
    reads, for_one = site.opcode.startswith(READERS), site.opcode.startswith(ONE_THREAD)
    operands = op.operands(1, 8) if for_one else ()
    places = [op.lane_address(each) for each in operands if isinstance(each, Address)]

    def probe(warp: Warp, lanes: Lanes) -> None:
        record = record_of(warp.cta)
        for lane in lanes.ids if for_one else ():
            named = tuple(place(warp, lane) for place in places)
            record.issuers[site, named].add(warp.index * WARP + lane)
        # A producer's first lap is meant to pass its waits at once. A reader's never is.
        if (wait := record.empty_waits.get(warp.index)) and (reads or wait.phase):
            record.after_empty_wait.setdefault(site, wait)

    return probe


def box_reader(op: Op, operand: Operand) -> Callable[[Warp, int], tuple[Tiled, tuple[int, ...]]]:
    """A reader of the tensor map and the coordinates that one lane gives to TMA."""
    vector = op.expect(op.expect(operand, Address).coordinates, Vector)
    coordinates = [op.lane_value(item, S32) for item in vector.items]
    map_address = op.lane_address(operand)

    def read(warp: Warp, lane: int) -> tuple[Tiled, tuple[int, ...]]:
        kind, address = spaces.resolve_generic(map_address(warp, lane))
        machine = warp.machine
        region = machine.parameters if kind == "param" else machine.memory.region(address)
        tiled = tensor_maps.decode(region.slice(address, tensor_maps.BYTES)[:64].tobytes())
        return tiled, tuple(coordinate(warp, lane) for coordinate in coordinates)

    return read


def _tma_load(op: Op) -> Probe | None:
    if "bulk_group" in op.modifiers:
        return None
    destination, source, counter, *_ = op.operands(3, 5)
    space = op.need("shared::cta", "shared::cluster")
    place, barrier_place = (spaces.shared_place(op, at, space) for at in (destination, counter))
    read_box = box_reader(op, source)

    def probe(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids:
            tiled, at = read_box(warp, lane)
            barrier = _begin(warp, *barrier_place(warp, lane))
            offset = place(warp, lane)[1]
            load = Load(op.site, warp.index, warp.time, offset, tiled, at, barrier, barrier.phase)
            record_of(warp.cta).loads.append(load)

    return probe


def _begin(warp: Warp, cta: Cta, offset: int) -> MBarrier:
    barrier = cta.mbarrier(offset)
    record_of(cta).begun.setdefault((barrier, barrier.phase), warp.time)
    return barrier


def _arrive(op: Op) -> Probe:
    place = spaces.shared_place(op, op.operands(2, 3)[1], spaces.take_space(op))

    def probe(warp: Warp, lanes: Lanes) -> None:
        _begin(warp, *place(warp, lanes.first))

    return probe


def _wait(op: Op) -> Probe | None:
    if "parity" not in op.modifiers:
        return None
    _, location, state, *_ = op.operands(3, 4)
    place, parity = (
        spaces.shared_place(op, location, spaces.take_space(op)),
        op.lane_value(state, S32),
    )

    def probe(warp: Warp, lanes: Lanes) -> None:
        cta, offset = place(warp, lanes.first)
        record, barrier, who = record_of(warp.cta), cta.mbarrier(offset), (warp.index, lanes.first)
        wait = Wait(op.site, warp.index, barrier, parity(warp, lanes.first) & 1, barrier.phase)
        if not barrier.has_ended(wait.parity):
            record.waiting[who] = wait
            return
        record.waiting.pop(who, None)
        if record.passed.get((*who, barrier), 0) == barrier.phase:
            record.empty_waits[warp.index] = wait
        else:
            record.empty_waits.pop(warp.index, None)
        record.passed[(*who, barrier)] = barrier.phase

    return probe


def _scale_copy(op: Op) -> Probe:
    destination, source = op.operands(2)
    address, descriptor = op.lane_address(destination), op.lane_value(source, U64)

    def probe(warp: Warp, lanes: Lanes) -> None:
        column = address(warp, lanes.first) & _COLUMN
        start = descriptor_fields(descriptor(warp, lanes.first))[0]
        record_of(warp.cta).copies[column] = ScaleCopy(op.site, column, start)

    return probe


def _mma(op: Op) -> Probe | None:
    d, a, b, word, *extras, enable_d = op.operands(5, 8)
    if isinstance(a, Address):
        return None  # A is in TMEM, and has no descriptor.
    columns = [op.lane_address(each) for each in (d, *extras) if isinstance(each, Address)]
    descriptors = [op.lane_value(a, U64), op.lane_value(b, U64), op.lane_value(word)]
    accumulates = op.lane_value(enable_d, PRED)

    def probe(warp: Warp, lanes: Lanes) -> None:
        record = record_of(warp.cta)
        for lane in lanes.ids:
            first, *scales = (read(warp, lane) & _COLUMN for read in columns)
            left, right, shape = (read(warp, lane) for read in descriptors)
            adds, copies = bool(accumulates(warp, lane)), {**record.copies}
            operands = (first, left, right, shape, tuple(scales), adds, copies)
            record.mmas.append(Mma(op.site, warp.index, warp.time, *operands))

    return probe


def _wgmma(op: Op) -> Probe:
    operands = zip("AB", op.operands(7, 8)[1:3], strict=True)
    readers = {name: op.lane_value(at, U64) for name, at in operands if not isinstance(at, Vector)}

    def probe(warp: Warp, lanes: Lanes) -> None:
        descriptors = {name: read(warp, lanes.first) for name, read in readers.items()}
        record_of(warp.cta).wgmmas.append((op.site, descriptors))

    return probe


_PROBES: dict[str, Callable[[Op], Probe | None]] = {
    "cp.async.bulk.tensor": _tma_load,
    "mbarrier.arrive": _arrive,
    "mbarrier.try_wait": _wait,
    "tcgen05.cp": _scale_copy,
    "tcgen05.mma": _mma,
    "wgmma.mma_async": _wgmma,
}

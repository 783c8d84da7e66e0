"""One CTA of an emulated run, where the run stopped, failed or ended."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import torch

from common import files
from common.display.style import Picture
from common.display.tables import Table
from common.emulator.barriers import MBarrier
from common.emulator.counters import Counters
from common.emulator.cta import Cta
from common.emulator.faults import KernelFault, Party
from common.emulator.memory import CHUNK, POISON, Chunks
from common.inspection import descriptors, perfetto, pictures
from common.inspection.descriptors import Decoded
from common.inspection.events import Record, name_at, record_of
from common.messages import wrapped

_LINE = 128


class Run:
    """What `ladder.inspect` returns.

    Attributes:
        fault: the `KernelFault` that ended the run, or None.
        stopped: the warp that reached `stop_at`, and that line, or None.
    """

    def __init__(self, cta: Cta, fault: KernelFault | None, stopped: Party | None) -> None:
        self.cta, self.fault, self.stopped = cta, fault, stopped
        self._machine = cta.cluster.machine

    @property
    def record(self) -> Record:
        """The CTA's loads, MMAs and waits so far."""
        return record_of(self.cta)

    @property
    def counters(self) -> Counters:
        """Of the whole launch so far. Instructions are only counted once it has ended."""
        return self._machine.counters

    def __repr__(self) -> str:
        if self.fault:
            return wrapped(f"The run ended in a fault.\n{self.fault}")
        if self.stopped:
            return f"The run has stopped just before this line.\n{self.stopped}"
        return f"The run has finished. This is {self.cta.name} as it exited."

    def shared(
        self, name: str, dtype: torch.dtype = torch.uint8, *, swizzle: int | None = None
    ) -> torch.Tensor:
        """A buffer of shared memory as [rows, values], with its swizzle undone.

        Its rows and swizzle are those of the last box that TMA put there. `swizzle=0` gives the
        bytes as they are stored, and another width suits a buffer that threads have written. If the
        buffer ends in mid-row, the rest of that row reads as unwritten: NaN, or −1.
        """
        chunks = self._chunks(name, swizzle)
        places = chunks.index[..., None] * CHUNK + np.arange(CHUNK) - self.cta.shared.start
        span, data = self._span(name), self.cta.shared.data.take(places, mode="clip")
        data[places + self.cta.shared.start >= span.stop] = POISON
        data = data.reshape(len(places), -1)
        return torch.from_numpy(data[:, : len(span)].copy()).view(dtype)

    def draw_shared(
        self,
        name: str,
        dtype: torch.dtype | None = None,
        *,
        rows: int = 16,
        swizzle: int | None = None,
    ) -> Picture:
        """A buffer's first rows, as stored and unswizzled, with the first value of each chunk."""
        chunks, data = self._chunks(name, swizzle), self.shared(name, swizzle=swizzle)
        places = chunks.index[:rows] - self._span(name).start // CHUNK
        title = f'"{name}" in {self.cta.name}\'s shared memory'
        return pictures.shared(title, data[:rows], places, chunks.swizzle, dtype)

    def tmem(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """TMEM as [128 lanes, 512 columns], from the first allocation on. Unwritten is NaN."""
        words = np.roll(self.cta.tmem.contents(), -self.cta.state.get("first column", 0), axis=1)
        return torch.from_numpy(words.view(np.int32)).view(dtype)

    def draw_tmem(self) -> Picture:
        """Lanes by columns: sums by their value, scales in their own colour."""
        scales = {column + i for column in self.record.copies for i in range(4)}
        for mma in self.record.mmas:
            widths = (4, -(-descriptors.instruction(mma.instruction)["N"] // 32))
            for first, width in zip(mma.scale_columns, widths, strict=False):
                scales.update(range(first, first + width))
        return pictures.tmem(f"{self.cta.name}'s tensor memory", self.cta.tmem.contents(), scales)

    def barriers(self) -> Table:
        """Each mbarrier's phase, what that phase still lacks, and who waits for it."""
        headers = ("barrier", "phase", "parity", "arrivals due", "bytes due", "waiting")
        rows = [
            (
                name,
                barrier.phase,
                barrier.phase % 2,
                f"{barrier.pending} of {barrier.expected}",
                barrier.bytes_expected - barrier.bytes_delivered,
                self._waiters(barrier),
            )
            for name, barrier in self._barriers().items()
        ]
        note = f"{self.cta.name}. A wait with the parity shown blocks until that phase has ended."
        return Table(headers, rows, note)

    def draw_barriers(self, *names: str) -> Picture:
        """The phases through time of the barriers whose names start so, or of them all."""
        chosen = self._barriers(*names)
        phases = {name: self.record.ended.get(barrier, []) for name, barrier in chosen.items()}
        title = f"The phases of {self.cta.name}'s mbarriers"
        return pictures.phases(title, phases, self.record.stalls, self._now())

    def draw_ring(self, ready: str, free: str | None = None) -> Picture:
        """A ring's slots through time. Name the ring, or its two arrays of barriers."""
        names = (ready, free) if free else (f"{ready}.ready", f"{ready}.free")
        filled, emptied = (self._barriers(f"{name}[").values() for name in names)
        record, now = self.record, self._now()
        slots = []
        for full, empty in zip(filled, emptied, strict=True):
            landed, freed = ([*record.ended.get(side, []), now, now] for side in (full, empty))
            laps = [lap for lap in range(full.phase + 1) if (full, lap) in record.begun]
            slots.append(
                [(record.begun[full, i], landed[i], freed[min(i, len(freed) - 1)]) for i in laps]
            )
        mmas = [
            s for s in self.counters.trace if (s.cta, s.unit) == (self.cta.index, "tensor cores")
        ]
        return pictures.ring(f"A ring's slots in {self.cta.name}", slots, mmas, now)

    def descriptors(self) -> dict[str, Decoded]:
        """Those of the CTA's last MMA, decoded: "A", "B" and, for tcgen05, "instruction"."""
        if self.record.wgmmas:
            words = self.record.wgmmas[-1][1]
            return {name: descriptors.tile(word, "wgmma") for name, word in words.items()}
        if not self.record.mmas:
            raise ValueError(f"{self.cta.name} has issued no MMA with descriptors. {self!r}")
        mma = self.record.mmas[-1]
        kind = "mxf4nvf4" if mma.scale_columns else "f16"
        return {
            "A": descriptors.tile(mma.a),
            "B": descriptors.tile(mma.b),
            "instruction": descriptors.instruction(mma.instruction, kind),
        }

    def save_trace(self, path: str | os.PathLike[str]) -> Path:
        """Write a JSON file for ui.perfetto.dev, which shows one modelled cycle as 1 ns."""
        file = Path(path).expanduser()
        files.write_text(file, perfetto.trace_json(self.counters.trace, self.cta.cluster.ctas))
        return file

    def _span(self, name: str) -> range:
        spans = self._machine.shared_names
        if (span := spans.get(name, spans.get(f"{name}[0]"))) is None:
            barriers = self._barriers()
            known = dict.fromkeys(n.partition("[")[0] for n in spans if n not in barriers)
            raise ValueError(
                f'shared memory has no {name!r}. Choose from {[*known]}, or a slot such as "a[1]"'
            )
        return span

    def _chunks(self, name: str, swizzle: int | None) -> Chunks:
        """Where each [row, chunk] of a buffer lies."""
        if swizzle not in (None, 0, 32, 64, 128):
            raise ValueError(f"swizzle is 0, 32, 64 or 128 bytes, and not {swizzle!r}")
        span = self._span(name)
        loads = [load for cta in self.cta.cluster.ctas for load in record_of(cta).loads]
        boxes = [load.tiled for load in loads if load.offset in span]
        if boxes and swizzle is None:
            swizzle, row_bytes = boxes[-1].swizzle, boxes[-1].box_shape[-1]
        else:
            row_bytes = swizzle or min(_LINE, len(span))
        pitch = max(row_bytes, swizzle or 0)
        rows = np.arange(span.start, span.stop, pitch)
        return Chunks(rows[:, None] + np.arange(0, row_bytes, CHUNK), swizzle or 0)

    def _barriers(self, *starts: str) -> dict[str, MBarrier]:
        every = {name_at(self.cta, at): found for at, found in sorted(self.cta.mbarriers.items())}
        for start in starts:
            if not any(name.startswith(start) for name in every):
                known = dict.fromkeys(name.partition("[")[0] for name in every)
                raise ValueError(
                    f"no barrier {start.rstrip('[')!r} has been set up. There are {[*known]}"
                )
        return {name: found for name, found in every.items() if name.startswith(starts or "")}

    def _waiters(self, barrier: MBarrier) -> str:
        warps = sorted({w.warp for w in self.record.waiting.values() if w.barrier is barrier})
        return f"warp {', '.join(map(str, warps))}" if warps else ""

    def _now(self) -> float:
        ends = (end for ends in self.record.ended.values() for end in ends)
        return max([*ends, *(warp.time for warp in self.cta.warps)])

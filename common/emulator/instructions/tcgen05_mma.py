"""tcgen05's copies, MMAs and commits. One thread issues them, and they run in that order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from common.emulator import spaces, tensor_core
from common.emulator.cta import Cta
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault, PtxError, Site
from common.emulator.instructions.tmem import cta_group, group_ctas
from common.emulator.lanes import Lanes
from common.emulator.memory import HALF_QUARTER, QUARTER, TMEM_LANES, Chunks
from common.emulator.numerics import F32, PRED, U8, U16, U32, U64, Array
from common.emulator.queues import queue_of
from common.emulator.races import Access
from common.emulator.syntax import Vector
from common.emulator.warp import Run, Warp

_SWIZZLES = {0: 0, 2: 128, 4: 64, 6: 32}
_LATENCY, _COPY_CYCLES = 60, 8
_BLOCK = 16
_QUARTERS = TMEM_LANES // QUARTER


def _issue(
    warp: Warp,
    lane: int,
    site: Site,
    ctas: list[Cta],
    cycles: int,
    effect: Callable[[Access | None], None],
) -> None:
    start, end = ctas[0].occupy("tensor cores", warp.time, cycles)
    for cta in ctas if cycles else ():
        warp.machine.record(cta, "tensor cores", start, end, site)

    def complete(access: Access | None) -> None:
        for cta in ctas:
            cta.visit(access)
        effect(access)

    time = end + warp.machine.latency(_LATENCY)
    queue_of(warp, "tcgen05 queue").issue(warp, site, time, warp.release(1 << lane), complete)


def _illegal(descriptor: int, problem: str) -> KernelFault:
    return KernelFault("illegal descriptor", f"{descriptor:#x}: {problem}")


def _chunks(descriptor: int, rows: int, row_bytes: int, transposed: bool = False) -> Chunks:
    swizzle, absolute = _SWIZZLES.get(descriptor >> 61), bool(descriptor >> 52 & 1)
    if descriptor >> 46 & 7 != 1 or descriptor >> 53 & 0xFF:
        raise _illegal(descriptor, "bits 46–48 of a shared descriptor must be 1, and 53–60 zero")
    if descriptor >> 61 == 1:
        raise PtxError("the 128-byte swizzle with 32-byte atoms is not modelled")
    if swizzle is None or (absolute and (swizzle != 128 or transposed)):
        raise _illegal(descriptor, "this swizzle is invalid, or this layout cannot be absolute")
    if transposed:
        return tensor_core.transposed_chunks(descriptor, swizzle, rows)
    return tensor_core.operand_chunks(descriptor, swizzle, rows, row_bytes, absolute)


def _column(address: int, lanes: tuple[int, ...] = (0,)) -> int:
    """Bits 30 and 31 are ignored: CUTLASS keeps a scale's byte there."""
    if (lane := (address >> 16) % TMEM_LANES) not in lanes:
        raise KernelFault("out of bounds", f"this needs all of TMEM's lanes, and starts at {lane}")
    return address & 0xFFFF


@instruction("tcgen05.cp")
def copy(op: Op) -> Run:
    """32 rows of 16 bytes become 4 columns, in each quarter. In a pair, each CTA copies its own."""
    size = cta_group(op)
    op.need("32x128b")
    op.need("warpx4")
    destination, source = op.operands(2)
    address, descriptor = op.lane_address(destination), op.lane_value(source, U64)

    def complete(ctas: list[Cta], column: int, chunks: Chunks, access: Access | None) -> None:
        for cta in ctas:
            words = cta.shared.read_chunks(chunks, access).view(U32)
            cta.tmem.view(column, 4, access, writes=True).reshape(_QUARTERS, QUARTER, 4)[:] = words

    def run(warp: Warp, lanes: Lanes) -> None:
        ctas = group_ctas(warp, size)
        for lane in lanes.ids:
            column, chunks = (
                _column(address(warp, lane)),
                _chunks(descriptor(warp, lane), QUARTER, 16),
            )
            warp.machine.counters.add(op.site, tmem_copies=1)
            _issue(
                warp,
                lane,
                op.site,
                ctas,
                _COPY_CYCLES,
                functools.partial(complete, ctas, column, chunks),
            )

    return run


class _Shape(NamedTuple):
    """What an instruction descriptor says. `types` is of the scales, if there are any."""

    n: int
    k: int
    row_bytes: int
    types: tuple[str, str]
    first_bytes: tuple[int, int]
    negate: bool
    rows: int = TMEM_LANES
    """In each CTA."""
    transposed: tuple[bool, bool] = (False, False)

    @property
    def cycles(self) -> int:
        """From the GB300 article's table, where K=96 at N=128 takes 78 and not 64."""
        return max(self.n // 2, 78 if self.k == 96 else 0)


@functools.lru_cache(maxsize=256)
def _shape(word: int, kind: str, size: int, has_k96: bool) -> _Shape:
    scaled, tf32 = kind == "kind::mxf4nvf4", kind == "kind::tf32"
    n, negate = (word >> 17 & 63) * 8, bool((word >> 13 ^ word >> 14) & 1)
    m = (word >> 27 & 3) * 128 if scaled else (word >> 24 & 31) * 16
    rows, transposed = m // size, (bool(word >> 15 & 1), bool(word >> 16 & 1))
    if rows not in (TMEM_LANES // 2, TMEM_LANES) or not 0 < n <= 256 or n % (8 * size):
        raise _illegal(word, f"there is no MMA of {m}×{n} on {size} CTAs")
    a_type, b_type = word >> 7 & 7, word >> 10 & 7
    forms = {
        "sparse operands": word >> 2 & 1,
        "64 rows in each CTA of a pair": size == 2 and rows != TMEM_LANES,
        "an FP16 accumulator": not scaled and word >> 4 & 3 == 0,
        "transposed TF32 operands": tf32 and any(transposed),
    }
    if unmodelled := [form for form, used in forms.items() if used]:
        raise PtxError(
            f"descriptor {word:#x} asks for what is not modelled: {', '.join(unmodelled)}"
        )
    if tf32:
        if (word >> 4 & 3, a_type, b_type) != (1, 2, 2):
            raise _illegal(word, "the operands must both be TF32, and the sums FP32")
        return _Shape(n, 8, 32, ("tf32",) * 2, (0, 0), negate, rows)
    if not scaled:
        if word >> 4 & 3 != 1 or a_type != b_type or a_type > 1:
            raise _illegal(word, "the operands must both be FP16 or both BF16, and the sums FP32")
        types = (("f16", "bf16")[a_type],) * 2
        return _Shape(n, 16, 32, types, (0, 0), negate, rows, transposed)
    if any(transposed):
        raise _illegal(word, "4-bit operands cannot be transposed")

    k, first_bytes = 96 if word >> 31 else 64, (word >> 29 & 3, word >> 4 & 3)
    if (a_type, b_type) != (1, 1) or word & (0b1001011 | 7 << 24):
        raise _illegal(word, "both operands must be E2M1, and the reserved bits zero")
    if k == 96 and not has_k96:
        raise _illegal(word, "K=96 exists only on sm_103a")
    if any(first not in ((0, 2) if k == 96 else (0,)) for first in first_bytes):
        raise _illegal(word, f"scale ids {first_bytes} are invalid at K={k}")
    return _Shape(n, k, k // 2, ("ue8m0" if word >> 23 & 1 else "ue4m3",) * 2, first_bytes, negate)


def _scales(
    cta: Cta, column: int, rows: int, side: int, shape: _Shape, access: Access | None
) -> Array:
    """[quarter, row, block]: each quarter of the lanes has its own copy of every row's scales.

    Row r is in lane r % 32 of column r // 32, and a word holds four blocks. Blocks past those
    are in a second word, a whole set of columns further on.
    """
    width, first = -(-rows // QUARTER), shape.first_bytes[side]
    last = first + shape.k // _BLOCK
    starts = [column + word * max(4, width) for word in range(-(-last // 4))]
    by_row = np.empty((_QUARTERS, width, QUARTER, len(starts)), U32)
    for word, start in enumerate(starts):
        words = cta.tmem.view(start, width, access, writes=False)
        by_row[..., word] = words.reshape(_QUARTERS, QUARTER, width).transpose(0, 2, 1)
    return by_row.view(U8).reshape(_QUARTERS, width * QUARTER, -1)[:, :rows, first:last]


def _product(
    cta: Cta,
    a: Array,
    b: Array,
    shape: _Shape,
    columns: list[int],
    access: Access | None,
    decoded: dict[bytes, Array],
) -> Array:
    """One CTA's 128 rows. `decoded` saves decoding B again when every copy of its scales agrees."""
    if not columns:
        left, right = map(tensor_core.decode, (a, b), shape.types)
        product: Array = left @ right.T
        return product

    table = tensor_core.SCALES[shape.types[0]]
    a_copies = _scales(cta, columns[0], TMEM_LANES, 0, shape, access)
    a_scales = [a_copies[q, q * QUARTER : (q + 1) * QUARTER] for q in range(_QUARTERS)]
    left = tensor_core.decode_fp4(a, table.take(np.concatenate(a_scales)))
    b_copies = np.ascontiguousarray(_scales(cta, columns[1], shape.n, 1, shape, access))
    if b_copies.tobytes() == b_copies[0].tobytes() * _QUARTERS:
        b_copies = b_copies[:1]
    parts = []
    for rows, scales in zip(left.reshape(len(b_copies), -1, shape.k), b_copies, strict=True):
        if (key := scales.tobytes()) not in decoded:
            decoded[key] = tensor_core.decode_fp4(b, table.take(scales))
        parts.append(rows @ decoded[key].T)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@instruction("tcgen05.mma")
def mma(op: Op) -> Run:
    """In a pair, each CTA has its own rows of A and of D, and half of B's rows, which both read."""
    size, kind = cta_group(op), op.need("kind::mxf4nvf4", "kind::f16", "kind::tf32")
    scaled = kind == "kind::mxf4nvf4"
    op.ignore("collector::a::discard")
    if scaled:
        op.need("block_scale")
        op.need("block16", "scale_vec::4X")
    d, a, b, word, *extras, enable_d = op.operands(7) if scaled else op.operands(5, 6)
    d_address, accumulates = op.lane_address(d), op.lane_value(enable_d, PRED)
    a_descriptor, b_descriptor, read_word = (
        op.lane_value(a, U64),
        op.lane_value(b, U64),
        op.lane_value(word),
    )
    scale_addresses = [op.lane_address(extra) for extra in extras if scaled]
    disabled = [
        op.lane_value(item) for e in extras if not scaled for item in op.expect(e, Vector).items
    ]

    def start(warp: Warp, lane: int) -> None:
        ctas = group_ctas(warp, size)
        shape = _shape(read_word(warp, lane), kind, size, op.program.target.has_k96)
        if any(mask(warp, lane) for mask in disabled):
            raise PtxError("disabling output lanes is not modelled")
        a_transposed, b_transposed = shape.transposed
        a_chunks = _chunks(a_descriptor(warp, lane), shape.rows, shape.row_bytes, a_transposed)
        b_chunks = _chunks(b_descriptor(warp, lane), shape.n // size, shape.row_bytes, b_transposed)
        d_at, adds = d_address(warp, lane), accumulates(warp, lane)
        # 64 rows take the lower or the upper half of each quarter of the lanes.
        column = _column(d_at, (0,) if shape.rows == TMEM_LANES else (0, HALF_QUARTER))
        parts: list[tuple[int, ...]] = [()]
        if shape.rows != TMEM_LANES:
            parts = [(quarter, (d_at >> 16) // HALF_QUARTER % 2) for quarter in range(_QUARTERS)]
        scale_columns = [_column(address(warp, lane)) for address in scale_addresses]

        def complete(access: Access | None) -> None:
            halves = (cta.shared.read_chunks(b_chunks, access) for cta in ctas)
            b_bytes = np.concatenate([tensor_core.by_row(half, b_transposed) for half in halves])
            decoded: dict[bytes, Array] = {}
            for cta in ctas:
                a_bytes = tensor_core.by_row(cta.shared.read_chunks(a_chunks, access), a_transposed)
                product = _product(cta, a_bytes, b_bytes, shape, scale_columns, access, decoded)
                for part, sums in zip(parts, product.reshape(len(parts), -1, shape.n), strict=True):
                    view = functools.partial(cta.tmem.view, column, shape.n, access)
                    before = view(False, *part).view(F32) if adds else None
                    result = tensor_core.accumulate(-sums if shape.negate else sums, before)
                    view(True, *part)[:] = result.view(U32)

        warp.machine.counters.add(
            op.site,
            mma_instructions=1,
            mma_k=shape.k,
            mma_macs=size * shape.rows * shape.n * shape.k,
            tensor_core_cycles=shape.cycles,
        )
        _issue(warp, lane, op.site, ctas, shape.cycles, complete)

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids:
            start(warp, lane)

    return run


@instruction("tcgen05.commit")
def commit(op: Op) -> Run:
    cta_group(op)
    op.need("mbarrier::arrive::one")
    op.need("b64")
    multicast, space = op.take("multicast::cluster"), spaces.take_space(op)
    location, *rest = op.operands(2 if multicast else 1)
    place = spaces.shared_place(op, location, space)
    mask = op.lane_value(rest[0], U16) if multicast else None

    def start(warp: Warp, lane: int) -> None:
        home, offset = place(warp, lane)
        ctas = warp.cta.cluster.ctas_in(mask(warp, lane)) if mask else [home]
        barriers = [spaces.mbarrier_at(warp, cta, offset) for cta in ctas]

        def complete(access: Access | None) -> None:
            if access:
                access.clock.learn(access.timeline, access.moment)
            for barrier in barriers:
                barrier.cta.visit(access)
                barrier.issuers.add(warp)
                barrier.arrive(1, access.clock if access else None, warp.machine.now)

        _issue(warp, lane, op.site, [warp.cta], 0, complete)

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids:
            start(warp, lane)

    return run

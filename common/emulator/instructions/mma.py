"""mma.sync: a warp multiplies fragments that it holds in registers.

Lane 4g + t holds row g (and of A, row g + 8) and the tth quarter of each half of K.
"""

from __future__ import annotations

import functools

import numpy as np

from common.emulator import tensor_core
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault
from common.emulator.lanes import WARP, Lanes
from common.emulator.numerics import F32, U8, U16, U32, Array
from common.emulator.syntax import Number
from common.emulator.warp import Run, Warp

_M, _N = 16, 8
_CYCLES = 16


def a_rows(registers: Array) -> Array:
    """A's four registers, as [register, lane], to the [16, 32] bytes of its rows."""
    return registers.reshape(2, 2, 8, 4).transpose(1, 2, 0, 3).ravel().view(U8).reshape(_M, -1)


def _b_rows(registers: Array) -> Array:
    return registers.reshape(2, 8, 4).transpose(1, 0, 2).ravel().view(U8).reshape(_N, -1)


def _rows(registers: bytes) -> Array:
    words = np.frombuffer(registers, U32)
    return a_rows(words) if len(words) == 4 * WARP else _b_rows(words)


# A kernel multiplies each fragment by many others, so most have been decoded a moment before.
@functools.lru_cache(maxsize=256)
def _decode_fp4(registers: bytes, scales: bytes, selector: int, scale_kind: str) -> Array:
    """Two lanes of each four supply rows g and g + 8 of A's scales, and one supplies B's."""
    codes = _rows(registers)
    words = np.frombuffer(scales, U32).reshape(8, -1, len(codes) // 8)[:, selector].T.copy()
    return tensor_core.decode_fp4(
        codes, tensor_core.SCALES[scale_kind][words.view(U8).reshape(-1, 4)]
    )


@functools.lru_cache(maxsize=256)
def _decode(registers: bytes, kind: str) -> Array:
    return tensor_core.decode(_rows(registers), kind)


def to_fragments(matrix: Array) -> Array:
    """[16 × warps, N] of D, to [warp, register, lane]."""
    rows, n = matrix.shape
    split = matrix.reshape(rows // _M, 2, 8, n // _N, 4, 2)
    return split.transpose(0, 3, 1, 5, 2, 4).reshape(rows // _M, n // 2, WARP)


_FRAGMENTS = to_fragments(np.arange(_M * _N).reshape(_M, _N)).ravel()


@instruction("mma")
def mma(op: Op) -> Run:
    op.whole_warp()
    scaled = op.take("block_scale")
    kind = op.need("e2m1") if scaled else op.need("f16", "bf16", "tf32")
    k = {"e2m1": 64, "tf32": 8}.get(kind, 16)  # A row is always 32 bytes.
    for required in (f"m16n8k{k}", "row", "col", "f32", "f32"):
        op.need(required)
    op.need(kind)
    d, a, b, c, *rest = op.operands(8 if scaled else 4)
    writers = [op.write(item, U32) for item in op.items(d, 4)]
    fragments = [
        [
            op.read(item, F32 if isinstance(item, Number) and operand is c else U32)
            for item in op.items(operand, count)
        ]
        for operand, count in ((a, 4), (b, 2), (c, 4))
    ]
    if scaled:
        op.need_target("SM120")
        op.need("kind::mxf4nvf4")
        op.need("scale_vec::4X")
        scale_kind = op.need(*tensor_core.SCALES)
        a_scales, b_scales = (op.read(op.items(operand, 1)[0], U32) for operand in rest[0::2])
        selectors = [
            op.lane_value(item, U16) for operand in rest[1::2] for item in op.items(operand, 2)
        ]

    def run(warp: Warp, lanes: Lanes) -> None:
        a, b, c = [b"".join([read(warp).tobytes() for read in readers]) for readers in fragments]
        if scaled:
            a_byte, a_pair, b_byte, b_lane = [selector(warp, 0) for selector in selectors]
            if a_byte or b_byte or a_pair > 1 or b_lane > 3:
                raise KernelFault("illegal instruction", "a scale selector is out of range")
            left = _decode_fp4(a, a_scales(warp).tobytes(), a_pair, scale_kind)
            right = _decode_fp4(b, b_scales(warp).tobytes(), b_lane, scale_kind)
        else:
            left, right = _decode(a, kind), _decode(b, kind)
        result = tensor_core.accumulate(left.dot(right.T).take(_FRAGMENTS), np.frombuffer(c, F32))
        for write, values in zip(writers, result.view(U32).reshape(4, WARP), strict=True):
            write(warp, lanes, values)
        warp.machine.counters.add(
            op.site, mma_instructions=1, mma_k=k, mma_macs=_M * _N * k, tensor_core_cycles=_CYCLES
        )
        start, warp.time = warp.cta.occupy(f"tensor core {warp.index % 4}", warp.time, _CYCLES)
        warp.machine.record(warp.cta, "tensor cores", start, warp.time, op.site)

    return run

"""ldmatrix, stmatrix, mma.sync and wgmma."""

import itertools

import ml_dtypes
import numpy as np

from tests.emulator.probes.probe import Probe, dump_shared, fill_shared, save

HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
SWIZZLE_BITS = {0: 0, 128: 1, 64: 2, 32: 3}
TILES = 16 * 1024
SCATTERED_ROW = "mul.lo.u32 %r9, t, 7; and.b32 %r9, %r9, 31; mad.lo.u32 %r9, %r9, 32, smem;"


def names(first, count):
    return [f"%r{first + index}" for index in range(count)]


def vector(first, count):
    return "{" + ", ".join(names(first, count)) + "}"


def small_integers(kind):
    return lambda random: random.randint(-8, 9, TILES // 2).astype(np.float32).astype(HALVES[kind])


def moves():
    for count, transpose in itertools.product((1, 2, 4), ("", ".trans")):
        form = f"sync.aligned.m8n8.x{count}{transpose}.shared.b16"
        start = fill_shared(1024) + SCATTERED_ROW
        load = f"ldmatrix.{form} {vector(0, count)}, [%r9];"
        yield Probe(f"ldmatrix.{form}", start + load + save(*names(0, count)), 128 * count)
        fragments = "".join(
            f"mad.lo.u32 %r{i}, t, 0x10001, {0x8000_4000 + 64 * i};" for i in range(4)
        )
        store = f"stmatrix.{form} [%r9], {vector(0, count)};"
        yield Probe(f"stmatrix.{form}", start + fragments + store + dump_shared(1024), 1024)


def mma(kind):
    body = f"""mad.wide.u32 in, t, 32, in;
    ld.global.v4.b32 {vector(0, 4)}, [in]; ld.global.v2.b32 {vector(4, 2)}, [in+16];
    cvt.rn.f32.u32 %r6, t; mov.b32 %r7, 0f3F800000; mov.b32 %r8, 0f40000000; neg.f32 %r9, %r6;
    mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32
        {vector(10, 4)}, {vector(0, 4)}, {vector(4, 2)}, {vector(6, 4)};"""
    return Probe(f"mma {kind}", body + save(*names(10, 4)), 512, small_integers(kind))


def descriptor(register, offset, swizzle, strides=None):
    leading, stride = strides or ((16, 8 * swizzle) if swizzle else (128, 256))
    high = stride >> 4 | SWIZZLE_BITS[swizzle] << 30
    return f"""add.u32 %r70, smem, {offset}; bfe.u32 %r70, %r70, 4, 14;
    or.b32 %r70, %r70, {leading >> 4 << 16}; mov.b32 %r71, {high};
    mov.b64 {register}, {{%r70, %r71}};"""


def wgmma(
    name, swizzle=128, byte=0, kind="f16", in_registers=False, sign=1, start="0f40400000", data=None
):
    """Two chained 64×16×16 MMAs, on top of `start` unless that is None."""
    a, flags = (vector(20, 4), "0") if in_registers else ("%d1", "0, 0")
    instruction = f"wgmma.mma_async.sync.aligned.m64n16k16.f32.{kind}.{kind} {vector(0, 8)}"
    body = [
        fill_shared(TILES, 128),
        descriptor("%d1", byte, swizzle),
        descriptor("%d2", 8192 + byte, swizzle),
        descriptor("%d3", 12288 + byte, swizzle),
        f"mad.wide.u32 %d4, t, 16, in; ld.global.v4.b32 {vector(20, 4)}, [%d4];",
        *(f"mov.b32 {register}, {start or '0f7FC00000'};" for register in names(0, 8)),
        f"setp.ne.u32 %p0, {int(bool(start))}, 0; setp.eq.u32 %p1, 0, 0;",
        "wgmma.fence.sync.aligned;",
        f"{instruction}, {a}, %d2, %p0, {sign}, 1, {flags};",
        f"{instruction}, {a}, %d3, %p1, 1, 1, {flags};",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
        save(*names(0, 8)),
    ]
    return Probe(
        f"wgmma {name}", "\n".join(body), 128 * 32, data or small_integers(kind), threads=128
    )


def transposed_wgmma(swizzle, a_transposed):
    """One 64×64×16 MMA. Neither stride is the other, so that mixing them up would show."""
    line = swizzle or 16
    leading, stride = (16 * line, 8 * line) if swizzle else (128, 256)
    body = [
        fill_shared(TILES, 128),
        descriptor("%d1", 0, swizzle, (leading, stride) if a_transposed else None),
        descriptor("%d2", 8192, swizzle, (leading, stride)),
        "setp.ne.u32 %p0, 0, 0; wgmma.fence.sync.aligned;",
        f"wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {vector(0, 32)}, %d1, %d2, %p0, 1, 1,",
        f"{int(a_transposed)}, 1;",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
        save(*names(0, 32)),
    ]
    name = f"wgmma with {'both' if a_transposed else 'B'} transposed, swizzle {swizzle}"
    return Probe(name, "\n".join(body), 128 * 128, small_integers("f16"), threads=128)


def subnormals(random):
    """step20 hands the tensor cores values as small as 2⁻¹⁷."""
    return (random.randint(-8, 9, TILES // 2) * 2.0**-17).astype(np.float16)


PROBES = [
    *moves(),
    *map(mma, HALVES),
    *(wgmma(f"swizzle {swizzle}", swizzle) for swizzle in SWIZZLE_BITS),
    *(transposed_wgmma(swizzle, a_transposed=True) for swizzle in SWIZZLE_BITS),
    transposed_wgmma(128, a_transposed=False),
    wgmma("within a 128-byte row", byte=96),
    wgmma("within a 64-byte row", swizzle=64, byte=32),
    wgmma("at an odd chunk of a row", byte=48),
    wgmma("bf16", kind="bf16"),
    wgmma("A in registers", in_registers=True),
    wgmma("negated", sign=-1),
    wgmma("without accumulating", start=None),
    wgmma("subnormal operands", start=None, data=subnormals),
    # On top of 1.5 × 2²⁴, whose ulp is 2, every odd sum must be rounded.
    wgmma("rounds towards zero", start="0f4BC00000"),
]

"""TMA, bulk copies and cp.async, and the tensor maps that the driver refuses."""

import numpy as np
import torch

from common.runtime import gpu
from common.runtime.tensor_map import TensorMap
from tests.emulator.probes.probe import Probe, dump_shared, fill_shared, wait
from tests.emulator.probes.sync import CLUSTER_SYNC, OWN_OUTPUT

WINDOW = 4096
"""The shared memory that a load's probe fills first, and reports afterwards."""
INIT = """setp.eq.u32 %p0, t, 0; @%p0 mbarrier.init.shared.b64 [bar], 1;
fence.mbarrier_init.release.cluster;"""
EXPECT = "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar], {};".format
SIGNAL = "mbarrier::complete_tx::bytes"


def strided(data, dtype, shape, pitch):
    values = data.view(dtype)
    dense = values[: int(np.prod(shape[:-1])) * pitch].view(*shape[:-1], pitch)
    return dense[..., : shape[-1]]


def coordinates(at):
    moves = "".join(f"mov.b32 %r{40 + index}, {value};" for index, value in enumerate(at))
    return moves, "{" + ", ".join(f"%r{40 + index}" for index in range(len(at))) + "}"


def load(name, shape, box, at, swizzle=0, dtype=torch.uint8, pitch=None, offset=0):
    moves, where = coordinates(at)
    body = f"""{INIT} {fill_shared(WINDOW)} {moves} {EXPECT(np.prod(box) * dtype.itemsize)}
    @%p0 cp.async.bulk.tensor.{len(at)}d.shared::cluster.global.{SIGNAL}
        [smem+{offset}], [%d0, {where}], [bar];
    {wait()} {dump_shared(WINDOW)}"""
    return Probe(
        f"TMA load {name}",
        body,
        WINDOW,
        make_map=lambda source, out: TensorMap(
            strided(source[WINDOW:], dtype, shape, pitch or shape[-1]), box, swizzle
        ),
    )


def store(name, shape, box, at, swizzle=0):
    moves, where = coordinates(at)
    body = f"""setp.eq.u32 %p0, t, 0; {fill_shared(WINDOW)} {moves}
    @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d0, {where}], [smem];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    return Probe(
        f"TMA store {name}",
        body,
        24 * 256,
        make_map=lambda source, out: TensorMap(strided(out, torch.int16, shape, 128), box, swizzle),
    )


def edited_map(name, element, size, swizzle):
    """Fill in every field of a blank map, as Triton does, and load a box through it."""
    fields = [
        "global_address.b64 [smem], in",
        "rank.b32 [smem], 1",
        f"box_dim.b32 [smem], 0, {64 // size}",
        "box_dim.b32 [smem], 1, 16",
        f"global_dim.b32 [smem], 0, {112 // size}",
        "global_dim.b32 [smem], 1, 20",
        "global_stride.b64 [smem], 0, 144",
        "element_stride.b32 [smem], 0, 1",
        "element_stride.b32 [smem], 1, 1",
        f"elemtype.b32 [smem], {element}",
        "interleave_layout.b32 [smem], 0",
        f"swizzle_mode.b32 [smem], {swizzle}",
        "fill_mode.b32 [smem], 0",
    ]
    edits = "".join(
        f"@%p0 tensormap.replace.tile.{field.replace('.', '.shared::cta.b1024.', 1)};"
        for field in fields
    )
    moves, where = coordinates((64 // size, 9))
    body = f"""{INIT} {fill_shared(WINDOW)} {moves}
    mad.lo.u32 %r0, t, 4, smem; st.shared.b32 [%r0], 0; bar.warp.sync -1; {edits} bar.warp.sync -1;
    add.u64 %d0, in, 8192; and.b64 %d0, %d0, -128;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [%d0], [smem], 128;
    fence.proxy.tensormap::generic.acquire.gpu [%d0], 128; bar.sync 0; {EXPECT(1024)}
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.{SIGNAL} [smem+1024], [%d0, {where}], [bar];
    {wait()} @%p0 st.shared.b64 [smem], 0; {dump_shared(WINDOW)}"""
    return Probe(f"TMA load through an edited map of {name}", body, WINDOW)


PROBES = [
    edited_map("bytes", 0, 1, 0),
    edited_map("BF16", 10, 2, 2),
    edited_map("FP32", 7, 4, 2),
    Probe(
        "TMA store whose clipped part was never written",
        """setp.eq.u32 %p0, t, 0; mov.b32 %r0, 0;"""
        + fill_shared(512)
        + """@%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d0, {%r0, %r0}], [smem];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;""",
        1024,
        make_map=lambda source, out: TensorMap(out.view(-1, 128)[:4], (16, 128)),
    ),
    *(load(f"swizzle {s}", (40, 256), (16, s or 128), (32, 3), s) for s in (0, 32, 64, 128)),
    load("96-byte box under the 128-byte swizzle", (40, 384), (24, 96), (96, 8), 128),
    load("48-byte box under the 64-byte swizzle", (40, 256), (24, 48), (48, 8), 64),
    load("swizzled, off the pattern's start", (40, 256), (16, 128), (0, 0), 128, offset=384),
    load("past both far edges", (20, 128), (16, 96), (96, 12), 128),
    load("past a row that ends in mid-chunk", (20, 104), (16, 96), (96, 0), 128, pitch=112),
    load("before both near edges", (20, 128), (16, 64), (-16, -5), 64),
    load("wholly outside", (20, 128), (16, 96), (192, 128), 128),
    load("box larger than the tensor", (1, 8), (24, 96), (0, 0), 128, pitch=16),
    load("of halves", (30, 200), (16, 64), (160, 20), 128, torch.int16),
    load("of scale atoms, past the last", (2, 5, 4, 128), (1, 3, 4, 128), (0, 0, 3, 1)),
    load("of scale atoms, past the last block", (2, 5, 4, 128), (2, 2, 4, 128), (0, 0, 2, 1)),
    load("in five dimensions", (3, 3, 3, 4, 16), (2, 2, 2, 3, 8), (4, 2, 1, 0, 2), 0, torch.int32),
    *(store(f"swizzle {s}", (24, 128), (16, s // 2 or 64), (16, 4), s) for s in (0, 32, 64, 128)),
    store("past both far edges", (20, 80), (16, 64), (64, 16), 128),
    store("wholly outside", (20, 80), (16, 64), (128, 32), 128),
    Probe(
        "TMA multicast",
        f"""{OWN_OUTPUT(WINDOW)} {INIT} {fill_shared(WINDOW)} {CLUSTER_SYNC} {EXPECT(2048)}
        mad.lo.u32 %r1, %r0, 1024, smem; mul.lo.u32 %r2, %r0, 11; mov.b32 %r3, 16; mov.b16 %h0, 3;
        @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.{SIGNAL}.multicast::cluster
            [%r1], [%d0, {{%r3, %r2}}], [bar], %h0;
        {wait()} {dump_shared(WINDOW)} {CLUSTER_SYNC}""",
        2 * WINDOW,
        cluster=2,
        make_map=lambda source, out: TensorMap(source[WINDOW:].view(-1, 256), (8, 128), 128),
    ),
    Probe(
        "bulk copy in and out",
        f"""{INIT} bar.sync 0; {EXPECT(208)}
        @%p0 cp.async.bulk.shared::cluster.global.{SIGNAL} [smem+16], [in+48], 208, [bar]; {wait()}
        @%p0 cp.async.bulk.global.shared::cta.bulk_group [out+32], [smem+32], 160;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;""",
        256,
    ),
    Probe(
        "cp.async with a short source",
        """mad.lo.u32 %r0, t, 16, smem; mad.wide.u32 in, t, 32, in; rem.u32 %r1, t, 17;
        cp.async.cg.shared.global [%r0], [in], 16, %r1; cp.async.wait_all;"""
        + dump_shared(512),
        512,
    ),
]

_LEGAL = {
    "offset": 0,
    "size": 1,
    "extents": (256, 8),
    "strides": (256,),
    "box": (64, 8),
    "swizzle": 0,
}
MAPS = [
    _LEGAL | change
    for change in (
        {},
        {"offset": 8},
        {"offset": 16, "swizzle": 128},
        {"strides": (264,)},
        {"strides": (2**40,)},
        {"strides": (128,)},
        {"strides": (0,)},
        {"extents": (0, 8)},
        {"extents": (2**32, 1)},
        {"extents": (2**32 + 1, 1)},
        {"extents": (8, 1), "strides": (16,)},
        {"box": (24, 8)},
        {"box": (64, 0)},
        {"box": (256, 256)},
        {"box": (64, 257)},
        {"box": (96, 8), "swizzle": 128},
        {"box": (96, 8), "swizzle": 64},
        {"box": (64, 8), "swizzle": 64, "size": 2},
        {"box": (256, 256), "size": 4, "strides": (1024,)},
        {"extents": (16,) * 6, "strides": (16,) * 5, "box": (16, 1, 1, 1, 1, 1)},
    )
]


def driver_verdicts():
    address, verdicts = torch.empty(1024, device="cuda").data_ptr(), []
    for offset, *fields in (described.values() for described in MAPS):
        try:
            gpu.encode_tensor_map(address + offset, *fields)
        except (RuntimeError, ValueError):
            verdicts.append(False)
        else:
            verdicts.append(True)
    return np.array(verdicts)

"""One MMA against mmasim, a bit-accurate model fitted to hardware by other people."""

import sys
import types

import numpy as np
import pytest
import torch

from common.emulator import tensor_core

# Only FP64 MMAs use this part of mmasim, and importing it compiles C++.
sys.modules["mmasim.arithmetic.fma"] = types.ModuleType("fma")
sim = pytest.importorskip("mmasim.nv_ptx.sim")


def fp4_mma(scale_bytes):
    random = np.random.RandomState(0)
    a, b = (random.randint(256, size=(rows, 32)).astype(np.uint8) for rows in (128, 64))
    x, y = (random.choice(scale_bytes, (rows, 4)).astype(np.uint8) for rows in (128, 64))
    c = (random.standard_normal((128, 64)) * 100).astype(np.float32)
    table = tensor_core.SCALES["ue4m3"]
    product = tensor_core.decode_fp4(a, table[x]) @ tensor_core.decode_fp4(b, table[y]).T

    model = sim.TCGen05MMABlockScale(
        "Blackwell", "m128n64k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.ue4m3"
    )
    a, b, c_in, x, y = map(torch.from_numpy, (a, b, c, x, y))
    theirs = model(a, b.T, c_in, x.view(torch.float8_e4m3fn), y.view(torch.float8_e4m3fn).T)
    return tensor_core.accumulate(product, c), theirs.numpy()


def ulps(ours, theirs):
    return np.abs(ours.view(np.int32).astype(np.int64) - theirs.view(np.int32))


def test_fp4_with_scales_as_a_quantiser_makes_them():
    distance = ulps(*fp4_mma(range(0x30, 0x48)))
    assert distance.max() <= 1
    assert (distance == 0).mean() > 0.999


def test_fp4_with_every_scale():
    ours, theirs = fp4_mma(range(127))
    assert (ours == theirs).mean() > 0.99
    np.testing.assert_allclose(ours, theirs, rtol=2**-20)


@pytest.mark.parametrize("exact", [True, False])
def test_hopper_fp16(exact):
    random = np.random.RandomState(0)
    a, b, c = (random.standard_normal(shape) * 4 for shape in ((64, 16), (64, 16), (64, 64)))
    if exact:
        a, b, c = (np.round(values * 4) / 4 for values in (a, b, c))
    a, b, c = a.astype(np.float16), b.astype(np.float16), c.astype(np.float32)
    left, right = (tensor_core.decode(values.view(np.uint8), "f16") for values in (a, b))
    ours = tensor_core.accumulate(left @ right.T, c)
    theirs = sim.WGMMA("Hopper", "m64n64k16.f32.f16.f16")(
        *map(torch.from_numpy, (a, b.T, c))
    ).numpy()
    # Hardware truncates 17 terms to 25 bits, which the emulator does not. `verify` allows for it.
    bound = 0 if exact else 6 * 2.0**-23 * (np.abs(left) @ np.abs(right).T + np.abs(c))
    assert (np.abs(ours - theirs) <= bound).all()

"""What Triton makes of ordinary matrix multiplications must be right in the emulator."""

import sys
from pathlib import Path

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case

sys.path.append(str(Path(__file__).parents[2] / ".witnesses"))
triton = pytest.importorskip("triton", reason="`make test` installs it")
tl = triton.language
pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::ladder.KernelWarning")]

TARGETS = ["sm_90a", "sm_100a"]


@triton.jit
def matmul(a, b, c, m, n, k, a_row, a_k, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, 64):
        along = start + tl.arange(0, 64)
        left = tl.load(
            a + rows * a_row + along[None, :] * a_k, (rows < m) & (along[None, :] < k), 0
        )
        right = tl.load(b + along[:, None] * n + columns, (along[:, None] < k) & (columns < n), 0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))


@triton.jit
def tiled(a, b, c, k, SPECIALISE: tl.constexpr):
    row, sums = tl.program_id(0) * 128, tl.zeros((128, 128), tl.float32)
    for start in tl.range(0, k, 64, warp_specialize=SPECIALISE):
        sums = tl.dot(a.load([row, start]), b.load([start, 0]), sums)
    c.store([row, 0], sums)


@triton.jit
def tiled_on_device(a, b, c, m, n, k):
    tiled(
        tl.make_tensor_descriptor(a, [m, k], [k, 1], [128, 64]),
        tl.make_tensor_descriptor(b, [k, n], [n, 1], [64, 128]),
        tl.make_tensor_descriptor(c, [m, n], [n, 1], [128, 128]),
        k,
        False,
    )


@triton.jit
def nvfp4(a, a_scales, b, b_scales, c, k):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None], tl.arange(0, 128)
    sums = tl.zeros((128, 128), tl.float32)
    for start in range(0, k, 128):
        codes, blocks = start // 2 + tl.arange(0, 64), start // 16 + tl.arange(0, 8)[None, :]
        sums = tl.dot_scaled(
            tl.load(a + rows * (k // 2) + codes[None, :]),
            tl.load(a_scales + rows * (k // 16) + blocks),
            "e2m1",
            tl.load(b + columns[None, :] * (k // 2) + codes[:, None]),
            tl.load(b_scales + columns[:, None] * (k // 16) + blocks),
            "e2m1",
            sums,
        )
    tl.store(c + rows * 128 + columns[None, :], sums)


def operands(m=144, n=112, k=272):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-8, 9, shape, generator=generator).half() for shape in ((m, k), (k, n)))
    return a, b, torch.full((m, n), torch.nan)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("tile_m", "a_transposed"), [(128, False), (64, True)])
def test_the_ordinary_product(target, tile_m, a_transposed):
    a, b, c = operands()
    a = a.T.contiguous().T if a_transposed else a
    counters = ladder.emulate_triton(
        matmul,
        grid=lambda meta: (triton.cdiv(len(a), meta["TILE_M"]), 1),
        args=[a, b, c, *c.shape, len(b), *a.stride()],
        meta={"TILE_M": tile_m, "TILE_N": 128},
        target=target,
    )
    assert torch.equal(c, a.float() @ b.float())
    assert counters["mma_instructions"] > 0


@pytest.mark.parametrize(("target", "specialise"), [("sm_100a", False), ("sm_100a", True)])
def test_tensor_maps_from_the_host(target, specialise):
    from triton.tools.tensor_descriptor import TensorDescriptor

    a, b, c = operands()
    maps = map(TensorDescriptor.from_tensor, (a, b, c), ([128, 64], [64, 128], [128, 128]))
    ladder.emulate_triton(tiled, grid=2, args=[*maps, len(b), specialise], target=target)
    assert torch.equal(c, a.float() @ b.float())


@pytest.mark.parametrize("target", TARGETS)
def test_tensor_maps_made_on_the_device(target):
    a, b, c = operands()
    ladder.emulate_triton(tiled_on_device, grid=2, args=[a, b, c, *c.shape, len(b)], target=target)
    assert torch.equal(c, a.float() @ b.float())


@pytest.mark.parametrize("target", TARGETS)
def test_nvfp4_by_dot_scaled(target):
    case, c = exact_case(128, 128, 512), torch.full((128, 128), torch.nan)
    a, b = (ladder.NVFP4Tensor(operand.codes, operand.scales) for operand in (case.a, case.b))
    args = [a.codes, a.scales, b.codes, b.scales, c, 512]
    counters = ladder.emulate_triton(nvfp4, grid=1, args=args, target=target)
    assert torch.equal(c, ladder.reference(a, b).float())
    assert counters["mma_k"] == {"sm_90a": 16, "sm_100a": 64}[target] * counters["mma_instructions"]


@triton.jit
def product(a, b, c, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@pytest.mark.parametrize(("target", "side"), [("sm_90a", 32), ("sm_90a", 64), ("sm_100a", 128)])
def test_fp32_operands_are_multiplied_as_tf32(target, side):
    a, b, c = (each.float() for each in operands(side, side, side))
    beyond_tf32 = a * (1 + 2**-12)
    counters = ladder.emulate_triton(product, grid=1, args=[beyond_tf32, b, c, side], target=target)
    assert torch.equal(c, a @ b)
    assert counters["mma_k"] == 8 * counters["mma_instructions"] > 0


@triton.jit
def sine_in_place(x, COUNT: tl.constexpr):
    at = x + COUNT * tl.program_id(0) + tl.arange(0, COUNT)
    tl.store(at, tl.sin(tl.load(at)))


@triton.jit
def scale_in_place(x, COUNT: tl.constexpr):
    at = x + COUNT * tl.program_id(0) + tl.arange(0, COUNT)
    tl.store(at, 3 * tl.load(at))


@pytest.mark.parametrize("count", [8, 32, 64])
def test_a_block_smaller_than_its_threads_is_updated_in_place(count):
    x = torch.arange(2.0 * count)
    ladder.emulate_triton(scale_in_place, grid=2, args=[x, count], strict=True)
    assert torch.equal(x, 3 * torch.arange(2.0 * count))


def test_the_sine_of_small_and_of_huge_angles():
    angles = torch.logspace(-3, 30, 128)
    ladder.emulate_triton(sine_in_place, grid=1, args=[x := angles.clone(), 128], strict=True)
    torch.testing.assert_close(x, angles.double().sin().float())


def test_tritons_interpreter_is_named(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(ValueError, match="TRITON_INTERPRET"):
        ladder.emulate_triton(triton.jit(scale_in_place.fn), grid=1, args=[torch.ones(8), 8])

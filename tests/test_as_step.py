"""A reader's own launch, in Python or in CUDA C++, gets the tools that a step has."""

import functools
import runpy

import pytest
import torch

import ladder
from common.paths import ROOT
from common.runtime.toolchain import BuildError

CUBE = (8192, 8192, 8192)
PLAIN = r"""
#include <cuda_fp16.h>
#include <cuda_fp8.h>

__device__ float value(const unsigned char* codes, const __nv_fp8_e4m3* scales, long index) {
  int code = codes[index / 2] >> index % 2 * 4, size = code & 7;
  float magnitude = size < 4 ? size / 2.0f : size == 7 ? 6 : size - 2;
  return (code & 8 ? -magnitude : magnitude) * float(scales[index / 16]);
}

__global__ void scale_by(float* x, float factor, int count) {
  if (threadIdx.x < count) x[threadIdx.x] *= factor;
}

// One thread for each output. A grid of any size takes the tiles in turn.
extern "C" __global__ void plain(
    const unsigned char* a, const __nv_fp8_e4m3* a_scales, const float* a_scale,
    const unsigned char* b, const __nv_fp8_e4m3* b_scales, const float* b_scale,
    __half* c, int m, int n, int k) {
  int across = (n + 15) / 16;
  for (int tile = blockIdx.x; tile < (m + 7) / 8 * across; tile += gridDim.x) {
    long row = tile / across * 8 + threadIdx.y, column = tile % across * 16 + threadIdx.x;
    if (row >= m || column >= n) continue;
    float sum = 0;
    for (int i = 0; i < k; i++)
      sum += value(a, a_scales, row * k + i) * value(b, b_scales, column * k + i);
    c[row * n + column] = sum * (*a_scale * *b_scale);
  }
}
"""


@functools.cache
def plain_kernel():
    return ladder.cuda_kernel(PLAIN, "plain", threads=(16, 8), target="H100")


def plain(a, b, c, kernel=None):
    (m, k), n = a.shape, b.shape[0]
    tiles = -(-m // 8) * -(-n // 16)
    (kernel or plain_kernel())(*a.memory(), *b.memory(), c, m, n, k, grid=tiles)


@functools.cache
def in_python(slots):
    answer = runpy.run_path(str(ROOT / "notebooks/solutions/basics/10.py"), {"SLOTS": slots})
    return ladder.as_step(answer["launch"], name=f"{slots} slots", multiples=(1, 8, 32))


def parts_of(operand):
    atoms = operand.repacked_scales()
    return (
        ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128),
        ladder.TensorMap(atoms.view(*atoms.shape[:2], 4, 128), box=(1, 4, 4, 128)),
        operand.tensor_scale,
    )


@functools.cache
def in_cpp(slots, without=None):
    source = ROOT / "notebooks/basics/gemm.cu"
    source = source.read_text().replace(without, "") if without else source
    gemm = ladder.cuda_kernel(source, f"gemm<{slots}>", threads=192, shared_bytes=slots * 36864)

    def launch(a, b, c):
        (m, k), n = a.shape, b.shape[0]
        gemm(*parts_of(a), *parts_of(b), c, m, n, k, grid=(-(-n // 128), -(-m // 128)))

    return ladder.as_step(launch, multiples=(1, 8, 32))


@pytest.mark.parametrize(("make", "tile"), [(in_python, (256, 256, 2)), (in_cpp, (128, 128, 1))])
def test_a_launch_is_verified_and_its_structure_is_counted(make, tile):
    step = make(4)
    assert "bit-equal" in str(step.verify(on="emulator", strict=True))
    found = step.structure(step.blank_problem(CUBE, 152))
    assert (found.tile_m, found.tile_n, found.cluster) == tile
    assert (found.stage_k, found.k_in_flight, found.mma_warps) == (256, 3 * 256, 1)
    assert step.count(*tile[:2], 512)["mma_macs"] == tile[0] * tile[1] * 512


@pytest.mark.parametrize("make", [in_python, in_cpp])
def test_a_deeper_ring_is_faster(make):
    comparison = ladder.compare(make(2), make(4), CUBE, "B200")
    assert comparison.outcome == "faster"
    assert comparison.moved["bytes in flight"] == pytest.approx(1 / 3)


def test_the_default_shape_wraps_the_ring_and_a_fault_names_the_line_of_cpp():
    hasty = in_cpp(4, without="wait(free_ + slot, (lap + 1) % 2);")
    with pytest.raises(ladder.KernelFault, match=r"\.cu:\d+"):
        hasty.verify(on="emulator")


def test_a_kernel_with_no_tensor_cores_is_verified_and_gets_no_estimated_verdict():
    step = ladder.as_step(plain)
    assert tuple(step.tiling) == (8, 16, 1)
    step.verify(9, 17, 48)
    assert ladder.compare(step, ladder.load(20), (512,) * 3, "H100").outcome == "cannot tell"


def test_the_tile_of_a_fixed_grid_is_found_from_who_stores():
    def persistent(a, b, c):
        plain_kernel()(*a.memory(), *b.memory(), c, *c.shape, a.shape[1], grid=3)

    assert tuple(ladder.as_step(persistent).tiling) == (8, 16, 1)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("row >= m || ", ""), (" || column >= n", ""), ("i < k;", "i < k / 32 * 32;")],
)
def test_the_default_shape_is_ragged_on_every_side(right, wrong):
    source = PLAIN.replace(right, wrong)
    kernel = ladder.cuda_kernel(source, "plain", threads=(16, 8), target="H100")
    with pytest.raises((ladder.KernelFault, ladder.VerificationError)) as caught:
        ladder.as_step(functools.partial(plain, kernel=kernel)).verify(on="emulator")
    assert "`multiples`" in caught.value.__notes__[-1]


def test_the_default_shape_is_never_square():
    m, n, _ = ladder.as_step(plain, multiples=(32, 32, 32)).default_shape
    assert m != n


def test_scratch_that_nobody_has_cleared_is_not_zeros():
    def counts_on_zeros(a, b, c):
        one = torch.empty(1 << 24, device=c.device)[:1].add_(b.tensor_scale)
        (m, k), n, tiles = a.shape, b.shape[0], -(-len(c) // 8) * -(-c.shape[1] // 16)
        plain_kernel()(*a.memory(), b.codes, b.scales, one, c, m, n, k, grid=tiles)

    with pytest.raises(ladder.VerificationError, match="NaN"):
        ladder.as_step(counts_on_zeros).verify(8, 16, 16, on="emulator")


def test_a_launch_that_picks_its_kernel_by_shape_gets_no_estimate_of_the_other():
    def by_shape(a, b, c):
        in_cpp(2 if a.shape[1] < 4096 else 4).roles.launch(a, b, c)

    with pytest.raises(ValueError, match="another kernel"):
        ladder.as_step(by_shape, multiples=(1, 8, 32)).limits(*CUBE)


def test_a_wrong_result_and_a_refused_shape_are_named():
    def swapped(a, b, c):
        plain_kernel()(*a.memory(), *a.memory(), c, *c.shape, a.shape[1], grid=len(c) // 8)

    step = ladder.as_step(swapped, multiples=(16, 16, 32))
    with pytest.raises(ladder.VerificationError, match="outputs are wrong"):
        step.verify(16, 16, 32, on="emulator")
    with pytest.raises(ValueError, match=r"multiples of \(16, 16, 32\)"):
        step.verify(16, 16, 48, on="emulator")


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda a, b, c: None, "calls no kernel"),
        (lambda a, b, c: (plain(a, b, c), c[0, 0].item()), "waits for a result, in `item`"),
        (lambda a, b, c: (plain(a, b, c), c.numpy()), "waits for a result"),
        (lambda a, b, c: (plain(a, b, c), c.mul_(2)), "uses torch on a result, in `mul_`"),
        (lambda a, b, c: (c.copy_(c.new_empty(c.shape)), plain(a, b, c)), "uses torch"),
        (lambda a, b, c: (float(a.tensor_scale), plain(a, b, c)), "waits for a tensor scale"),
    ],
)
def test_a_launch_that_cannot_be_planned_says_why(launch, message):
    with pytest.raises(ValueError, match=message):
        ladder.as_step(launch)


def test_a_launch_may_clear_c_and_take_views_of_it():
    step = ladder.as_step(lambda a, b, c: plain(a, b, c.zero_()[:].view(c.shape)))
    step.verify(8, 16, 16)


def test_a_cuda_kernel_takes_numbers_as_its_cpp_types():
    scale_by = ladder.cuda_kernel(PLAIN, "scale_by", threads=32, target="sm_90a")
    x = torch.ones(4, device="cuda" if torch.cuda.is_available() else "cpu")
    scale_by(x, 3, count=2)  # An int for a float, which PTX alone would not tell apart.
    assert x.tolist() == [3, 3, 1, 1]
    assert ".entry plain" not in scale_by.ptx
    with pytest.raises(TypeError, match=r"`count` is a C\+\+ int"):
        scale_by(x, 3, 2.5)
    with pytest.raises(ValueError, match="does not fit"):
        scale_by(x, 3, 2**31)
    with pytest.raises(TypeError, match=r"takes \(x, factor, count\), and got 2 arguments"):
        scale_by(x, 3)
    with pytest.raises(BuildError, match='"missing" is undefined'):
        ladder.cuda_kernel(PLAIN, "missing")

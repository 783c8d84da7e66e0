"""What CUDA programmers write, and what nvcc makes of it, is right here or a fault for a reason."""

import random

import pytest
import torch

import ladder

pytestmark = pytest.mark.filterwarnings("error::ladder.KernelWarning")

X = torch.arange(64, dtype=torch.int32)


def run(body, x=X, block=32, kind="int", **options):
    source = f"""#include <cuda_bf16.h>
    #include <cuda_fp16.h>
    #include <cuda_pipeline.h>
    __global__ void k(const {kind}* x, {kind}* y) {{
      int t = threadIdx.x;
      {body}
    }}"""
    y = torch.zeros_like(x)
    counters = ladder.emulate_cuda(source, grid=1, block=block, args=[x, y], **options)
    return y, counters


def test_128_bit_remainders():
    bits = random.Random(0).getrandbits
    rows = [[7, 9, 10], *([bits(62), bits(62), bits(61)] for _ in range(31))]
    body = "y[t] = (unsigned __int128)x[3 * t] * x[3 * t + 1] % x[3 * t + 2];"
    y, _ = run(body, torch.tensor(rows), kind="unsigned long long")
    assert y.flatten()[:32].tolist() == [a * b % c for a, b, c in rows]


@pytest.mark.parametrize(
    ("kind", "dtype"), [("half2", torch.half), ("nv_bfloat162", torch.bfloat16)]
)
def test_pairs_of_halves_are_compared_one_by_one(kind, dtype):
    x = torch.linspace(-3, 3, 192).to(dtype)[torch.randperm(192)]
    body = """y[t] = __hgt2(x[t], x[t + 32]);
    ((unsigned*)y)[t + 32] = __hgt2_mask(x[t], x[t + 32]);
    y[t + 64] = h2exp(x[t]);"""
    (ones, masks, powers), greater = run(body, x, kind=kind)[0].view(3, 64), x[:64] > x[64:128]
    assert ones.equal(greater.to(dtype)) and masks.view(torch.int16).equal(-greater.short())
    torch.testing.assert_close(powers, x[:64].exp())


def test_dp2a():
    x = torch.randint(-(2**31), 2**31, (64,)).int()
    halves, bytes_ = x[:32].view(torch.int16).view(32, 2), x[32:].view(torch.int8).view(32, 4)
    y, _ = run("y[t] = __dp2a_hi(x[t], x[t + 32], 5);", x)
    assert y[:32].long().equal((halves.long() * bytes_[:, 2:]).sum(1) + 5)


@pytest.mark.parametrize("words", [3, 32])
def test_a_load_that_nvcc_widens_touches_only_what_the_source_reads(words):
    body = f"""__shared__ __align__(16) int s[{words}];
    if (t < 3) s[t] = x[t];
    __syncthreads();
    y[t] = s[0] + s[1] + s[2];"""
    y, counters = run(body)
    assert (y[:32] == 3).all()
    assert any(".v4" in site.opcode for site in counters.by_site["shared_wavefronts"])
    with pytest.raises(ladder.KernelFault, match="uninitialised read"):
        run(body.replace("t < 3", "t < 2"))


def test_a_compare_and_swap_loop_may_start_from_an_ordinary_load():
    body = """int old = *y, assumed;
    do assumed = old, old = atomicCAS(y, assumed, assumed + 1); while (old != assumed);"""
    with pytest.warns(ladder.KernelWarning, match="volatile or relaxed load"):
        assert run(body, block=64)[0][0] == 64
    assert run(body.replace("*y,", "*(volatile int*)y,"), block=64, strict=True)[0][0] == 64


MMA = """unsigned h = x[0]; float c[4] = {};
if (t >= 24) return;
asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, "
  "{%4,%4}, {%0,%1,%2,%3};" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(h));
y[t] = c[1];"""
LATE_COPY = """__shared__ int s[32];
__pipeline_memcpy_async(s + t, x + t, 4); __pipeline_commit(); __pipeline_wait_prior(1);
__syncthreads();
y[t] = s[31 - t];"""


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (MMA, "needs all 32 lanes"),
        (LATE_COPY, "wait_group"),
        ("y[32 + t] = x[t]; __syncthreads(); y[t] = __ldg(y + 63 - t);", "non-coherent"),
        ("y[t] = 1; __syncwarp(0xff);", "lane 8 is not in its mask"),
    ],
    ids=["mma", "cp.async", "ldg", "syncwarp"],
)
def test_a_mistake_is_a_fault_that_names_its_cause(body, says):
    with pytest.raises(ladder.KernelFault, match=says):
        run(body)


def test_lanes_shuffle_and_vote_from_two_branches():
    def body(other):
        return f"""int v = x[t];
        if (t < 12) {{
          y[t] = __shfl_xor_sync(~0u, v, 31);
          y[t + 32] = __ballot_sync(~0u, v % 2);
        }} else {{
          __nanosleep(1);  // Or else nvcc may merge the branches.
          y[t] = {other};
          y[t + 32] = __ballot_sync(~0u, v == 20);
        }}"""

    y, _ = run(body("__shfl_xor_sync(~0u, v + 100, 16)"))
    offered = [t + 100 * (t >= 12) for t in range(32)]
    assert y[:32].tolist() == [offered[t ^ (31 if t < 12 else 16)] for t in range(32)]
    assert y[32:].tolist() == [0xAAA | 1 << 20] * 32
    with pytest.raises(ladder.KernelFault, match="deadlock"):  # Only like instructions meet.
        run(body("__shfl_up_sync(~0u, v, 1)"))


def test_a_minimum_of_magnitudes_takes_the_product_of_the_signs():
    x = torch.randn(64, generator=torch.Generator().manual_seed(0))
    body = 'asm("min.xorsign.abs.f32 %0, %1, %2;" : "=f"(y[t]) : "f"(x[t]), "f"(x[t + 32]));'
    a, b = x.view(2, 32)
    assert run(body, x, kind="float")[0][:32].equal(a.abs().minimum(b.abs()) * (a * b).sign())

# %% [markdown]
# # Find a race in your own kernel
#
# A *race* is a pair of accesses to one place in memory, at least one of them a write, that nothing
# puts in order. A kernel with a race usually gives the right answer, until a new compiler, a busier
# GPU or another shape changes the timing. So a test of the result is a poor way to find one.
#
# The emulator does not wait for bad luck. It keeps track of which accesses each thread has
# synchronised with, by the rules of PTX's memory model, and reports a pair that is not in order
# even when the numbers come out right. It runs PTX, so the language that you write in does not
# matter. This guide plants a race in a CUDA C++ kernel, a CuTe DSL kernel and a Triton kernel, and
# finds each. It needs the compiler of each language, and no GPU. On a Mac, read along.
#
# ## CUDA C++: `volatile` in place of a barrier
#
# This is the sum that many tutorials teach. It halves the number of values until one is left. In
# the last rounds only one warp works, so the barrier is dropped and `volatile` takes its place.
# `emulate_cuda` takes the code or the path of a `.cu` file, and CPU tensors for the pointers.

# %%
import torch

import ladder
from common.display.diagrams import Box, flow

SUM = r"""
__global__ void sum(const float* x, float* total) {
  __shared__ volatile float part[128];
  int t = threadIdx.x;
  part[t] = x[t];
  for (int half = 64; half > 0; half /= 2) {
    if (half >= 32) __syncthreads();
    if (t < half) part[t] += part[t + half];
  }
  if (t == 0) *total = part[0];
}
"""
x, total = torch.arange(128.0), torch.zeros(1)
ladder.emulate_cuda(SUM, grid=1, block=128, args=[x, total], races=False)
print(f"The kernel gives {total.item()}, and torch gives {x.sum().item()}.")

# %% [markdown]
# With the race checks off, the result is right. Before you run the next cell, in which they are on,
# work out which two threads touch the same element with nothing between them.

# %%
try:
    ladder.emulate_cuda(SUM, grid=1, block=128, args=[x, total])
except ladder.KernelFault as fault:
    print(fault)

# %% [markdown]
# The fault names its kind, the two threads, and the line of C++ at which each was. One lane reads
# what another lane of the same warp has just written. `volatile` stops the compiler from keeping
# `part` in a register, but since the Volta GPUs the lanes of a warp need not run in step, and so
# the reader may come first.
#
# In this picture, an arrow says that one thing is sure to happen before another. Two accesses are
# in order if arrows lead from one to the other. Each lane's own steps are in order, but without the
# box in the middle nothing leads from lane 1's write to lane 0's read.

# %%
flow(
    "Only a barrier leads from one lane's write to another's read",
    {
        "write 1": Box("Lane 1", 0, "half = 2: writes part[1]", "look here"),
        "barrier": Box("The warp", 1, "__syncwarp()", "loads"),
        "write 0": Box("Lane 0", 0, "half = 2: writes part[0]", "idle"),
        "read": Box("Lane 0", 2, "half = 1: reads part[0] and part[1]", "look here"),
    },
    [
        ("write 1", "barrier", ""),
        ("write 0", "barrier", ""),
        ("barrier", "read", ""),
        ("write 0", "read", "program order"),
    ],
)

# %% [markdown]
# `__syncwarp()` is the barrier for one warp, and it mends the kernel:

# %%
mended = SUM.replace("__syncthreads();", "__syncthreads(); else __syncwarp();")
ladder.emulate_cuda(mended, grid=1, block=128, args=[x, total])

# %% [markdown]
# A clean run returns what it counted. Anything that has gone wrong on a GPU is a fault. A few
# things that the ISA forbids, and that shipped kernels rely on, get a warning instead.
# `strict=True` makes those faults too, as `verify` and every checker in this course do.
#
# ## CuTe DSL: a buffer that is reused too soon
#
# This kernel reverses each row of a matrix through one buffer in shared memory. It has the barrier
# that everyone remembers, between writing the buffer and reading it. `emulate_cute` runs your own
# host function to learn the grid, so you call it as you would on a GPU.

# %%
import cutlass
from cutlass import cute

WIDTH = 64


@cute.kernel
def reverse_rows(x: cute.Tensor, y: cute.Tensor, second_barrier: cutlass.Constexpr):
    t = cute.arch.thread_idx()[0]
    buffer = cute.make_tensor(cute.arch.alloc_smem(cutlass.Float32, WIDTH), cute.make_layout(WIDTH))
    for row in range(x.shape[0]):
        buffer[t] = x[row, t]
        cute.arch.sync_threads()
        y[row, t] = buffer[WIDTH - 1 - t]
        if cutlass.const_expr(second_barrier):
            cute.arch.sync_threads()


@cute.jit
def reverse(x: cute.Tensor, y: cute.Tensor, second_barrier: cutlass.Constexpr):
    reverse_rows(x, y, second_barrier).launch(grid=[1, 1, 1], block=[WIDTH, 1, 1])


matrix, flipped = torch.randn(4, WIDTH), torch.empty(4, WIDTH)
try:
    ladder.emulate_cute(reverse, matrix, flipped, False, target="sm_90a")
except ladder.KernelFault as fault:
    print(fault)

# %% [markdown]
# One warp may go round the loop and write the next row while the other still reads this one. A
# buffer needs two signals: one that says that it is full, and one that says that it is empty again.
# That is why every ring in this project has a `ready` and a `free` barrier for each slot.

# %%
ladder.emulate_cute(reverse, matrix, flipped, True, target="sm_90a", strict=True)
assert torch.equal(flipped, matrix.flip(1))

# %% [markdown]
# ## Triton: a counter that orders nothing
#
# Triton places the barriers inside a CTA, which it calls a program. Ordering between programs is
# still your job. Here each program stores a partial sum and counts itself, and the last one adds
# the parts up, as a split-K GEMM does. The counter is atomic, so exactly one program is last.
#
# Triton is an optional extra. Without it these cells print a note, and `pip install triton` brings
# it.

# %%
import importlib.util
import sys

sys.path.append("../../.witnesses")  # `make test` installs it there.
have_triton = bool(importlib.util.find_spec("triton"))
if have_triton:
    import triton
    import triton.language as tl

    @triton.jit
    def split_sum(x, parts, count, total, SEMANTICS: tl.constexpr):
        program = tl.program_id(0)
        tl.store(parts + program, tl.sum(tl.load(x + 128 * program + tl.arange(0, 128))))
        if tl.atomic_add(count, 1, sem=SEMANTICS) == 3:
            tl.store(total, tl.sum(tl.load(parts + tl.arange(0, 4))))


def run_split_sum(semantics, **options):
    if not have_triton:
        print("Triton is not installed.")
        return
    x, count = torch.arange(512.0), torch.zeros(1, dtype=torch.int32)
    args = [x, torch.empty(4), count, total]
    meta = {"SEMANTICS": semantics}
    counters = ladder.emulate_triton(split_sum, grid=4, args=args, meta=meta, **options)
    print(f"The kernel gives {total.item()}, and torch gives {x.sum().item()}.")
    for fault in counters.waived:
        print(fault)


run_split_sum("relaxed", waive="race")

# %% [markdown]
# This time we *waived* the kind of fault, so the run went on and listed it. That is the way to see
# all of a kernel's faults at once, or to get past one that you have decided to live with.
#
# A *relaxed* atomic is exact about its own word, and promises nothing about any other. The last
# program may see a count of three before it can see the three parts. A *release* says that all of
# the thread's earlier writes come first, and an *acquire* that all of its later reads come after.
# Together they make a path of arrows from one program's store to another's load.

# %%
flow(
    "A release and an acquire of the counter put the parts in order",
    {
        "store": Box("An earlier program", 0, "stores its part", "look here"),
        "release": Box("An earlier program", 1, "adds 1 to the counter", "loads"),
        "acquire": Box("The last program", 1, "adds 1, and finds that it was 3", "loads"),
        "load": Box("The last program", 2, "loads all four parts", "look here"),
    },
    [
        ("store", "release", "only with a release"),
        ("release", "acquire", "the same word"),
        ("acquire", "load", "only with an acquire"),
    ],
)

# %% [markdown]
# Any program may turn out to be the last, so each needs both. That is Triton's default:

# %%
run_split_sum("acq_rel")

# %% [markdown]
# ## What a clean run tells you
#
# It covers the paths that your input took, under every timing with the same synchronisation. So
# use a small shape that is still long enough to go round each loop twice and has ragged edges, and
# try a few values of `seed=`, which changes who wins each lock and counter.
#
# Is it worth mending a race that never shows? We ran 26 broken kernels like these 200 times each on
# an H100, and 22 of them never gave a wrong result. One of the 22 lets TMA refill a buffer with no
# fence after the last read. When we made its reads slow, with bank conflicts, 99% of them got the
# wrong data. [The emulator's page](../../docs/emulator.md#races) has those **measured** figures,
# each rule, and what the emulator still cannot see.
#
# ## Try it
#
# In the CUDA kernel, lane 0 alone reads `part[0]` at the end. Let every thread store it, with
# `total[t] = part[0]` and a tensor of 128 values. Which barrier does that need, and where? Each
# value should come out as 8128. Then take the `__syncthreads()` out of the loop, and read what the
# emulator suggests.
#
# ---
#
# ← [Write your own step](own_step.ipynb) ·
# [The map](../README.md) ·
# [Fusing](fusing.ipynb) →

# %% [markdown]
# # Basics 1 · A kernel from a blank cell
#
# These ten puzzles take you from a tiled CUDA matmul to a whole NVFP4 GEMM on Blackwell's tensor
# cores. In each you write a few lines of a kernel, and a checker runs them. You need no GPU. The
# kernel is compiled to PTX, NVIDIA's virtual instruction set, and an emulator runs that PTX on your
# CPU. The first four puzzles also run on a GPU if you have a Hopper or a later one.
#
# The kernels are written in CuTe DSL, NVIDIA's compiler from Python to PTX. Here is one that adds a
# number to a vector.

# %%
import torch

import ladder
from common.device import dsl, memory, thread
from common.display import diagrams
from ladder import basics


# %%
@ladder.kernel(threads=32)
def add(x: torch.Tensor, out: torch.Tensor, amount: float, n: int):
    i = thread.cta_index() * 32 + thread.index()
    if i < n:
        value = memory.load_global_float(x + 4 * i)
        memory.store_global_float(out + 4 * i, value + amount)


x, out = torch.arange(40.0), torch.zeros(40)
add(x, out, 0.5, 40, grid=2)
out

# %% [markdown]
# | Here | In CUDA C++ |
# |---|---|
# | `@ladder.kernel(threads=32)`, `add(..., grid=2)` | `__global__`, `add<<<2, 32>>>(...)` |
# | `thread.cta_index()` | `blockIdx.x`. PTX calls a thread block a *CTA* |
# | `thread.index()` | `threadIdx.x` |
# | `x + 4 * i` | `&x[i]`. A tensor arrives as a bare address, **counted in bytes** |
#
# CPU tensors run in the emulator, and CUDA tensors on their GPU. Each function from `common.device`
# is a thin wrapper round a PTX instruction. These are the two that touch global memory, and
# `add.ptx` and `add.sass` hold the rest. [Writing a kernel](../../docs/kernels.md) and
# [the wrappers](../../docs/wrappers.md) are there for look-up, but the puzzles do not need them.

# %%
for line in add.ptx.splitlines():
    if ".global" in line:
        print(line.strip())

# %% [markdown]
# ## What runs when
#
# Python runs the body once, while compiling, and the values that come from arguments or from
# threads leave instructions behind. So there are two kinds of loop:
#
# | Loop | Runs | Use it when |
# |---|---|---|
# | `for i in range(n)` | On the GPU | The bound is known only at the launch |
# | `for i in dsl.range_constexpr(8)` | While compiling: it is unrolled | `i` must be a constant |
#
# An index into a Python list must be a constant, and so must some arguments of the wrappers.
#
# A variable that a loop or an `if` changes must exist before it, with the type that it will keep:
# write `total = dsl.Float32(0)`. A kernel cannot `return` or `break` early, so put the work inside
# an `if`. `%` works as in C, so keep its operands positive. To debug,
# `dsl.cute.printf("row %d", row)` prints as the kernel runs.
#
# The emulator checks every access. This launch claims one element too many:

# %%
try:
    add(x, out, 0.5, 41, grid=2)
except ladder.KernelFault as fault:
    print(fault)

# %% [markdown]
# ## Puzzle: sum each row
#
# `x` is a contiguous FP32 matrix, and `out[row]` must become the sum of that row. Give each row to
# one thread. Write the kernel's body, and choose the grid in `launch`. The checker calls `launch`
# with matrices of its own, in two shapes.

# %%
diagrams.grid(
    "300 rows, on CTAs of 128 threads",
    [[0, 0, 0, 0], [0, 0, 0, 0], [0, 1, 2, 2]],
    [
        ["rows 0–31", "rows 32–63", "rows 64–95", "rows 96–127"],
        ["rows 128–159", "rows 160–191", "rows 192–223", "rows 224–255"],
        ["rows 256–287", "rows 288–299", "no rows", "no rows"],
    ],
    across="warp of 32 threads",
    rows=["CTA 0", "CTA 1", "CTA 2"],
    key={"every thread has a row": "#0072B2", "some have": "#E69F00", "none has": "#777777"},
)


# %%
@ladder.kernel(threads=128)
def row_sums(x: torch.Tensor, out: torch.Tensor, rows: int, columns: int):
    total = dsl.Float32(0)
    # Your code: find this thread's row, add up its values, and store the total there.
    memory.store_global_float(out, total)


def launch(x, out):
    rows, columns = x.shape
    row_sums(x, out, rows, columns, grid=1)  # Your code: enough CTAs for every row.


verdict = basics.check_launch(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Start from `add`. The row is found as `i` was, with 128 threads a CTA, and needs the same guard.
#
# <details><summary>Hint 2</summary>
#
# `columns` is an argument, so the loop is a plain `range(columns)`. The value at (row, column) is
# `4 * (row * columns + column)` bytes into `x`.
#
# <details><summary>Hint 3</summary>
#
# Round the grid up: `(rows + 127) // 128`.
#
# </details></details></details>
#
# A solution is in [solutions/basics/01.py](../solutions/basics/01.py).

# %% [markdown]
# ---
#
# ← [The format](../guides/format.ipynb) ·
# [The map](../README.md) ·
# [One TMA box](02_tma.ipynb) →

# %% [markdown]
# # Basics 2 · One TMA box
#
# In a tiled CUDA matmul, every thread works out addresses, checks bounds, and carries its share of
# a tile through its registers into shared memory. Since Hopper, each SM has a unit that does all of
# that: the *tensor memory accelerator*, or **TMA**. One thread names a rectangle, called a *box*,
# and carries on while TMA copies it.
#
# ```
# cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes
#     [destination], [tensor_map, {column, row}], [barrier];
# ```
#
# Our wrapper is `tma.load(destination, tensor_map, (column, row), barrier)`.
#
# ## The tensor map
#
# The instruction says nothing of shapes or strides. They are in a *tensor map*: 128 bytes that the
# host prepares, and passes as an argument of the kernel. The map also fixes the size of the box.

# %%
import torch
from IPython.display import display

import ladder
from common.device import mbarrier, memory, thread, tma
from common.display import diagrams
from ladder import basics

# %%
x = torch.arange(40 * 96, dtype=torch.int32).view(40, 96)
ladder.decode(ladder.TensorMap(x, box=(4, 16)))

# %% [markdown]
# Mind the order. **`TensorMap` takes its box as torch would, (rows, columns). The hardware lists
# the contiguous dimension first, so the coordinates of a load are (column, row).** Both count
# elements, and not bytes.
#
# A box lands in shared memory row after row, with no gaps. It may hang over the tensor's edge, and
# TMA then fills the rest with zeros, so a kernel needs no bounds checks for its loads. But
# **a box must start on 16 bytes** along a row: for int32, at a column that is a multiple of 4.

# %%
cells = torch.full((12, 14), -1)
cells[:10, :12], cells[4:6, 4:8], cells[9:11, 10:14], cells[9, 10:12] = 0, 1, 2, 1
diagrams.grid(
    "Two boxes of 8 × 32 in a 40 × 96 matrix: at (32, 16), and at (80, 36)",
    cells,
    across="column",
    down="row",
    columns=[str(8 * i) for i in range(14)],
    rows=[str(4 * i) for i in range(12)],
    height=3.4,
    key={"the matrix": "#BBBBBB", "copied": "#0072B2", "filled with zeros": "#D55E00"},
)

# %% [markdown]
# ## How do we know that it has landed?
#
# The load reports to an *mbarrier*, which is 8 bytes of shared memory that count. The thread that
# starts the load first calls `mbarrier.arrive_expecting(barrier, byte_count)`, and the barrier then
# stays shut until that many bytes have landed. A load counts its whole box, zeros included. The
# next puzzle is about these barriers, so here the set-up and the wait are written for you.
#
# A kernel declares its shared memory in the decorator, as names with sizes in bytes. It gets their
# addresses in its first parameter: `shared.tile` and `shared.landed`.
#
# ## Puzzle: fetch a box
#
# Copy the **8 rows × 32 columns** of the int32 matrix `x` that start at (`row`, `column`) into
# `shared.tile`. `column` is a multiple of 4. Give the tensor map its box, announce the bytes, and
# start the load.


# %%
@ladder.kernel(threads=256, shared={"tile": 8 * 32 * 4, "landed": 8})
def fetch(shared, x: ladder.TensorMap, out: torch.Tensor, row: int, column: int):
    i = thread.index()
    if i == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.fence_inits()
    thread.sync_cta()  # __syncthreads()

    # Your code: one thread announces the bytes on `shared.landed`, and starts the load.

    mbarrier.wait(shared.landed, 0)
    memory.store_global_word(out + 4 * i, memory.load_shared(shared.tile + 4 * i))


def launch(x, out, row, column):
    x_map = ladder.TensorMap(x, box=(1, 4))  # Your code: the right box.
    fetch(x_map, out, row, column)


verdict = basics.check_tma(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Every thread that reaches `tma.load` starts a load of its own. Put both calls under `if i == 0:`.
#
# <details><summary>Hint 2</summary>
#
# The box is `(8, 32)`, which is `8 * 32 * 4` bytes. The coordinates go the other way round.
#
# <details><summary>Hint 3</summary>
#
# `mbarrier.arrive_expecting(shared.landed, 1024)`, and then
# `tma.load(shared.tile, x, (column, row), shared.landed)`.
#
# </details></details></details>
#
# A solution is in [solutions/basics/02.py](../solutions/basics/02.py).

# %% [markdown]
# ## Look inside
#
# `ladder.inspect` calls your launcher in the emulator, and keeps what the CTA held at its end, or
# at a fault. The cell prints how the run ended and what the barrier still waits for, and draws the
# tile, which is empty until your load works. Then try row 36 and column 80, where the zeros show.
# Try column 30, which is not on 16 bytes, and try announcing too many bytes.

# %%
run = ladder.inspect(launch, x, torch.zeros(8, 32, dtype=torch.int32), 16, 32)
display(run, run.barriers())
run.draw_shared("tile", torch.int32)

# %% [markdown]
# ---
#
# ← [A kernel from a blank cell](01_launch.ipynb) ·
# [The map](../README.md) ·
# [An mbarrier's phases](03_mbarrier.ipynb) →

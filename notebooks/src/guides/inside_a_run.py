# %% [markdown]
# # See inside a run
#
# On a GPU, shared memory, tensor memory and the barriers are out of sight, and a mistake in any of
# them shows as a hang or as wrong numbers. The emulator can stop at a line and show all three. This
# guide looks inside [the first GB300 kernel](../00_a_working_kernel.ipynb), and the same calls work
# on any step, and on [a kernel of your own](../basics/01_launch.ipynb).
#
# ## Stop at a line
#
# `ladder.inspect` takes what to run and its arguments. `stop_at` is a piece of a line of source,
# such as those that `step.source("multiply")` prints. Here it stops when the MMA warp is about to
# hand back a slot of operands for the third time.

# %%
import tempfile
from pathlib import Path

import torch

import ladder

step = ladder.load("step00")
torch.manual_seed(0)
a, b = (ladder.quantize(torch.randn(256, 1920)) for _ in range(2))

run = ladder.inspect(step, a, b, stop_at="commit(rings.operands.free", hit=3)
run

# %% [markdown]
# ## Barriers
#
# An mbarrier in phase 1 has completed once. So `operands.ready` shows which slots have landed, and
# "bytes due" which are still on their way. The loader has begun every slot, and now waits for
# the first to be freed. The four warps that drain the accumulator wait for the whole tile.

# %%
run.barriers()

# %% [markdown]
# ## Shared memory
#
# This is the slot that the last MMA read. Its rows hold 96 bytes of codes, which is six chunks of
# 16 bytes, and the swizzle scatters them over the eight places of a line.
# `run.shared("a[2]")` gives the right-hand side as a tensor, which you can compare with its source.

# %%
assert run.shared("a[2]").equal(a.codes[:128, 2 * 96 : 3 * 96])
run.draw_shared("a[2]", rows=10)

# %% [markdown]
# ## Descriptors
#
# These are the bits that the last MMA was given. It is the second of its stage, so it starts 48
# bytes into each row, and at the third scale of an atom. With K=96, the leading field can say where
# a row goes on if it runs off its line. `ladder.decode(bits)` does the same for a descriptor that
# you find in anyone's PTX.

# %%
run.descriptors()["A"]

# %%
run.descriptors()["instruction"].draw()

# %% [markdown]
# ## Tensor memory
#
# Stop later, just before the first read of the result. The sums fill 256 columns, and the last
# stage's scales lie after them. They lack only the two tensor scales, which the epilogue applies.

# %%
run = ladder.inspect(step, a, b, stop_at="tcgen05.load")
sums = run.tmem()[:, :256] * a.tensor_scale * b.tensor_scale
torch.testing.assert_close(sums, a.dequantize()[:128] @ b.dequantize().T, atol=1e-2, rtol=0)
run.draw_tmem()

# %% [markdown]
# ## A ring through time
#
# Each slot is loaded, holds its tiles until the MMAs have read them, and is loaded again. A ring
# with too few slots shows gaps in the bottom row.

# %%
run.draw_ring("operands")

# %% [markdown]
# To zoom and search, save the run for [Perfetto](https://ui.perfetto.dev), and open the file there.
# It has a track for each warp, unit and barrier, and each slice names its line of source.

# %%
with tempfile.TemporaryDirectory() as folder:
    file = run.save_trace(Path(folder, "step00.json"))
    print(f"{file.name}: {file.stat().st_size // 1000} kB")

# %% [markdown]
# ## After a fault
#
# `ladder.inspect` does not raise a fault. It keeps the state of that moment, so all of the above
# works on a kernel that would hang. Here we edit the PTX, so that the barrier expects the bytes of
# one CTA where both count on it.

# %%
both = 2 * step.roles.geometry.operand_bytes
broken = step.with_ptx(step.ptx.replace(f"], {both};", f"], {both // 2};"))
ladder.inspect(broken, a, b)

# %% [markdown]
# [Writing a kernel](../../docs/kernels.md) lists every method, and the mistakes that get a hint.
#
# ---
#
# ← [10 A pair of CTAs](../basics/10_pair.ipynb) ·
# [The map](../README.md) ·
# [00 A working kernel](../00_a_working_kernel.ipynb) →

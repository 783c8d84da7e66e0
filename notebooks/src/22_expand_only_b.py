# %% [markdown]
# # 22 · Expand only B
#
# We have tried both extremes. [Step 20](20_decode_in_the_main_loop.ipynb) decodes everything in the
# main loop, and its tensor cores are idle for nearly a quarter of the time.
# [Step 21](21_decode_each_value_once.ipynb) decodes everything beforehand, and its tensor cores do
# nothing until that is over.
#
# But the two operands were never equally dear. To decode B in the loop we had to write it back to
# shared memory, with a warpgroup, a ring and a fence to do so. A goes from packed bytes straight
# into the registers that `wgmma` reads. So this step expands B, and leaves A packed. That one
# decision touches five roles, since the pass, the stage, the loader, the main loop and the schedule
# all depend on the form of A.

# %%
import ladder
from common.display import diagrams
from common.display.diagrams import Box
from common.display.style import SERIES
from ladder import show

steps = [ladder.load(name) for name in ("step20", "step21", "step22")]
before, step = steps[1:]

diagrams.flow(
    "Each operand takes the road that is cheaper for it",
    {
        "a": Box("global memory", 0, "A in NVFP4", "memory"),
        "b": Box("global memory", 1, "B in NVFP4", "memory"),
        "expanded": Box("workspace", 1, "B in FP16", "memory"),
        "packed": Box("shared memory", 0, "128 rows of A\n4.5 KB a stage", "loads"),
        "tile": Box("shared memory", 1, "256 rows of B\n32 KB a stage", "loads"),
        "fragments": Box("registers", 0, "A in FP16", "MMA warps"),
        "sum": Box("registers", 1, "accumulator\n128 × 256", "tensor cores"),
    },
    [
        ("a", "packed", "TMA"),
        ("b", "expanded", "the pass"),
        ("expanded", "tile", "TMA,\nmulticast"),
        ("packed", "fragments", "decode"),
        ("fragments", "sum", "wgmma"),
        ("tile", "sum", "wgmma"),
    ],
)

# %% [markdown]
# ## Less decoding for each MMA
#
# A decoded value of A is multiplied by every row of B in the tile. In step 20 that was 128 rows.
# Here we keep step 21's width of 256, so each decoded value does twice the work, and nobody decodes
# B at all. [The next notebook](23_agree_on_an_order.ipynb) halves the width again, and shows how
# much of this step's speed depends on it.
#
# One freedom is lost. The pass writes B in its natural order along K, so A must keep that order
# too. The four threads that share a row all read the same 16 bytes, and each picks its own byte,
# which is one pair of values, from every word.

# %%
diagrams.grid(
    "16 bytes of one row of A, which feed two MMAs",
    [[byte % 4 for byte in range(16)], [-1] * 16],
    [[f"{2 * b}, {2 * b + 1}" for b in range(16)], [f"MMA {b // 8}" for b in range(16)]],
    across="byte",
    rows=["holds k", "used by"],
    key={f"decoded by thread {t}": SERIES[t] for t in range(4)},
    height=1.8,
)

# %% [markdown]
# The loader now brings A's codes and scales, where it brought FP16. B's part is unchanged.

# %%
step.diff("load_stage")

# %% [markdown]
# The main loop works as step 20's did: decode a group of MMAs' worth of A, start them, and wait
# only for the group before. It reads the whole stage of A at the top, so that only the first group
# has to wait for shared memory.

# %%
step.source("multiply")

# %%
step.verify()

# %% [markdown]
# ## Three ways to pay
#
# For one product, the emulator counts what each step writes before it can start, what it brings
# from the L2, and how often its threads go to shared memory. The tensor cores' own reads of shared
# memory are not in that last count.
#
# **Predict.** Is step 22 the cheapest of the three steps on any of these counts?

# %%
for each in steps:
    counters = each.count(256, 256, 512)
    print(
        f"{each.name}: the pass writes {counters['global_store_sectors'] * 32 // 1024:3} KB, "
        f"TMA loads {counters['tma_load_bytes'] // 1024:3} KB, "
        f"and threads make {counters['shared_wavefronts']:6,} passes through shared memory"
    )

# %% [markdown]
# On none: it is in the middle each time. But these costs fall on different parts of the GPU, and
# only the pass adds its whole time to the product's. The other two run beside the MMAs, and matter
# only once they take longer than those do.
#
# Half the pass is gone, and so is half the workspace. A stage has shrunk enough for a fifth to fit.
# A panel of A now takes less than a third of the room in the L2 that one of B does, so the raster
# groups are twice as tall. In the bounds, issue grows again, and the L2 and the overhead both
# shrink.

# %%
show.bounds(before, step)

# %%
show.throughput(step)

# %% [markdown]
# On our H100 this rung is level with step 20 at 2048³, and the fastest so far at every larger size.
# It leads expand + cuBLAS by 11% at 4096³, and by less as the pass itself becomes negligible.
#
# Two things are left to win. [Step 23](23_agree_on_an_order.ipynb) takes back the freedom that we
# gave up along K, and [step 24](24_hide_the_pass.ipynb) hides the half of the pass that remains.
#
# ## Exercise: expand the smaller one
#
# The step always expands its second operand. When a few rows of activations meet a large matrix of
# weights, that is the worst possible choice. Write a wrapper that still returns `a @ b.T`, but has
# the step expand whichever operand has fewer rows. An operand's `shape` is `[rows, K]`.

# %%
from ladder.step22.exercise import check


def multiply(step, a, b):
    return step(a, b)


check(multiply)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `step(b, a)` expands `a`. What is its result, in terms of the one that you want?
#
# <details><summary>Hint 2</summary>
#
# (B Aᵀ)ᵀ is A Bᵀ, and a torch tensor's `.T` copies nothing.
#
# <details><summary>Hint 3</summary>
#
# It takes one line, which is in [solutions/22.py](solutions/22.py).
# [Step 25](25_swap_the_operands.ipynb) builds this idea into the kernel.
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [21 Decode each value once](21_decode_each_value_once.ipynb) · [The map](README.md) ·
# [23 Agree on an order](23_agree_on_an_order.ipynb) →

# %% [markdown]
# # 15 · Twelve MMA warps
#
# Since [step 11](11_tile_swizzle.ipynb) we have been polishing, and the smallest shape is still far
# from the peak. No look inside a working SM will show why, because the SMs that lose the time are
# those that have finished.
#
# ## Waves come in whole numbers
#
# An SM computes one tile at a time, so the tiles run in *waves* of one on each SM, and a wave that
# is half empty takes as long as a full one. The loss is called *wave quantisation*. With hundreds
# of waves, the last one hardly matters. But a 2048 × 2048 product is only 256 tiles. An RTX PRO
# 6000 does 188 of them at once, and then the other 68 while 120 SMs look on.
#
# **Predict.** Version 6 in [Colfax's
# article](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/)
# makes the tile 192 rows high in place of 128, so that each takes 1.5 times as long. How many tiles
# are there now, and how does the time of the whole product change?

# %%
import ladder
from common.display.tables import Table
from common.runtime.gpu import current_gpu
from ladder import show
from ladder.show import sm120 as show_sm120
from ladder.step15.waves import rows_an_sm

before, step = ladder.load("step14"), ladder.load("step15")
tiles = {"128 × 128": before.roles.geometry, "192 × 128": step.roles.geometry}

gpu = current_gpu()
name, sm_count = (
    (f"your {gpu.name}", gpu.sm_count) if step.runs_on(gpu) else ("an RTX PRO 6000", 188)
)
show_sm120.occupancy(2048, 2048, tiles, name, sm_count)

# %% [markdown]
# There are 11 × 16 = 176, and on 188 SMs they all run together. One wave of 192 rows replaces two
# of 128, which is three quarters of the time. That holds although the eleventh row of tiles hangs
# over the edge of C, and a third of its work is wasted.
#
# ## Making it fit
#
# We grow the tile by adding warps, six down in place of four, so that each does exactly the work
# that it did before. Each tensor core now serves three of them. Three budgets have to give.
#
# - **Registers.** Sixteen warps share the SM's 65,536. With 32 for each helper thread, an MMA
#   thread may have 160 where it had 232. If that were too few, ptxas would *spill* values to
#   memory, which we check below.
# - **Shared memory.** Stages and boxes of C both grow, so there is one fewer of each.
# - **A's scales.** They are stored in *atoms* of 128 rows, and every other tile of 192 would start
#   in the middle of one. Since [step 14](14_scales_without_conflicts.ipynb) the layout is ours to
#   choose, so we take atoms of 96 rows. They put neighbouring rows three banks apart, which is free
#   of conflicts too.

# %%
step.diff()

# %%
show.shared_memory(step)

# %%
step.verify()

# %% [markdown]
# A taller tile has a second, smaller benefit, which does not depend on waves. Each piece of B that
# is loaded now serves 192 rows, so the same product needs fewer bytes from the L2.

# %%
counted = [each.count(384, 128, 256) for each in (before, step)]
Table(
    ["", before.name, step.name],
    [
        ["bytes loaded", *(each["tma_load_bytes"] for each in counted)],
        ["excess wavefronts", *(each["excess_shared_wavefronts"] for each in counted)],
        ["bytes of spills", *(each.build().spill_bytes for each in (before, step))],
    ],
    "Counted at 384×128×256.",
)

# %% [markdown]
# ## What limits it now?

# %%
show.bounds(before, step)

# %% [markdown]
# This picture is for 2k. The tensor cores' bound counts whole waves, so it falls by a quarter, and
# the L2's falls too. Colfax gained 186 TFLOP/s here. They also gained 40 or more at 16k and 32k,
# where waves hardly matter, and our model puts that down to the lighter load on the L2.

# %%
show.throughput(step)

# %% [markdown]
# ## Do not copy this to your GPU
#
# If waves are the cause, the gain must depend on the number of SMs, with the kernel left just as it
# is.
#
# **Predict.** An RTX 5090 is the same chip with 170 SMs enabled. What does the taller tile do for
# it at 2k?

# %%
show_sm120.occupancy(2048, 2048, tiles, "an RTX 5090", 170)

# %% [markdown]
# Six tiles are left over, and they cost a whole second wave of the *longer* kind. The optimisation
# has become a loss of a third of the speed.
#
# `ladder.compare` gives a verdict on any change, for any GPU that we have rates for. On your own
# GPU it measures, and otherwise it estimates.

# %%
print(ladder.compare(before, step, (2048, 2048, 2048), gpu="RTX 5090").verdict)

# %% [markdown]
# Here is the time of the tall tile over that of the short one, for three GPUs. Below 1 the tall
# tile wins. No one choice is right everywhere, which is the case for [the next
# step](16_autotuning.ipynb).

# %%
sides = (1024, 1536, 2048, 3072, 4096, 8192)
rows = []
for card, sms in {"RTX PRO 6000": 188, "RTX 5090": 170, "DGX Spark": 48}.items():
    times = ([rows_an_sm(side, side, tile, sms) for tile in tiles.values()] for side in sides)
    rows.append([f"{card}, {sms} SMs", *(f"{tall / short:.2f}" for short, tall in times)])
Table(["M = N", *map(str, sides)], rows, "Counted from waves alone.")

# %% [markdown]
# ## Exercise: 256 rows
#
# A still taller tile would load less again. Find a `Geometry` with `tile_m=256` that keeps three
# stages, fits in 99 KB and does not spill. The starter spells out the sizes that you may change.

# %%
from ladder.step10.geometry import Geometry
from ladder.step15.exercise import check

check(Geometry(tile_m=256, mma_warps=8, stages=4, store_columns=64, store_stages=3))

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A stage is `(256 + 128) * 128` values at 4.5 bits each. A buffer for C is the rows of one tiled
# MMA by `store_columns`, in FP16. How much is left for buffers after three stages?
#
# <details><summary>Hint 2</summary>
#
# Adding warps is not the way, since twelve make a tiled MMA of 96 rows, which do not divide 256.
# With eight, each lane holds 128 sums. Here at last `setmaxnreg` is needed: with an equal share of
# 168 registers, this kernel spills.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/15.py](solutions/15.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [14 Scales without conflicts](14_scales_without_conflicts.ipynb) · [The map](README.md) · [16
# Autotuning](16_autotuning.ipynb) →

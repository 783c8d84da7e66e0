# %% [markdown]
# # 11 · Tile swizzle
#
# The first kernel in [Colfax's
# article](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/)
# is close to cuBLAS until the matrices get very large, and at 32k it collapses. Nothing inside the
# SM is different at that size: it runs the same loop on the same tiles, only more of them. What is
# different is that A and B no longer fit in the 128 MB of L2 cache. At 8k they take 72 MB together,
# and at 32k 1,152 MB. So it starts to matter *which tiles run at the same time*.
#
# ## What a wave reads
#
# A tile of C needs one *panel* of A and one of B, where a panel is 128 rows over all of K. Tiles in
# one row of C share their panel of A, and tiles in one column share their panel of B.
#
# The 188 SMs work on a *wave* of 188 tiles, and move along K roughly together. Whichever SM asks
# for a piece first brings it from DRAM, and the others in its row or column then find it in the L2.
# So a wave costs as many panels as it has distinct rows and columns. [Step
# 10](10_a_working_sm120_kernel.ipynb) numbers the tiles along the rows. At 8k, C is 64 tiles wide:

# %%
import ladder
from common.bench import published
from common.display.tables import Table
from ladder import show
from ladder.show import sm120 as show_sm120
from ladder.step11.schedule import Strips
from ladder.step11.traffic import first_wave_panels

before, step = ladder.load("step10"), ladder.load("step11")
show.waves(before.roles.schedule, rows=64, columns=64, clusters=188)

# %% [markdown]
# Every wave reads the whole of B. At 32k it is worse: a row has 256 tiles, so a wave does not even
# finish one, and no two of its tiles share a panel of B.
#
# A wave's work is its area, and its cost is its height plus its width. Of all rectangles with a
# given area, the square has the least of that. So cut C into vertical strips, and go all the way
# down one before starting the next. The order of the tiles is their *rasterisation*, and this one
# is called a *tile swizzle* or *threadblock swizzle*. It has nothing to do with the swizzle of
# bytes in shared memory. Here C is only 24 tiles high, to show the turn into the second strip.

# %%
show.waves(step.roles.schedule, rows=24, columns=64, clusters=188)

# %% [markdown]
# ## The change
#
# It is one function, `place`, from a tile's number to its row and column. Every warp evaluates it
# for itself, once a tile, and no load or MMA is touched. The only subtlety is the last strip, which
# is narrower if the width does not divide the number of columns.

# %%
step.diff()

# %%
step.verify()

# %% [markdown]
# ## How wide?
#
# **Predict.** Which power of two makes the first wave at 32k read the fewest panels? And is a strip
# one tile wide better than no strips at all?

# %%
widths = [2**power for power in range(9)]
panels = [first_wave_panels(Strips(w), rows=256, columns=256, sm_count=188) for w in widths]
of_a, of_b = zip(*panels, strict=True)
Table(
    ["width", *map(str, widths)],
    [["panels of A", *of_a], ["panels of B", *of_b], ["both", *map(sum, panels)]],
    "Counted, for the first wave at 32k.",
)

# %% [markdown]
# Sixteen wins, as the power of two nearest to √188. It reads 28 panels where row order, which is
# the last column, reads 189. A width of 1 is just as bad as row order, only transposed.
#
# ## From one wave to the next
#
# Strips have a second virtue. The next wave is further down the same strip, and needs the same 16
# panels of B. At 32k those are 36 MB, which the L2 can keep. To see both effects together, we play
# all the tiles' reads through a simulated cache.
#
# This is also the test of our explanation. If the size of the L2 is the cause, the two orders must
# be level wherever the operands fit, and part only where they do not.

# %%
show_sm120.cache_traffic({"step10": before, "step11": step})

# %% [markdown]
# They are level up to 8k, where most bytes come from DRAM just once in any order. Beyond that, row
# order sweeps through all of B before it returns to any of it, and by then most of it has been
# pushed out.
#
# Colfax's profile of version 1 shows a hit rate of 76% at 32k, which is higher than ours, although
# we chose the simulation's rule of eviction to come near that figure. So our model overstates what
# this step gains there. But the verdict does not depend on the rule: a cache that always drops its
# oldest line makes row order look worse still.
#
# ## What limits it now?

# %%
show.bounds(before, step)

# %% [markdown]
# This picture is for 32k. DRAM was the longest bar, and now it is one of the shortest. Nothing else
# has changed, so the kernel is back to the limits that it has at 8k: the L2 and the tensor cores.

# %%
show.throughput(step)

# %% [markdown]
# Colfax gained 387 TFLOP/s at 32k, which is the largest gain of the whole ladder, from a change
# that does not touch the main loop.
#
# ## Exercise: a width for your GPU
#
# Sixteen suits 188 SMs and square tiles. A DGX Spark has 48 SMs, and a later step has taller tiles,
# whose panels of A are dearer than those of B. Write the width that makes a wave read the fewest
# rows of A and B. Any whole number will do: it need not be a power of two.

# %%
import math

from ladder.step11.exercise import check


def width(sm_count, tile_m, tile_n):
    return 16


check(width)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A wave in a strip of width `w` is about `sm_count / w` tiles high. It reads `w * tile_n` rows of
# B. How many rows of A?
#
# <details><summary>Hint 2</summary>
#
# A sum of the form `x * w + y / w` is least when its two terms are equal. But a wave that ends part
# of the way along a row still reads all of that row's panel, so round the height up, and try the
# widths near your answer.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/11.py](solutions/11.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [10 A working SM120 kernel](10_a_working_sm120_kernel.ipynb) · [The map](README.md) · [12 A
# store pipeline](12_a_store_pipeline.ipynb) →

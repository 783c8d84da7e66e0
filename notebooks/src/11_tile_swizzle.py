# %% [markdown]
# # 11 · Tile swizzle
#
# Colfax's first kernel is close to cuBLAS until the matrices get very large, and at 32k it
# collapses. Nothing inside the SM has changed at that size. What has changed is that A and B no
# longer fit in the 128 MB of L2, so it starts to matter *which tiles run at the same time*.
#
# A tile reads one *panel* of A and one of B: 128 rows, over all of K. The 188 SMs work on a *wave*
# of 188 tiles, and move along K roughly together. Whichever SM asks for a piece first brings it
# from DRAM, and the others in its row or column find it in the L2. So a wave costs as many panels
# as it has distinct rows and columns. [Step 10](10_a_working_sm120_kernel.ipynb) goes along rows:

# %%
import ladder
from common.display.tables import Table
from ladder import show
from ladder.show import sm120 as show_sm120
from ladder.step11.schedule import Strips
from ladder.step11.traffic import first_wave_panels

before, step = ladder.load("step10"), ladder.load("step11")
show.waves(before.roles.schedule, rows=64, columns=64, clusters=188)

# %% [markdown]
# That is at 8k. At 32k a row has 256 tiles, so a wave does not even finish one. Of all shapes with
# a given area, a square has the shortest border, so cut C into strips and walk down each. Here C is
# only 24 tiles high, to show the turn into the second strip.

# %%
show.waves(step.roles.schedule, rows=24, columns=64, clusters=188)

# %% [markdown]
# The change is one function, from a tile's number to its place. Every warp evaluates it for itself,
# once a tile, and no load or MMA is touched.

# %%
step.source("schedule")

# %%
step.verify()

# %% [markdown]
# ## How wide?
#
# Count the panels of the first wave at 32k. A width of 1 is as bad as no swizzle, only transposed.

# %%
widths = [2**power for power in range(9)]
panels = [first_wave_panels(Strips(w), rows=256, columns=256, sm_count=188) for w in widths]
of_a, of_b = zip(*panels, strict=True)
Table(["width", *widths], [["of A", *of_a], ["of B", *of_b], ["both", *map(sum, panels)]])

# %% [markdown]
# Strips have a second virtue. The next wave is further down the same strip, and needs the same 16
# panels of B. At 32k those are 38 MB, which the L2 can keep. To see both effects, we play all the
# tiles' reads through a model of the cache.

# %%
show_sm120.cache_traffic({"step10": before, "step11": step})

# %% [markdown]
# Up to 8k both operands fit, each byte comes from DRAM once, and the order is irrelevant. Beyond
# that, row order sweeps through all of B before it returns to any of it, which is the worst case
# for a cache that drops its oldest line.
#
# Take the left-hand bars as a ranking. Colfax's profile of version 1 at 32k shows 76% where our
# model gives 50%: a real L2 is not strictly LRU, and real SMs drift apart. The verdict is the same,
# though. This is the largest gain of the whole ladder.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: a width for your GPU
#
# Sixteen suits 188 SMs and square tiles. A DGX Spark has 48 SMs, and a later step has taller tiles,
# whose panels of A are dearer than those of B. Write the width that makes a wave read the fewest
# rows of A and B. Any whole number will do: it need not be a power of two.

# %%
from ladder.step11.exercise import check


def width(sm_count, tile_m, tile_n):
    return 16


check(width)

# %% [markdown]
# The reasoning is in [solutions/11.py](solutions/11.py).

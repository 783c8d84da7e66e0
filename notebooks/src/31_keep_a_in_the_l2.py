# %% [markdown]
# # 31 · Keep A in the L2
#
# [Step 30](30_wider_clusters.ipynb) cut the traffic from the L2 to the SMs. This step is about the
# traffic from DRAM to the L2. The idea is the second of
# [GEMM³](https://github.com/vincentzed/gemm3)'s.
#
# Step 30 goes down each column of patches in turn, so it reads all of A for every column. At 8192³
# that does no harm, since A takes 36 MiB and stays in the L2. At 16384³ A takes 144 MiB and the L2
# holds 128. By the time the kernel comes back to a panel, the cache has dropped it.
#
# ## A raster group that sweeps
#
# If all of A will not stay, choose a part that will. Take a *raster group* of 16 rows of tiles
# (`band_rows` in the code), and finish it from left to right before starting the next. The group's
# panels of A are used in every wave. A panel of B is used by one or two waves, and is then not
# wanted until the next group.

# %%
import numpy as np

import ladder
from common.display import diagrams
from common.display.style import UNITS
from common.display.tables import Table
from ladder import evidence, show
from ladder.step31 import traffic
from ladder.step31.sweep import Sweep

before, step = ladder.load("step30"), ladder.load("step31")


def waves(schedule, shown=(0, 1, 2)):
    """The first three waves, on the 64×64 tiles of 16384³."""
    picture = np.full((64, 64), -1)
    for route in schedule.routes(64, 64, 76):
        for wave in shown:
            picture[route[wave]] = wave
    return picture[:, :20]


gap = np.full((64, 4), -1)
both = np.hstack([waves(before.roles.schedule), gap, waves(step.roles.schedule)])
picture = diagrams.grid(
    "The first waves at 16384³: step30 on the left, and step31 on the right",
    both,
    across="the first 20 panels of B, in each step",
    down="panel of A",
    height=4.2,
    key={"wave 1": UNITS["loads"], "wave 2": UNITS["tensor cores"], "wave 3": UNITS["scales"]},
)
picture.axes[0].axvspan(19.5, 23.5, color="white")
picture.axes[0].set_xticks([0, 10, 19, 24, 34, 43], ["0", "10", "19"] * 2)
picture

# %% [markdown]
# **Predict.** A and B take 144 MiB each, and there are four groups. If a group of A never leaves
# the L2 while it is needed, and B never lasts from one group to the next, how much is read from
# DRAM?
#
# ## Tell the cache
#
# A cache that drops what was used longest ago would keep the group by itself, as long as there is
# room. A real L2's policy is not published, and B and C stream through it all the while. So we also
# say what we want. A TMA load may carry a *policy*, which ranks the lines that it brings in. [Step
# 05](05_cache_hints.ipynb) marked C `evict_first`. Now A and its scales are marked `evict_last`.
#
# A group that has been finished is dead weight with the highest rank. So in the last few columns of
# a sweep, `last_columns`, its loads can switch to `evict_first` and make way for the next group.

# %%
step.diff()

# %%
step.verify()

# %% [markdown]
# The policy is a 64-bit value, which the loader chooses once for each tile. In the SASS it is the
# operand `desc`. The load of A has it, and the load of B below it does not:

# %%
evidence.sass_around(step, "UTMALDG.2D", after=5)

# %% [markdown]
# ## Set some of the L2 aside
#
# CUDA also lets a process *set aside* part of the L2 for lines that are to persist, and GEMM³ asks
# for 40 to 48 MiB. That limit belongs to the whole process, and every other kernel has to live with
# it. So our launches never change it unasked. A benchmark sets it while it times this step, and you
# can do the same:
#
# ```python
# with ladder.set_aside(step, (16384, 16384, 16384)):
#     c = step(a, b)
# ```
#
# On the way out it waits for the GPU, and puts the old limit back. A GPU that refuses gives one
# warning, and the kernel runs without.
#
# ## Simulate the traffic
#
# Our model of the L2, from [notebook 09](09_l2_ownership.ipynb), has two sides and drops the least
# recently used data. C leaves it first, as step 05 asks. It knows nothing of the hints on A, so it
# shows what the *order* does. The last column is your prediction: what would be read if the group
# were kept perfectly, and nothing else were.

# %%
rows = []
for side, band in [(4096, 16), (8192, 16), (16384, 16), (32768, 8)]:
    schedules = [ladder.load("step09").roles.schedule, before.roles.schedule, Sweep(band_rows=band)]
    sizes = [*(traffic.dram_bytes(s, side) for s in schedules), traffic.with_band_kept(band, side)]
    rows.append([f"{side}³", band, *(round(size / 2**20) for size in sizes)])
Table(
    ["", "rows in a group", "step09", "step30", "step31", "with the group kept"],
    rows,
    "MiB of A and B that are read from DRAM, counted in the simulation.",
)

# %% [markdown]
# At 16384³ the answer is A once and B four times, or 720 MiB, and the sweep alone reaches it. That
# is a seventh of step 30's traffic. But look at step 09, whose owned pockets read a little less
# still. The sweep only wins back what step 30 gave up, and at 8192³, where step 30 lost nothing, it
# reads a third more than either.
#
# At 32768³ the sweep is a fifth ahead of step 09, and yet it reads twice what it might. The group
# takes 36 MiB and one wave's panels of B take 45 more, while a side holds 64. That gap between the
# last two columns is the room that the hints have to work in. Only a GB300 can say how much of it
# they win.

# %%
show.bounds(before, step, (16384, 16384, 16384))

# %% [markdown]
# At 16384³, DRAM was the second longest bar, and the sweep takes almost three quarters off it. It
# was not the longest, so the estimate hardly moves.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: the tallest group that fits
#
# A taller group means fewer passes over B, until the group itself no longer fits. Write the
# function that chooses. Given K, return the most rows of tiles whose part of A fits in the 48 MiB
# that are set aside. A tile has 256 rows, and a group must be one or more whole patches of four
# tiles.

# %%
from ladder.step31.exercise import check


def band_rows(k):
    return 16


check(band_rows)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A value of A takes half a byte, and every 16 values share a byte of scale. Both are kept.
#
# <details><summary>Hint 2</summary>
#
# Count how many whole patches fit, and think of a K so long that not even one does.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/31.py](solutions/31.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [30 Wider clusters](30_wider_clusters.ipynb) · [The map](README.md) ·
# [32 Pace the stores](32_pace_the_stores.ipynb) →

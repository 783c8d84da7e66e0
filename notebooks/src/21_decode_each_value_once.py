# %% [markdown]
# # 21 · Decode each value once
#
# [Step 20](20_decode_in_the_main_loop.ipynb) decodes a value again for every tile that uses it, so
# its decoding grows like the product itself, as M × N × K. Decoding everything beforehand, in a
# *pass* of its own, costs only (M + N) × K and a trip through memory. Past some size, that must be
# the better bargain.
#
# This is one idea, but it is not one small edit. What is left after the pass is a plain FP16 GEMM,
# so the step replaces six roles: the operands, the geometry, the producers, the loader, the main
# loop and the schedule. We meet cuBLAS on its home ground.

# %%
import dataclasses

import ladder
from common.display.source import source_of
from common.schedule import RowMajor
from ladder import show
from ladder.step21 import expand
from ladder.step21.schedule import Bands

before, step = ladder.load("step20"), ladder.load("step21")
list(step.kernels)

# %% [markdown]
# ## A pass at the speed of memory
#
# The first kernel reads 0.56 bytes for each value and writes 2, so most of its traffic is stores.
# Rows play no part: word `i` of the codes uses scale `i // 2`, and becomes the `i`th 16 bytes of
# the output. A warp's store is then 512 consecutive bytes. On our H100 the pass takes 119 µs at
# 8192³, and a plain copy of as many bytes takes 115.

# %%
source_of(expand.expand_words)

# %% [markdown]
# The GEMM uses *programmatic dependent launch* (PDL). It may start, and set up its barriers, while
# the last blocks of the pass are still running. It waits for their results only before its first
# load.
#
# ## A main loop with nothing in it
#
# The skeleton and the epilogue are step 20's. The decoding warpgroup and its ring are gone. Both
# operands of an MMA are now *descriptors*: 64-bit values that tell the tensor cores where in shared
# memory a matrix lies.

# %%
step.source("multiply")

# %%
step.verify()

# %% [markdown]
# **Predict.** Step 20's tile is 256 × 128. For M = 256 and N = 512, how often does it decode the
# average value? And which step has TMA bring more bytes from the L2?

# %%
for each in (before, step):
    for n in (256, 512):
        counters = each.count(256, n, 256)
        # Decoding a word of 8 values takes two lop3 instructions, and a warp does 32 words at once.
        lop3 = sum(c for at, c in counters.by_site["instructions"].items() if "lop3" in at.opcode)
        times = lop3 / 2 * 32 * 8 / ((256 + n) * 256)
        loaded = counters["tma_load_bytes"] // 1024
        print(f"{each.name}, N = {n}: a value is decoded {times:.1f} times; TMA loads {loaded} KB")

# %% [markdown]
# Step 20 decodes A four times and B once, which averages two, and it gets worse with size. Here it
# is always once. In return, TMA brings over twice the bytes.
#
# ## Feeding FP16 is harder
#
# A value now takes 16 bits on its way from the L2, where it took 4.5. Two measures cut that
# traffic.
#
# **Multicast.** Two CTAs that work on tiles one above the other need the same rows of B. Launched
# as a *cluster*, they start together and can reach each other's shared memory. Each loads half of
# those rows and TMA delivers them to both, which cuts a CTA's reads from 48 KB a stage to 32. The
# price is that a slot is free only when *both* CTAs have finished with it.

# %%
step.source("load_stage")

# %% [markdown]
# **Rasterisation**, or the order of the tiles. The tiles that run at the same time are a *wave*: 66
# of them, on 132 SMs. Each reads a *panel* of A and a panel of B, which is its rows over the whole
# of K. A panel that several tiles of a wave share need come from DRAM only once. In row-major order
# a wave is a thin line that reads all of B. If the tiles are taken in *raster groups* of a few
# rows, a column at a time, it is nearly a square. That order is `Bands` in the code.

# %%
show.waves(RowMajor(), rows=32, columns=32, clusters=66)

# %%
show.waves(step.roles.schedule, rows=32, columns=32, clusters=66)

# %%
step.diff("schedule")

# %% [markdown]
# Because a step is only a set of roles, we can take each measure out again and time what is left.
# "No bands" is row-major order.
#
# **Predict.** The L2 holds 50 MB. Expanded, the two operands take 17 MB at 2048³ and 268 MB at
# 8192³. At which size will the measures matter?

# %%
alone = dataclasses.replace(step.roles.geometry, tile_m=128, cluster=1)
show.comparison(
    step,
    step.but(name="no bands", schedule=RowMajor()),
    step.but(name="no multicast", geometry=alone, schedule=Bands(16)),
    step.but(name="neither", geometry=alone, schedule=RowMajor()),
)

# %% [markdown]
# On our H100 at 8192³, the kernel takes 27% longer with neither. Either measure alone recovers most
# of that, and it takes both to recover it all. At 2048³ there is a single wave, so the order
# changes nothing, and the cluster costs 3%.
#
# ## The ladder so far

# %%
show.throughput(step)

# %% [markdown]
# We are level with expand + cuBLAS at every size. That baseline runs this very pass, so our GEMM is
# as fast as cuBLAS's, and the gap to *cuBLAS FP16* is the pass. Up to 4096³ that gap is wide enough
# that step 20 still wins. [Step 22](22_expand_only_b.ipynb) halves it.
#
# The bounds show the trade. Issue has shrunk to a quarter, since the decoding has left the main
# loop. The L2 has over twice as much to do. And the pass is *overhead*, time in which no tensor
# core runs.

# %%
show.bounds(before, step)

# %% [markdown]
# ## Exercise: a schedule that snakes
#
# At the end of a raster group, `Bands` jumps from the right edge of C back to the left, away from
# the panels of B that it has just read. Make every second group run from right to left instead.
# `place` is called both with Python's integers and with the kernel's, so use arithmetic and no
# `if`. A group is `self.height` rows of tiles.

# %%
import dataclasses

from ladder.step21.exercise import check
from ladder.step21.schedule import Bands


@dataclasses.dataclass(frozen=True)
class Snake(Bands):
    def place(self, turn, rows, columns):
        row, column = super().place(turn, rows, columns)
        return row, column


check(Snake())

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The row is right already. `row // self.height` is the number of its group.
#
# <details><summary>Hint 2</summary>
#
# With `backwards` as 0 or 1, `backwards * x + (1 - backwards) * y` chooses without a branch. Seen
# from the right, `column` is `columns - 1 - column`.
#
# <details><summary>Hint 3</summary>
#
# [solutions/21.py](solutions/21.py) has one way to write it.
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [20 Decode in the main loop](20_decode_in_the_main_loop.ipynb) · [The map](README.md) ·
# [22 Expand only B](22_expand_only_b.ipynb) →

# %% [markdown]
# # 21 · Decode each value once
#
# [Step 20](20_decode_in_the_main_loop.ipynb) decodes a value again for every tile that uses it, so
# its decoding grows like the product itself, as M × N × K. Decoding everything beforehand costs
# only (M + N) × K, and a trip through memory. Past some size, that must be the better bargain.
#
# It also leaves us with a plain FP16 GEMM, where we meet cuBLAS on its home ground.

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
# The first kernel reads 0.56 bytes for each value and writes 2, so its stores are all that matter.
# Rows play no part: word `i` of the codes uses scale `i // 2` and becomes the `i`th 16 bytes of
# the output. A warp's store is then 512 consecutive bytes.

# %%
source_of(expand.expand_words)

# %% [markdown]
# The GEMM is launched as a *dependent* kernel. It may set up its barriers while the last blocks of
# the pass are still running, and waits for their results only before its first load.
#
# ## A main loop with nothing in it
#
# The skeleton and the epilogue are step 20's. The decoding warpgroup and its ring are gone, and
# both operands of an MMA are now descriptors of shared memory.

# %%
step.diff("multiply")

# %%
step.verify()

# %% [markdown]
# The counts show the trade. The wider the product, the more often step 20 decodes each value. Here
# it is always once. In return, TMA brings over twice the bytes from the L2 cache.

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
# ## Feeding FP16 is harder
#
# Those bytes are the new bottleneck, and two measures relieve it.
#
# **Multicast.** Two CTAs that work on tiles one above the other need the same rows of B. As a
# cluster, each loads half of them and TMA delivers it to both, which cuts a CTA's reads from 48 KB
# a stage to 32. The price is that a slot is free only when *both* CTAs have finished with it.

# %%
step.source("load_stage")

# %% [markdown]
# **Tile order.** The tiles that run at the same time are a *wave*: 66 of them, on 132 SMs. Each
# reads a panel of A and a panel of B, and whatever tiles of one wave share comes from DRAM once.
# In row-major order a wave is a thin line that reads all of B. In bands it is nearly a square.

# %%
show.waves(RowMajor(), rows=32, columns=32, clusters=66)

# %%
show.waves(step.roles.schedule, rows=32, columns=32, clusters=66)

# %% [markdown]
# Because a step is only a set of roles, we can take each measure out again and time what is left.

# %%
alone = dataclasses.replace(step.roles.geometry, tile_m=128, cluster=1)
show.comparison(
    step,
    step.but(name="no bands", schedule=RowMajor()),
    step.but(name="no multicast", geometry=alone, schedule=Bands(16)),
    step.but(name="neither", geometry=alone, schedule=RowMajor()),
)

# %% [markdown]
# Either measure recovers much of what is lost without both, and the largest product needs the two
# together. At 2048³ everything fits in the L2 and each CTA has one tile, so a cluster only adds
# the cost of meeting.
#
# ## The ladder so far

# %%
show.throughput(step)

# %% [markdown]
# We are level with expand + cuBLAS at every size. That baseline runs this very pass, so our GEMM
# is as fast as cuBLAS's, and the whole gap to *cuBLAS FP16* is the pass. On small products that
# gap is wide enough that step 20 still wins. [Step 22](22_expand_only_b.ipynb) halves it.
#
# ## Exercise: a schedule that snakes
#
# At the end of a band, `Bands` jumps from the right edge of C back to the left, away from the
# panels of B that the L2 holds. Make every second band run from right to left instead. `place`
# is called with Python integers and with the kernel's, so use arithmetic and no `if`.

# %%
from ladder.step21.exercise import check


@dataclasses.dataclass(frozen=True)
class Snake(Bands):
    def place(self, turn, rows, columns):
        row, column = super().place(turn, rows, columns)
        return row, column


check(Snake())

# %% [markdown]
# On a Hopper GPU, `show.comparison(step, step.but(name="snake", schedule=Snake()))` tells you
# whether it was worth it. [solutions/21.py](solutions/21.py) has one way to write it.

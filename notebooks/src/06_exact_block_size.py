# %% [markdown]
# # 06 · An exact block size
#
# Every launch of our kernel has 224 threads in a row. ptxas does not know that. So far it has been
# told only `.maxntid 224`, which is what CUDA's `__launch_bounds__(224)` means: *at most* that
# many, in any shape. It must make code that is right for all of these:

# %%
import numpy as np

import ladder
from common.display import diagrams
from ladder import evidence, show

before, step = ladder.load("step05"), ladder.load("step06")
threads = np.arange(32, 64)
blocks = {
    "224 × 1": threads // 32,
    "56 × 4": threads % 56 // 32,
    "52 × 1": np.where(threads < 52, threads // 32, -1),
}
diagrams.grid(
    "threadIdx.x // 32 in the second warp, for three blocks that .maxntid 224 allows",
    list(blocks.values()),
    [np.where(warp < 0, "", warp.astype(str)) for warp in blocks.values()],
    across="lane",
    rows=list(blocks),
    height=2.2,
)

# %% [markdown]
# In the second block, lanes of one warp disagree about which warp they are in, and would take
# different roles. In the third, some lanes do not exist. So before an instruction that needs the
# whole warp, such as a load from TMEM, ptxas may have to gather the lanes: `BSSY` and `BSYNC` mark
# where lanes that parted must meet again, and `WARPSYNC` waits for them.
#
# `.reqntid 224, 1, 1` says *exactly this block*, and the driver refuses any other launch. In CUDA
# it is `__block_size__`. CuTe DSL emits it by default; the earlier steps switched it off in order
# to follow the article.

# %%
step.diff()

# %%
for each in (before, step):
    print(each.name, *(line for line in each.ptx.splitlines() if "ntid" in line[:9]))

# %%
step.verify()

# %% [markdown]
# ## What it buys

# %%
evidence.sass_counts([before, step], "BSSY", "BSYNC", "WARPSYNC")

# %% [markdown]
# A few guards go. **The registers do not move**, where the article's fell from 62 to 52: this
# compiler was already near that figure with the weaker promise. Even in the article the gain in
# speed is only 0.3%. It is worth having because it is free, and because what is true is worth
# telling to a compiler.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: ask for fewer registers outright
#
# `.reqntid` informs, and `.maxnreg N` commands: ptxas will fit in N registers a thread, spilling to
# memory if it must. Write a function that edits the PTX to use the lowest limit at which nothing
# spills. The directive can take the place of the line `.minnctapersm 1`.
# `step.with_ptx(text).build()` assembles an edit in about a second, and has `.registers` and
# `.spill_bytes`.

# %%
from ladder.step06.exercise import check


def edit(ptx):
    return ptx


check(edit)

# %% [markdown]
# [solutions/06.py](solutions/06.py) searches for it.

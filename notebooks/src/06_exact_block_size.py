# %% [markdown]
# # 06 · An exact block size
#
# Every launch of our kernel has 224 threads in a row, which are seven full warps. We know that, and
# ptxas does not. So far it has been told only `.maxntid 224`, which is what CUDA's
# `__launch_bounds__(224)` means: *at most* that many threads, in any shape. So it must make code
# that is right for all of these blocks.

# %%
import numpy as np

import ladder
from common.display import diagrams
from common.display.style import UNITS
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
    key={
        "takes itself for warp 0": UNITS["look here"],
        "takes itself for warp 1": UNITS["epilogue"],
    },
)

# %% [markdown]
# We choose each warp's role by `threadIdx.x // 32`. In the first block, all lanes of a warp agree
# on that number. In the second they disagree, and might take different branches, which is called
# *divergence*. In the third, some lanes do not exist.
#
# Some instructions need all of a warp's lanes at once, such as a load from TMEM. Wherever ptxas
# cannot rule divergence out, it adds guards that gather the lanes first. In SASS, `BSSY` and
# `BSYNC` mark where lanes that parted must meet again, and `WARPSYNC` waits for them.
#
# ## The change
#
# `.reqntid 224, 1, 1` says *exactly this block*, and the driver refuses any other launch. In CUDA
# it is `__block_size__`, the sixth optimisation of [the
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4).
# CuTe DSL emits it by default, and the earlier steps switched it off in order to follow the
# article.

# %%
step.diff()

# %%
for each in (before, step):
    print(each.name, *(line for line in each.ptx.splitlines() if "ntid" in line[:9]))

# %%
step.verify()

# %% [markdown]
# ## What it buys
#
# **Predict.** Will all of the guards go, some of them, or none? Think about whether our own code
# ever splits a warp.

# %%
evidence.sass_counts([before, step], "BSSY", "BSYNC", "WARPSYNC")

# %% [markdown]
# Most of them go, and the kernel is well over a hundred instructions shorter. A few stay. Our code
# does split warps on purpose, which no promise about the block can change: it sends one lane off to
# load, and it lets lanes outside C skip their stores.
#
# The registers hardly move, where the article's fell from 62 to 52. Our compiler was already near
# that figure with the weaker promise.
#
# Nor does the promise replace [step 01](01_read_laneid.ipynb). We saw there that ptxas keeps its
# loops of election around `threadIdx.x % 32 == 0` even when it knows the block.

# %%
show.bounds(before, step)

# %% [markdown]
# The bounds hardly move. Issue has not been the limit since step 01, so the model cannot explain a
# gain here.

# %%
show.throughput(step)

# %% [markdown]
# Even in the article the gain is only 0.3%. It is worth having because it is free, and because it
# turns a launch with the wrong block into a plain error.
#
# ## Exercise: ask for fewer registers outright
#
# `.reqntid` informs, and `.maxnreg N` commands: ptxas will fit in N registers a thread, and if it
# must, it will *spill* values to memory and load them back. Write a function that edits the PTX to
# use the lowest limit at which nothing spills. If a single instruction needs more than the limit,
# ptxas refuses the kernel with a `BuildError`, and that is a floor too.
#
# The directive can take the place of the line `.minnctapersm 1`. `step.with_ptx(text).build()`
# assembles an edit in about a second, and its result has `.registers` and `.spill_bytes`. Editing
# PTX like this is the quickest way to ask ptxas a question.

# %%
import ladder
from ladder.step06.exercise import check

step = ladder.load("step06")


def edit(ptx):
    return ptx


check(edit)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `ptx.replace(".minnctapersm 1", f".maxnreg {registers}")` makes one candidate.
#
# <details><summary>Hint 2</summary>
#
# Start from `step.build().registers`, and go down by one for as long as the next candidate has no
# `spill_bytes`. A band alone takes 32 registers, so you will not get far.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/06.py](solutions/06.py). Fewer registers let more CTAs share an SM, but our CTA
# fills the shared memory by itself, so here they gain nothing.
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [05 Cache hints](05_cache_hints.ipynb) · [The map](README.md) · [07 Skip the dead
# tail](07_skip_the_dead_tail.ipynb) →

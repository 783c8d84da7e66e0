# %% [markdown]
# # 16 · Autotuning
#
# The kernel has collected a good many numbers, and we chose each by an argument. Arguments have got
# us the large gains. They cannot tell whether a fourth stage is worth more than a second buffer for
# C, on this GPU, at this shape. A clock can. *Autotuning* means building the kernel with many
# settings, timing them all, and remembering the winner for each shape. It is version 7 in [Colfax's
# article](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/).
#
# Any whole number inside a step's roles is a *knob*. You have met them all:

# %%
import math

import numpy as np

import ladder
from common.display import diagrams
from common.display.style import UNITS
from common.display.tables import Table
from ladder import show
from ladder.step16.settings import PUBLISHED
from ladder.tuning.space import candidates, knobs

before, step = ladder.load("step15"), ladder.load("step16")
knobs(step)

# %% [markdown]
# No device code changes in this step. As it is loaded, it differs from step 15 in one knob, which
# takes Colfax's value for the smallest shape. What is new is that calling the step picks a setting
# by the shape.

# %%
step.diff()

# %% [markdown]
# ## Too many to try
#
# Each setting is a kernel of its own, and takes a few seconds to compile, so trying every
# combination would take over an hour for each shape. But most knobs do not affect one another: the
# best width of the tile swizzle has little to do with the helpers' registers. So the tuner works in
# *rounds*. A round tries every combination of a few knobs that compete for the same thing, holds
# the others at the best values so far, and passes its winner on. The price is that it can miss a
# setting which wins only if knobs of two rounds move together.

# %%
for number, choices in enumerate(step.space, 1):
    print(f"Round {number}, {math.prod(map(len, choices.values()))} settings:")
    for knob, values in choices.items():
        print(f"    {knob}: {values}")

every = {knob: values for choices in reversed(step.space) for knob, values in choices.items()}
print(f"All at once, they would be {math.prod(map(len, every.values())):,}.")

# %% [markdown]
# Many settings never reach the compiler. The geometry refuses some, such as 12 warps on 128 rows,
# and others ask for more shared memory than the GPU has.
#
# **Predict.** The third round shares out 99 KB. With 192 rows, a stage takes 22.5 KB, a buffer for
# C takes 6 KB if it is 32 columns wide and 12 KB if it is 64, and the barriers take 1 KB. How many
# of the six settings with four stages fit?

# %%
field = candidates(step, step.space[2])
sizes = [c.step.kernels["gemm"].shared_bytes / 1024 if c.step else 0 for c in field]
by_ring = np.reshape(sizes, (2, 6))
diagrams.grid(
    "Shared memory of each candidate, with a limit of 99 KB",
    np.where(by_ring, 0, 1),
    [[f"{size:g} KB" if size else "too big" for size in row] for row in by_ring],
    across="buffers for C × their columns",
    rows=["3 stages", "4 stages"],
    columns=[f"{count} × {width}" for width in (32, 64) for count in (1, 2, 3)],
    height=1.9,
    key={"goes on to be built": UNITS["memory"], "dropped": UNITS["look here"]},
)

# %% [markdown]
# Just one. A fourth stage costs all but the smallest buffer, and that is the kind of trade which
# only a clock can judge.
#
# ## A fair race
#
# A tuner will exploit any flaw in its test, so a candidate that fits must pass three more.
#
# 1. It is built, and dropped if it spills registers.
# 2. It must be bit-equal to the reference, because a kernel that skips work wins any race. Only
#    then is it timed.
# 3. The three fastest and the untuned setting are timed again, in turns. The least of many noisy
#    times flatters whichever candidate was lucky, and a second race takes that luck away.
#
# ## Tune
#
# On an SM120 GPU the next cell takes a minute or two, and only the first time. The winner is
# remembered for that GPU and shape until the kernel's source changes, and `step(a, b)` runs it from
# then on. From a shell, that is `ladder tune 16 --shape 2k`.

# %%
ladder.tune(step, 2048, 2048, 2048)

# %% [markdown]
# Where it knows no winner, the step borrows one of the five that Colfax's tuner found, by the size
# of the product. Their kernel is not ours, so these are only a starting point.

# %%
Table(
    ["knob", *(f"{side}³" for side in PUBLISHED)],
    [[knob, *(setting[knob] for setting in PUBLISHED.values())] for knob in PUBLISHED[2048]],
    "Published by Colfax Research, for an RTX PRO 6000.",
)

# %% [markdown]
# The first three rows never change, and the other four show no pattern. Winners that jump about
# like this often mean that many settings are nearly level. The one for 32k is the most extreme,
# with a single small buffer and the fewest registers that a warp can have. It had better be right
# too.

# %%
step.with_setting(PUBLISHED[32768]).verify()

# %% [markdown]
# ## What it is worth

# %%
show.bounds(before, step)

# %% [markdown]
# The longest bars do not move. That is as it should be: a model can find the large effects, and we
# tune for the ones that are too small for it. It cannot explain this step's gain.

# %%
show.throughput(step)

# %% [markdown]
# In the article, tuning adds under 1%: a few TFLOP/s up to 8k, and 12 or 13 at 16k and 32k. That
# brings the whole ladder's gain over version 1 to 29% at 2k, 6% at 4k, 4% at 8k, 16% at 16k and 40%
# at 32k. On other GPUs expect tuning to matter more, since the tile is among our knobs and [the
# last notebook](15_twelve_mma_warps.ipynb) showed what the wrong one costs.
#
# The tuner knows nothing of this ladder. `ladder tune 21` searches the stages and the raster group
# of a Hopper step in the same way.
#
# ## Exercise: add a round
#
# One knob is never varied: `stage_k`. Stages of 256 would halve the number of waits at barriers,
# and let TMA fetch whole 128-byte lines. Write a round of at most twelve settings in which such a
# kernel, with at least two stages, survives to be timed. On a GPU, you can then pass it as
# `ladder.tune(..., space=...)`.

# %%
from ladder.step16.exercise import check

check({"geometry.stage_k": [128, 256]})

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Knobs that a round does not name keep their values, so the starter asks for three stages of 45 KB.
# What competes with `stage_k`?
#
# <details><summary>Hint 2</summary>
#
# Two such stages leave 9 KB, of which the barriers take one. Vary `geometry.stages`,
# `geometry.store_columns` and `geometry.store_stages` in the same round.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/16.py](solutions/16.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [15 Twelve MMA warps](15_twelve_mma_warps.ipynb) · [The map](README.md) · [17 Cluster launch
# control](17_cluster_launch_control.ipynb) →

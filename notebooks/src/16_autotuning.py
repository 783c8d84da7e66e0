# %% [markdown]
# # 16 · Autotuning
#
# The kernel has collected a good many numbers, and we chose each by an argument. Arguments have got
# us the large gains. They cannot tell whether a fourth stage is worth more than a second store
# buffer, on this GPU, at this shape. A clock can.
#
# Any whole number inside a step's roles is a *knob*:

# %%
import numpy as np

import ladder
from common.display import diagrams
from common.display.tables import Table
from ladder import show
from ladder.step16.settings import PUBLISHED
from ladder.tuning.space import candidates, knobs

step = ladder.load("step16")
knobs(step)

# %% [markdown]
# ## Too many to try
#
# Each setting is a kernel of its own, and takes a few seconds to compile. So the tuner works in
# *rounds*. A round tries every combination of a few knobs that compete for the same thing, holds
# the others at the best values so far, and passes its winner on.

# %%
for number, choices in enumerate(step.space, 1):
    print(f"Round {number}: {choices}")

# %% [markdown]
# Many combinations never reach the compiler. The geometry refuses some, such as 12 warps on 128
# rows, and others ask for more shared memory than the GPU says it has. This is the third round:

# %%
field = candidates(step, step.space[2])
sizes = [c.step.kernels["gemm"].shared_bytes / 1024 if c.step else 0 for c in field]
by_ring = np.reshape(sizes, (2, 6))
picture = diagrams.grid(
    "Shared memory of each candidate, with a limit of 99 KB",
    np.where(by_ring, 2, -1),
    [[f"{size:g} KB" if size else "too big" for size in row] for row in by_ring],
    across="store buffers × their columns",
    rows=["3 stages", "4 stages"],
    height=1.9,
)
picture.axes[0].set_xticks(range(6), [f"{n} × {width}" for width in (32, 64) for n in (1, 2, 3)])
picture

# %% [markdown]
# A candidate that fits is built, and dropped if it spills. Then it must be bit-equal to the
# reference, because a kernel that skips work wins any race. Only then is it timed. Last, the three
# fastest and the untuned setting are timed again in turns, since the least of many noisy times
# flatters whichever was lucky.
#
# ## Tune
#
# On an SM120 GPU the next cell takes a minute or two, with a progress bar, and only the first time.
# The winner is remembered for that GPU and shape until the kernel's source changes, and
# `step(a, b)` runs it from then on. From a shell, that is `ladder tune 16 --shape 2k`.

# %%
ladder.tune(step, 2048, 2048, 2048)

# %% [markdown]
# Where it knows no winner, the step borrows one of the five that Colfax's tuner found, by the size
# of the product. Their kernel is not ours, so these are a starting point. Notice how little pattern
# they have: nobody would have argued their way to them.

# %%
Table(
    ["knob", *(f"{side}³" for side in PUBLISHED)],
    [[knob, *(setting[knob] for setting in PUBLISHED.values())] for knob in PUBLISHED[2048]],
    "Published by Colfax Research, for an RTX PRO 6000.",
)

# %% [markdown]
# The one for 32k is the most extreme, with a single small store buffer and the fewest registers
# that a warp can have. It had better be right too.

# %%
step.with_setting(PUBLISHED[32768]).verify()

# %% [markdown]
# ## What it is worth
#
# Under 1%, in the article. On other GPUs expect more, since the tile is among our knobs and the
# [last notebook](15_twelve_mma_warps.ipynb) showed what the wrong one costs.
#
# The tuner knows nothing of this ladder. `ladder tune 21` searches the stages and the band height
# of a Hopper step in the same way, and there each candidate must first pass in the emulator, so
# that a ring which is too short cannot hang the GPU.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: add a round
#
# One knob is never varied: `stage_k`. Stages of 256 would halve the number of barrier waits, and
# let TMA fetch whole 128-byte lines. Write a round of at most twelve settings in which such a
# kernel, with at least two stages, survives to be timed. On a GPU, pass it as
# `ladder.tune(..., space=...)`.

# %%
from ladder.step16.exercise import check

check({"geometry.stage_k": [128, 256]})

# %% [markdown]
# There is such a round in [solutions/16.py](solutions/16.py).

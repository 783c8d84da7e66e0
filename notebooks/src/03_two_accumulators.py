# %% [markdown]
# # 03 · Two accumulators
#
# Within a tile the tensor cores are now well fed. Between tiles they stop. The next tile's first
# MMA would overwrite the accumulator, so it waits until the drain has read all 256 columns. And the
# drain is slow, since it reads one band of 32 columns at a time, and converts and stores each band
# before it reads the next.
#
# The usual cure is *double buffering*: keep two accumulators, and fill one while the other is
# drained.
#
# **Predict.** TMEM has 512 columns, and an accumulator takes 256. What stands in the way?
#
# <details><summary>Answer</summary>
#
# The scales, which must be in TMEM too. They take 36 columns, and 2 × 256 + 36 = 548. A narrower
# tile would make room, but only N=256 gets K=96 at full speed.
#
# </details>
#
# ## Thirty-six columns short
#
# The third optimisation of [the
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)
# lets the two accumulators **overlap** by the missing 36 columns. Even tiles use columns 0 to 255,
# and odd tiles 220 to 475. The next tile must still wait, but only until those shared columns have
# been read.
#
# So the drain starts with them. They are an even tile's last columns and an odd tile's first, so an
# even tile is read from right to left, and an odd one from left to right. The numbers below give
# the order of the bands. Two bands cover the overlap, and then the drain *releases* the
# accumulator, with six bands still to go.

# %%
import ladder
from common.display import diagrams, stretches
from common.display.stretches import Stretch
from common.display.style import UNITS
from ladder import show

before, step = ladder.load("step02"), ladder.load("step03")
geometry, accumulators = step.roles.geometry, step.roles.accumulators
key = {"read before the release": UNITS["look here"], "read after it": UNITS["tensor cores"]}


def bands(parity):
    start = accumulators.column(geometry, parity)
    firsts = [start + 32 * accumulators.band(geometry, turn, parity) for turn in range(8)]
    early, (urgent, later) = accumulators.bands_before_release(geometry), key.values()
    return [
        Stretch(first, first + 32, str(turn + 1), urgent if turn < early else later)
        for turn, first in enumerate(firsts)
    ]


rows = {
    "even tiles": bands(0),
    "odd tiles": bands(1),
    "scales": [Stretch(accumulators.scale_column(geometry), 512, "", UNITS["scales"])],
}
stretches.draw("The 512 columns of TMEM", rows, "column", [0, 220, 256, 476, 512], key=key)

# %% [markdown]
# Reading one band at a time also keeps the drain small. A band takes 32 registers a thread, and the
# article found that wider loads gain nothing. A Hopper thread holds 128 sums or more for the whole
# main loop, so other warps must hand it their registers with `setmaxnreg`. Here the sums stay in
# TMEM, and no registers are reallocated.
#
# ## The change
#
# The drain and the MMA warp already ask the `accumulators` role where a tile lies, which band comes
# next and when to release. So that role is the whole change, and no barrier is added.

# %%
step.diff()

# %% [markdown]
# **Predict.** Tile 2 reuses the *whole* of tile 0's accumulator, and nothing ever signals that tile
# 0's last six bands have been read. Is that a race?
#
# <details><summary>Answer</summary>
#
# No. Tile 2 waits for the release of tile 1. Each warp of the drain gives that only after it has
# finished with tile 0, since it takes the tiles in order.
#
# </details>

# %%
step.verify()

# %% [markdown]
# ## See it happen
#
# Here are three tiles on one pair of SMs, before and after, on the same clock.

# %%
traces = {s.name: s.count(256, 768, 2304, sm_count=2, trace=True).trace for s in (before, step)}
units = {"tensor cores": "tensor cores", "warp 0": "drain"}
diagrams.timelines("The next tile starts while the last is still being drained", traces, units)

# %% [markdown]
# The drain takes as long as it did. But most of it now runs beside the next tile's MMAs, and the
# gaps have shrunk to the time of two bands. The last tile's drain has nothing to hide behind.

# %%
show.bounds(before, step)

# %% [markdown]
# The *overhead* is the time that nothing overlaps, and most of it has gone. What is left is the
# launch, two bands of each drain, and all of the last one. The longest bars have not moved, so the
# estimate falls by much less than the overhead does.

# %%
show.throughput(step)

# %% [markdown]
# The article gains 2.2%, and our model expects a little more. Both are far less than the timeline
# suggests. Its tiles were short, with K=2304, and a drain takes the same time however long K is.
#
# ## One band sooner?
#
# Two bands are 64 columns, where 36 would do. One band is 32, just four too few. On a GPU that
# mistake could pass test after test, as long as the drain happened to win the race for those four
# columns. The emulator does not care who wins. It asks whether anything *orders* the two accesses,
# and names both if nothing does.

# %%
from ladder.step03.exercise import OneBandSooner

try:
    step.but(accumulators=OneBandSooner()).verify(on="emulator")
except ladder.KernelFault as fault:
    print(fault)

# %% [markdown]
# ## Exercise: find the race
#
# The drain below tries to release after exactly 36 columns. It has a race. Run it, see which column
# the emulator names, and mend it without releasing any later.
#
# Columns count from the start of the tile's own accumulator, `d`. `read(d, first, count)` returns a
# list of any number of columns, and `write` takes a list whose length is a multiple of 8.
# `cursor.parity` is 0 for an even tile.
#
# The article tried this too, and it was **0.5% slower**. When yours passes, the checker will show
# what it costs.

# %%
from common.device import dsl
from ladder.step00.epilogue import release
from ladder.step03.exercise import check, read, write


@dsl.jit
def drain(cta, tile, d, cursor, scale):
    if cursor.parity == 0:
        shared = read(d, 220, 36)
        release(cta, cursor)
        write(cta, tile, 224, shared[4:], scale)
        for first in dsl.range_constexpr(0, 224, 32):
            write(cta, tile, first, read(d, first, 32), scale)
    else:
        shared = read(d, 0, 36)
        release(cta, cursor)
        write(cta, tile, 0, shared[:32], scale)
        for first in dsl.range_constexpr(32, 256, 32):
            write(cta, tile, first, read(d, first, 32), scale)


check(drain)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# After the release, all 36 shared columns belong to the next tile. In each branch, which turn of
# the loop reads four of them a second time?
#
# <details><summary>Hint 2</summary>
#
# You already have those four values, in `shared[:4]` for an even tile and `shared[32:]` for an odd
# one. Take that band out of the loop, read only its other 28 columns, and join the two lists with
# `+`.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/03.py](solutions/03.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [02 K=256 stages](02_wider_stages.ipynb) · [The map](README.md) · [04 256-bit
# stores](04_wide_stores.ipynb) →

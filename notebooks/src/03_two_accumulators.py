# %% [markdown]
# # 03 · Two accumulators
#
# Within a tile the tensor cores are now well fed. Between tiles they stop. The next tile's first
# MMA would overwrite the accumulator, so it waits until four warps have read all 256 columns, and
# they pause to store each band before reading the next.

# %%
import ladder
from common.display import diagrams, stretches
from common.display.stretches import Stretch
from common.display.style import GREEN, ORANGE, PINK
from ladder import show

before, step = ladder.load("step02"), ladder.load("step03")


def three_tiles(step):
    trace = step.count(256, 768, 2304, sm_count=2, trace=True).trace
    units = {"tensor cores": "tensor cores", "warp 0": "drain"}
    return diagrams.timeline(f"{step.name}: three tiles", trace, units)


three_tiles(before)

# %% [markdown]
# ## Thirty-six columns short
#
# The cure is a second accumulator, to fill while the first is drained. But 2 × 256 columns and 36
# of scales make 548, and TMEM has 512.
#
# So let the two **overlap** by the missing 36. The next tile must still wait, but only until those
# shared columns have been read. The drain starts with them: an even tile is read from right to
# left, and an odd one from left to right. The numbers below give the order of the 32-column bands.

# %%
geometry, accumulators = step.roles.geometry, step.roles.accumulators


def bands(parity, colour):
    start = accumulators.column(geometry, parity)
    firsts = [start + 32 * accumulators.band(geometry, turn, parity) for turn in range(8)]
    early = accumulators.bands_before_release(geometry)
    return [
        Stretch(first, first + 32, str(turn + 1), ORANGE if turn < early else colour)
        for turn, first in enumerate(firsts)
    ]


rows = {
    "even tiles": bands(0, GREEN),
    "odd tiles": bands(1, GREEN),
    "scales": [Stretch(accumulators.scale_column(geometry), 512, "36", PINK)],
}
title = "TMEM. The next tile starts once bands 1 and 2 are read"
stretches.draw(title, rows, "column", ticks=[0, 220, 256, 476, 512])

# %% [markdown]
# The drain and the MMA warp already ask the `accumulators` role where and when, so that role is the
# whole change. No barrier is added. One might fear for the tile after next, which reuses the
# *whole* of this accumulator. But it waits for the next tile's release, and each warp gives that
# only after it has finished with this one.

# %%
step.diff()

# %%
step.verify()

# %% [markdown]
# Now the next tile's MMAs begin while most of the drain is still to do:

# %%
three_tiles(step)

# %% [markdown]
# ## One band sooner?
#
# Two bands are 64 columns, where 36 would do. One band is 32, just four too few. On a GPU that
# mistake would pass nearly every test, since the drain usually wins the race. The emulator does not
# care who wins. It asks whether anything *orders* the two accesses.

# %%
from ladder.step03.exercise import OneBandSooner

try:
    step.but(accumulators=OneBandSooner()).verify(on="emulator")
except ladder.KernelFault as fault:
    print(fault)

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: find the race
#
# The drain below tries to release after exactly 36 columns. It has a race. Run it, see which column
# the emulator names, and mend it without releasing any later. `read` takes any number of
# columns and returns a list, and `write` takes a whole number of 8s.
#
# The article tried this too, and it was **0.5% slower**. When yours passes, the checker will hint
# at why.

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
# If you are stuck, see [solutions/03.py](solutions/03.py).

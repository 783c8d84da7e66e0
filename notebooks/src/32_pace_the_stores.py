# %% [markdown]
# # 32 · Pace the stores
#
# Every step so far has made something faster. This one makes the drain *slower*, on purpose. It is
# the third idea of [GEMM³](https://github.com/vincentzed/gemm3).
#
# The *drain* takes a finished tile from TMEM to C, in eight subtiles, or *bands*, of 32 columns.
# Since [step 03](03_two_accumulators.ipynb) it runs while the next tile is being multiplied, and it
# runs as fast as it can. Each CTA sends its 64 KB of C in one burst, and then has nothing to store
# for the rest of the tile. All the CTAs finish their tiles at about the same time, so the whole GPU
# sends some 9 MB at once.
#
# Those stores share their way to the L2 with the next tile's loads. The rings hold only about a
# microsecond of work, so a load that is held up for longer than that leaves the tensor cores idle.
# Nobody is waiting for the stores, though. They have a whole tile's time to get out.
#
# ## The change
#
# So the drain rests between bands. The pause is 50 ns for each group of K=768, because a longer K
# makes a longer tile.
#
# **Predict.** There are two places where a pause would do nothing but harm. One is early in every
# drain, and the other is late in the kernel. What are they?

# %%
import ladder
from common.display import diagrams
from common.display.tables import Table
from ladder import show
from ladder.hopper import figures as hopper
from ladder.step32 import timing
from ladder.step32.drain import PacedDrain

before, step = ladder.load("step31"), ladder.load("step32")
step.diff()

# %% [markdown]
# The first two bands hold the columns that the two accumulators share, and the next tile cannot
# start until they have been read. So the pauses begin after that release, which leaves six. And a
# CTA's last tile has no loads behind it to protect, while the end of the kernel waits for its
# stores. It gets no pause at all.
#
# PTX has `nanosleep`, but promises only that it lasts between nothing and twice what was asked.
# `clock.pause` therefore takes short naps, and looks at the GPU's timer after each.

# %%
step.verify()

# %% [markdown]
# ## See it in the trace
#
# Here is one CTA over three tiles, with no pause, with a pause that it can afford, and with one
# that it cannot. The emulator counts a nanosecond as one of its cycles.

# %%
traces = {
    "step31": timing.trace(before),
    "step32, with 120 ns for each group": timing.trace(step.but(drain=PacedDrain(120))),
    "step32, with 300 ns": timing.trace(step.but(drain=PacedDrain(300))),
}
units = {"TMA": "TMA loads", "tensor cores": "tensor cores", "stores": "one warp's stores"}
diagrams.timelines("Three tiles of K=3072", traces, units)

# %% [markdown]
# In the middle, the first two tiles' stores are spread out under the following tile's loads, the
# last tile's are still a burst, and the MMAs run exactly as before. At the bottom, the first drain
# is still going when the second tile is done. That tile cannot be read, so its accumulator is not
# released, and the *third* tile starts late.

# %%
Table(
    ["", "first drain", "last drain", "wait before tile 2", "wait before tile 3"],
    [
        [name, *(round(cycles) for cycles in (*timing.drains(trace)[::2], *timing.gaps(trace)))]
        for name, trace in traces.items()
    ],
    "Cycles of the emulator's rough clock.",
)

# %% [markdown]
# The emulator shows the harm that a pause can do, and cannot show the good. Its loads and stores
# never compete, so no pause will ever make it finish sooner.
#
# ## How long a pause can the drain afford?
#
# The drain must be over in one tile's time. A group of K=768 is eight MMAs of 128 cycles each, by
# the article's table, and that time is shared among the pauses. Both sides grow with K, which is
# why the pause is given for each group.

# %%
Table(
    ["clock", "a group takes", "the longest of six pauses", "50 ns fills"],
    [
        [f"{ghz} GHz", f"{group:.0f} ns", f"{group / 6:.0f} ns", f"{6 * 50 / group:.0%} of a tile"]
        for ghz in (1.3, 1.6, 2.0)
        for group in [8 * 128 / ghz]
    ],
    "Worked out from the published cycles of an MMA. The drain's own work needs some time too.",
)

# %% [markdown]
# So GEMM³'s 50 ns spreads the stores over about half of the next tile, with room to spare at any
# clock. At 32768³ it uses no pause.

# %%
show.bounds(before, step)

# %% [markdown]
# The bounds count each resource alone. They know nothing of stores that get in the way of loads, so
# they show only the few instructions that a pause adds to the drain.

# %%
show.throughput(step)

# %% [markdown]
# ## It takes a drain that runs beside the MMAs
#
# The pauses are free only because TMEM lets the drain and the MMAs run at once. On a Hopper, the
# warps that store a tile are the ones that multiply the next, so the tensor cores stand still
# during a pause. Here is [step 24](24_hide_the_pass.ipynb) with three pauses in each tile.

# %%
hopper.bars("paced-stores")

# %% [markdown]
# Every pause loses, and the most where K is short and tiles are many.
#
# ## Exercise: find the limit
#
# Find the longest pause, to within 30 ns, that does not delay the third tile in the emulator.
# Estimate it first from the trace above: how long does a tile take on that clock, and how many
# pauses of how many groups must fit in it? `delay(ns)` runs the three tiles and returns how many
# cycles late the third one starts. Up to 200 is noise.

# %%
from ladder.step32.exercise import check, delay

print(f"With 50 ns it starts {delay(50):.0f} cycles late.")
check(50)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# K=3072 is four groups, so a setting of 1 ns adds 24 cycles to a drain. The drain's own reads and
# stores take time as well, and a nap may overrun.
#
# <details><summary>Hint 2</summary>
#
# You know from the trace that 120 is affordable and 300 is not. Halve the distance.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/32.py](solutions/32.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [31 Keep A in the L2](31_keep_a_in_the_l2.ipynb) · [The map](README.md) ·
# [33 Start sooner](33_start_sooner.ipynb) →
